//! Times the rounds of the normal clients.

use std::time::Duration;

use anyhow::{Result, anyhow};
use stamplog_tests::crowd::{NormalKafka, NormalNative, Target};
use tokio::time::{Instant, sleep, timeout};

/// A round that takes longer has failed.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Rounds {
    client: &'static str,
    /// Of the completed ones, the shortest first.
    latencies: Vec<Duration>,
    errors: Vec<anyhow::Error>,
}

impl Rounds {
    pub(crate) fn is_served(&self) -> bool {
        self.errors.is_empty() && !self.latencies.is_empty()
    }
}

pub(crate) async fn run(target: &Target, duration: Duration) -> Result<[Rounds; 2]> {
    target.create("native").await?;
    target.create("kafka").await?;
    let end = Instant::now() + duration;
    let native = async || NormalNative::connect(target, "native").await;
    let kafka = async || NormalKafka::connect(target, "kafka").await;
    let rounds = tokio::join!(
        repeat("native", end, native, NormalNative::round),
        repeat("kafka", end, kafka, NormalKafka::round),
    );
    Ok(rounds.into())
}

/// The first round, and each after a failure, includes a new connection and its login.
async fn repeat<C>(
    client: &'static str,
    end: Instant,
    connect: impl AsyncFn() -> Result<C>,
    round: impl AsyncFn(&mut C) -> Result<()>,
) -> Rounds {
    let (mut latencies, mut errors, mut kept) = (Vec::new(), Vec::new(), None);
    while Instant::now() < end {
        let began = Instant::now();
        let attempt = async {
            let mut connected = match kept.take() {
                Some(connected) => connected,
                None => connect().await?,
            };
            round(&mut connected).await.map(|()| connected)
        };
        let late = |_| Err(anyhow!("a round took over {PATIENCE:?}"));
        match timeout(PATIENCE, attempt).await.unwrap_or_else(late) {
            Ok(connected) => {
                latencies.push(began.elapsed());
                kept = Some(connected);
            }
            Err(error) => errors.push(error),
        }
        sleep(PAUSE).await;
    }
    latencies.sort();
    Rounds { client, latencies, errors }
}

pub(crate) fn print(clients: &[Rounds]) {
    println!("Normal client  Rounds  Errors  Median ms   p99 ms  Longest ms");
    for Rounds { client, latencies, errors } in clients {
        let [median, p99, longest] = [50, 99, 100].map(|percent| {
            let index = (latencies.len() * percent).div_ceil(100).saturating_sub(1);
            latencies.get(index).map_or("-".into(), |it| format!("{:.1}", it.as_secs_f64() * 1e3))
        });
        let counts = format!("{:>6}  {:>6}", latencies.len(), errors.len());
        println!("{client:<13}  {counts}  {median:>9}  {p99:>7}  {longest:>10}");
        if let Some(error) = errors.first() {
            println!("  its first error: {error:#}");
        }
    }
    println!();
}
