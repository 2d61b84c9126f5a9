//! Turns the names and ids of Kafka's requests into ours.
//!
//! A client names a topic in each request, and the controller cannot be asked that often. So it is
//! asked once on each connection, for any name that this node does not know, and for as long as
//! this node is out of touch with it. In between, a topic may be deleted and made again a moment
//! before this node hears of it, as with Kafka.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use stamplog_proto::kafka::Code;
use stamplog_proto::name::{NameError, TopicName};
use stamplog_proto::v1::{Error, ErrorCode, Right};
use stamplog_storage::GroupId;
use stamplog_vsr::View;
use tokio::task::coop::consume_budget;

use super::{Session, errors};
use crate::machine::{Catalog, Topic};

/// The topics of a connection's stream, as of one request.
pub(super) struct Names<'a> {
    session: &'a Session,
    pub(super) catalog: Arc<Catalog>,
    /// Why the controller has not confirmed the catalog, if it was asked.
    doubt: Option<Error>,
    /// Whether the topics that the catalog has can be used in spite of that.
    is_recent: bool,
}

impl Session {
    /// The full name of a topic. One with a slash is invalid, and not one of another stream.
    pub(super) fn topic_name(&self, name: &str) -> Result<TopicName, Error> {
        let invalid = |error: NameError| Error::new(ErrorCode::InvalidArgument, error.to_string());
        TopicName::parse(&format!("{}/{name}", self.stream), &self.stream).map_err(invalid)
    }

    pub(super) fn shows(&self, topic: &Topic) -> bool {
        topic.name.stream() == self.stream && self.sees_topic(topic.name.topic())
    }

    /// The cluster's id keeps a client from taking another cluster's topic for this one.
    pub(super) fn topic_uuid(&self, topic: &Topic) -> u128 {
        self.broker.cluster_id() << 64 | u128::from(topic.id)
    }

    /// Enough for a request about these topics, each with the highest partition that it names.
    pub(super) async fn names_for(&self, topics: Vec<(&str, Option<i32>)>) -> Names<'_> {
        let names = self.own_names();
        let mut is_enough = names.is_recent;
        for (name, highest) in topics {
            consume_budget().await;
            let is_known =
                || names.find(Right::Describe, name).partition(highest.unwrap_or(0)).is_ok();
            is_enough = is_enough && (!self.sees_topic(name) || is_known());
        }
        if is_enough { names } else { self.names().await }
    }

    /// With every change that was acknowledged before, if the controller can be reached.
    pub(super) async fn names(&self) -> Names<'_> {
        match self.broker.confirmed_catalog().await {
            Ok(catalog) => {
                // Another node's catalog says nothing for this node's own.
                let is_own = self.broker.catalog().end_offset() >= catalog.end_offset();
                self.is_confirmed.store(is_own, Ordering::Relaxed);
                Names { session: self, catalog, doubt: None, is_recent: true }
            }
            Err(error) => Names { doubt: Some(error), ..self.own_names() },
        }
    }

    fn own_names(&self) -> Names<'_> {
        let is_recent =
            self.is_confirmed.load(Ordering::Relaxed) && self.broker.controller().is_some();
        Names { session: self, catalog: self.broker.catalog(), doubt: None, is_recent }
    }

    /// A partition that this node leads in the view that the client believes, unless that is -1.
    pub(super) fn led(
        &self,
        topic: &Found,
        index: i32,
        epoch: i32,
    ) -> Result<(GroupId, View), Code> {
        let group = topic.partition(index).map_err(|error| errors::code(&error))?;
        let view = self.broker.led_view(group).map_err(|error| errors::code(&error))?;
        match epoch {
            ..0 => Ok((group, view)),
            _ if epoch < leader_epoch(view) => Err(Code::FENCED_LEADER_EPOCH),
            _ if epoch > leader_epoch(view) => Err(Code::UNKNOWN_LEADER_EPOCH),
            _ => Ok((group, view)),
        }
    }
}

impl Names<'_> {
    pub(super) fn doubt(&self) -> Option<&Error> {
        self.doubt.as_ref()
    }

    /// What the catalog shows, even if that is not recent. That a topic is missing needs the
    /// controller's word.
    pub(super) fn last_named(&self, name: &str) -> Result<&Arc<Topic>, Error> {
        self.session.check_topic(Right::Describe, name)?;
        let found = self.catalog.named(&self.session.topic_name(name)?);
        found.map_err(|error| self.doubt.clone().unwrap_or(error))
    }

    pub(super) fn topic(&self, right: Right, name: &str) -> Result<&Arc<Topic>, Error> {
        self.session.check_topic(right, name)?;
        match &self.doubt {
            Some(doubt) if !self.is_recent => Err(doubt.clone()),
            _ => self.last_named(name),
        }
    }

    pub(super) fn with_uuid(&self, uuid: u128) -> Option<&Arc<Topic>> {
        let (session, topic) = (self.session, self.catalog.with_id(uuid as u64).ok()?);
        (session.topic_uuid(topic) == uuid && session.shows(topic)).then_some(topic)
    }

    /// Once for each topic of a request, since a name may be long and its partitions many.
    pub(super) fn find(&self, right: Right, name: &str) -> Found<'_> {
        let topic = self.topic(right, name).map_err(|error| match error.code() {
            ErrorCode::InvalidArgument => Error::new(ErrorCode::UnknownTopic, error.message),
            _ => error,
        });
        Found { topic, doubt: self.doubt() }
    }
}

/// A topic whose partitions a request names, or why there is none.
pub(super) struct Found<'a> {
    topic: Result<&'a Arc<Topic>, Error>,
    doubt: Option<&'a Error>,
}

impl Found<'_> {
    pub(super) fn partition(&self, index: i32) -> Result<GroupId, Error> {
        let topic = self.topic.clone()?;
        match u32::try_from(index) {
            Ok(partition) if partition < topic.partitions => {
                Ok(GroupId { topic: topic.id, partition })
            }
            _ => Err(self.doubt.cloned().unwrap_or_else(|| {
                let why = format!("{} has no partition {index}", topic.name);
                Error::new(ErrorCode::UnknownPartition, why)
            })),
        }
    }
}

pub(super) fn leader_epoch(view: View) -> i32 {
    view.0.try_into().unwrap_or(i32::MAX)
}
