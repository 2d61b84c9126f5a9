//! Slows down the guessing of passwords.
//!
//! One host's attempts on one name take turns, and each failure makes the next wait longer. Delaying
//! only the refusal would not do: a guesser need not wait for it. Other hosts are not slowed, or
//! anyone could lock a user out from anywhere.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stamplog_proto::v1::{Error, ErrorCode};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep_until, timeout};

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(2);
const LONGEST_QUEUE: Duration = Duration::from_secs(8);

/// Beyond this, those with the fewest failures are forgotten.
const MAX_LINES: usize = 20_000;

#[derive(Default)]
pub(crate) struct Record {
    failures: u32,
    free_at: Option<Instant>,
}

type Line = Arc<tokio::sync::Mutex<Record>>;

#[derive(Default)]
pub(crate) struct Throttle(Mutex<BTreeMap<(IpAddr, Option<u64>), Line>>);

impl Throttle {
    /// Runs `check` when its turn has come.
    pub(crate) async fn attempt<T>(
        &self,
        from: IpAddr,
        user: &str,
        check: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut name = DefaultHasher::new();
        user.hash(&mut name);
        let turn = timeout(LONGEST_QUEUE, self.line(from, Some(name.finish())).lock_owned()).await;
        let mut record = turn.map_err(|_| {
            let why = "too many logins with this name from this host are waiting or have failed";
            Error::new(ErrorCode::Unavailable, why)
        })?;
        if let Some(free_at) = record.free_at {
            sleep_until(free_at).await;
        }
        // Counted first, since the caller may hang up as soon as it has not succeeded.
        let delay = FIRST_DELAY.saturating_mul(1 << record.failures.min(16)).min(LONGEST_DELAY);
        let free_at = Instant::now() + delay;
        *record = Record { failures: record.failures.saturating_add(1), free_at: Some(free_at) };
        let verdict = check.await;
        match verdict {
            Ok(_) => *record = Record::default(),
            Err(_) => sleep_until(free_at).await,
        }
        verdict
    }

    /// Held while a host waits for a hash, so that its many names take one place in that queue.
    pub(crate) async fn turn_of(&self, from: IpAddr) -> OwnedMutexGuard<Record> {
        self.line(from, None).lock_owned().await
    }

    fn line(&self, from: IpAddr, name: Option<u64>) -> Line {
        let host = match from.to_canonical() {
            // One host commonly has all of these.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let mut lines = self.0.lock().unwrap();
        if lines.len() >= MAX_LINES {
            for least in [1, 2, 4, u32::MAX] {
                if lines.len() > MAX_LINES / 2 {
                    let has_failed = |it: &Line| it.try_lock().is_ok_and(|it| it.failures >= least);
                    lines.retain(|_, line| Arc::strong_count(line) > 1 || has_failed(line));
                }
            }
        }
        lines.entry((host, name)).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    /// The milliseconds from now until each of these attempts was checked.
    async fn checked_at(throttle: &Throttle, attempts: &[(&str, &str, bool)]) -> Vec<u128> {
        let start = Instant::now();
        let attempt = async |&(from, user, is_right): &(&str, &str, bool)| {
            let mut at = 0;
            let check = async {
                at = start.elapsed().as_millis();
                is_right.then_some(()).ok_or_else(Error::default)
            };
            let _ = throttle.attempt(from.parse().unwrap(), user, check).await;
            at
        };
        join_all(attempts.iter().map(attempt)).await
    }

    #[tokio::test(start_paused = true)]
    async fn guesses_sent_together_take_ever_longer_turns_and_delay_nobody_else() {
        let (wrong, right) = (("2001:db8::1", "ann", false), ("2001:db8::2", "ann", true));
        let others = [("2001:db8::1", "bob", true), ("192.0.2.1", "ann", true)];
        let attempts = [&[wrong; 6][..], &[right, right], &others].concat();
        let expected = [0, 100, 300, 700, 1500, 3100, 5100, 5100, 0, 0];
        assert_eq!(checked_at(&Throttle::default(), &attempts).await, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn neither_hanging_up_nor_trying_other_names_clears_the_count() {
        let (throttle, from) = (Throttle::default(), "192.0.2.1".parse().unwrap());
        checked_at(&throttle, &[("192.0.2.1", "ann", false); 2]).await;
        let guess = |user: &str| {
            throttle.attempt(from, user, async { Err::<(), _>(Error::default()) }).now_or_never()
        };
        for name in 0..2 * MAX_LINES {
            guess(&name.to_string());
            tokio::task::yield_now().await;
        }
        assert!(throttle.0.lock().unwrap().len() <= MAX_LINES);
        let attempts = [("192.0.2.1", "ann", false); 2];
        assert_eq!(checked_at(&throttle, &attempts).await, [0, 400]);
        guess("bob");
        assert_eq!(checked_at(&throttle, &[("192.0.2.1", "bob", true)]).await, [100]);
    }
}
