//! Elects one leader among the processes that run it, by a lease in a synchronizer. Kill the leader,
//! and another takes over within a few seconds.
//!
//! `cargo run -p stamplog-client --example lease ada`
//!
//! No two clocks are compared. The holder counts its lease from before it asks for it, and the
//! others from after they have seen it, so the holder is the first to find it over.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stamplog_client::{Client, Error, SharedState, Synchronizer};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const LEASE: Duration = Duration::from_secs(3);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Lease {
    holder: String,
    /// Rises with each new holder. A leader shows it to whatever it writes to, which refuses a lower
    /// one: a process can be paused for longer than its lease.
    term: u64,
    renewals: u64,
}

impl SharedState for Lease {
    type Update = Lease;

    fn apply(&mut self, next: Lease) {
        *self = next;
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).ok_or("usage: lease NAME")?;
    let url = std::env::var("STAMPLOG_URL").unwrap_or_else(|_| "stamplog://127.0.0.1".into());
    let client = Client::connect(&url).await?;

    let mut lease = client.synchronizer::<Lease>("lease").await?;
    loop {
        while lease.state().term > 0
            && let Ok(renewal) = timeout(LEASE, lease.changed()).await
        {
            renewal?;
        }
        let (expired, asked) = (lease.state().clone(), Instant::now());
        let mine = Lease { holder: name.clone(), term: expired.term + 1, renewals: 0 };
        if lease.update(|now| (*now == expired).then(|| mine.clone())).await? {
            println!("{name} leads in term {}", mine.term);
            keep(&mut lease, mine.term, asked + LEASE).await?;
            println!("{name} no longer leads");
        }
    }
}

/// Renews the lease until that fails, or takes too long.
async fn keep(lease: &mut Synchronizer<Lease>, term: u64, mut end: Instant) -> Result<(), Error> {
    let renew = |now: &Lease| {
        (now.term == term).then(|| Lease { renewals: now.renewals + 1, ..now.clone() })
    };
    loop {
        let renewal = async {
            sleep(LEASE / 6).await;
            let asked = Instant::now();
            lease.update(renew).await.map(|is_renewed| is_renewed.then_some(asked + LEASE))
        };
        match timeout_at(end, renewal).await.unwrap_or(Ok(None))? {
            Some(later) => end = later,
            None => return Ok(()),
        }
    }
}
