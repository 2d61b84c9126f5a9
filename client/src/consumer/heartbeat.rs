//! Keeps a membership alive, however long the application takes over its records.

use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::v1::{Assignment, HeartbeatRequest};
use tokio::sync::watch;
use tokio::time::Instant;

use super::coordinator::{Coordinator, Membership};
use crate::Error;
use crate::call::Call;

/// What the heartbeats have brought so far.
#[derive(Clone)]
pub(super) struct Pulse {
    pub(super) assignment: Arc<Assignment>,
    /// Until then the member cannot have been removed for its silence.
    pub(super) lease: Instant,
    /// Why the last heartbeat failed. They go on unless it is final.
    pub(super) error: Option<Error>,
}

/// The consumer's end of the heartbeats, which stop when it is dropped.
pub(super) struct Heartbeat {
    pulses: watch::Receiver<Pulse>,
    lease: Instant,
}

impl Heartbeat {
    pub(super) fn start(coordinator: Arc<Coordinator>, membership: Membership) -> Self {
        let lease = lease(membership.asked, membership.session_timeout);
        let first =
            Pulse { assignment: Arc::new(membership.assignment.clone()), lease, error: None };
        let (sender, mut pulses) = watch::channel(first);
        pulses.mark_changed();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                () = beat(&coordinator, &membership, &sender) => {}
            }
        });
        Self { pulses, lease }
    }

    /// The latest pulse, unless it has been taken.
    pub(super) fn take(&mut self) -> Option<Pulse> {
        if !self.pulses.has_changed().unwrap_or(false) {
            return None;
        }
        let pulse = self.pulses.borrow_and_update().clone();
        self.lease = pulse.lease;
        Some(pulse)
    }

    /// Waits until there is a pulse to take. Cancel-safe.
    pub(super) async fn ready(&mut self) {
        match self.pulses.changed().await {
            Ok(()) => self.pulses.mark_changed(),
            Err(_) => std::future::pending().await,
        }
    }

    /// Otherwise its partitions may be another member's by now.
    pub(super) fn is_in_touch(&self) -> bool {
        Instant::now() < self.lease
    }
}

/// It counts from the sending of a request, since the answer may have waited out a pause of this
/// process. A coordinator that takes over just then allows two thirds of the timeout.
fn lease(asked: Instant, session_timeout: Duration) -> Instant {
    asked + session_timeout * 2 / 3
}

async fn beat(coordinator: &Coordinator, membership: &Membership, pulses: &watch::Sender<Pulse>) {
    let Membership { session, session_timeout, heartbeat_wait, .. } = membership;
    loop {
        let version = {
            let pulse = pulses.borrow();
            // No assignment has version 0, so a member that is out of touch is answered at once.
            if Instant::now() < pulse.lease { pulse.assignment.version } else { 0 }
        };
        let request = &HeartbeatRequest { session: Some(session.clone()), version };
        let answer = Call::read(format!("could not reach the coordinator of {}", coordinator.name))
            .held_for(*heartbeat_wait)
            .run_groups(&coordinator.client.pool, |mut stub| async move {
                let asked = Instant::now();
                Ok(stub.heartbeat(request.clone()).await?.map(|answer| (asked, answer.assignment)))
            })
            .await;
        let is_final = answer.as_ref().is_err_and(|error| !error.is_transient());
        pulses.send_modify(|pulse| match answer {
            Ok((asked, assignment)) => {
                pulse.assignment = assignment.map_or_else(|| pulse.assignment.clone(), Arc::new);
                pulse.lease = lease(asked, *session_timeout);
                pulse.error = None;
            }
            Err(error) => pulse.error = Some(error),
        });
        if is_final {
            // A closed channel would hide the last pulse from `has_changed`.
            return pulses.closed().await;
        }
    }
}
