//! Paces each user's records on this node. A batch passes whole, and the next waits until it is paid for.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use stamplog_proto::v1::Error;
use tokio::time::{Instant, sleep};

use super::{Caller, Permit};
use crate::broker::Broker;

/// A wait looks this often whether the quota has been raised.
const RECHECK: Duration = Duration::from_secs(1);

/// Beyond this, those who owe nothing are forgotten.
const MAX_BALANCES: usize = 40_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::broker) enum Flow {
    Write,
    Read,
}

struct Balance {
    /// Negative for what was saved, which is one second's worth at most.
    owed_bytes: f64,
    at: Instant,
}

#[derive(Default)]
pub(super) struct Quotas(Mutex<BTreeMap<(u64, Flow), Balance>>);

impl Quotas {
    /// Gives how long it then takes to pay off.
    fn charge(&self, key: (u64, Flow), rate: u64, bytes: usize) -> Duration {
        let (mut balances, now, rate) = (self.0.lock().unwrap(), Instant::now(), rate as f64);
        if balances.len() >= MAX_BALANCES {
            balances.retain(|_, balance| now - balance.at < 60 * RECHECK);
        }
        let balance = balances.entry(key).or_insert(Balance { owed_bytes: -rate, at: now });
        let paid = (now - balance.at).as_secs_f64() * rate;
        *balance =
            Balance { owed_bytes: (balance.owed_bytes - paid).max(-rate) + bytes as f64, at: now };
        Duration::from_millis((balance.owed_bytes / rate * 1000.0).ceil() as u64)
    }
}

impl Permit {
    /// Bytes a second.
    pub(in crate::broker) fn rate(&self, flow: Flow) -> Option<u64> {
        let user = self.user()?;
        Some(if flow == Flow::Write { user.write_rate } else { user.read_rate })
            .filter(|&it| it > 0)
    }
}

impl Broker {
    /// Gives how long the user's next batch has to wait.
    pub(in crate::broker) fn charge(&self, permit: &Permit, flow: Flow, bytes: usize) -> Duration {
        match permit.user().zip(permit.rate(flow)) {
            Some((user, rate)) => self.access.quotas.charge((user.id, flow), rate, bytes),
            None => Duration::ZERO,
        }
    }

    /// The caller's permit, once it owes nothing.
    pub(in crate::broker) async fn paced_permit(
        &self,
        caller: Caller,
        flow: Flow,
    ) -> Result<Permit, Error> {
        loop {
            let permit = self.permit(caller).await?;
            match self.charge(&permit, flow, 0) {
                Duration::ZERO => return Ok(permit),
                wait => sleep(wait.min(RECHECK)).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rest_saves_one_seconds_worth_and_a_debt_is_paid_at_the_current_rate() {
        let quotas = Quotas::default();
        let charge =
            |user, rate, bytes| quotas.charge((user, Flow::Write), rate, bytes).as_millis();
        assert_eq!([charge(1, 1024, 1024), charge(1, 1024, 512), charge(2, 1024, 1)], [0, 500, 0]);
        sleep(Duration::from_secs(60)).await;
        assert_eq!([charge(1, 1024, 5120), charge(1, 4096, 0)], [4000, 1000]);
    }
}
