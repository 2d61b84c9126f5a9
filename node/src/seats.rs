//! The limit on the number of clients' connections.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::security::Complaints;

/// How many connections over the limit are told so. Further ones are only closed.
const REFUSALS: usize = 64;

pub(crate) struct Seats {
    seats: Arc<Semaphore>,
    refusals: Arc<Semaphore>,
    pub(crate) complaints: Complaints,
}

impl Seats {
    pub(crate) fn new(max_connections: usize) -> Self {
        let [seats, refusals] = [max_connections, REFUSALS].map(|it| Arc::new(Semaphore::new(it)));
        Self { seats, refusals, complaints: Complaints::default() }
    }

    pub(crate) fn free(&self) -> usize {
        self.seats.available_permits()
    }

    pub(crate) fn take(&self) -> Option<OwnedSemaphorePermit> {
        self.seats.clone().try_acquire_owned().ok()
    }

    /// A place in which a connection over the limit hears why it is refused.
    pub(crate) fn take_for_refusal(&self) -> Option<OwnedSemaphorePermit> {
        self.refusals.clone().try_acquire_owned().ok()
    }
}
