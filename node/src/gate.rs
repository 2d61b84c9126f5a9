//! Leads the listeners to the broker once the node has started. Until then it says what is missing.

mod peers;

use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use peers::refusal;
use stamplog_proto::v1::{ClusterStatusResponse, Error, ErrorCode};

use crate::broker::Broker;
use crate::context::Context;

pub(crate) struct Gate {
    pub(crate) context: Arc<Context>,
    broker: OnceLock<Arc<Broker>>,
    awaited: Mutex<String>,
    /// The cluster's status for as long as there is no cluster.
    pub(crate) unfounded: Mutex<Option<ClusterStatusResponse>>,
}

impl Gate {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let (broker, awaited, unfounded) = Default::default();
        Self { context, broker, awaited, unfounded }
    }

    /// Records why the node does not serve yet. Says whether that is news.
    pub(crate) fn set_awaited(&self, why: &str) -> bool {
        std::mem::replace(&mut *self.awaited.lock().unwrap(), why.to_owned()) != why
    }

    pub(crate) fn open(&self, broker: Broker) -> &Arc<Broker> {
        self.broker.get_or_init(|| Arc::new(broker))
    }

    /// `None` while the node is starting.
    pub(crate) fn opened(&self) -> Option<Arc<Broker>> {
        self.broker.get().cloned()
    }

    pub(crate) fn broker(&self) -> Result<&Arc<Broker>, Error> {
        self.broker.get().ok_or_else(|| {
            let (id, awaited) = (self.context.id(), self.awaited.lock().unwrap());
            Error::new(ErrorCode::Unavailable, format!("node {id} is starting: {awaited}"))
        })
    }
}
