//! Adds 1 to the shared counter `visits`, a given number of times, and prints its value. Start
//! several at once, and kill nodes meanwhile: no addition is lost or doubled.
//!
//! `cargo run -p stamplog-client --example counter 1000`

use serde::{Deserialize, Serialize};
use stamplog_client::{Client, SharedState};

#[derive(Default, Serialize, Deserialize)]
struct Counter(u64);

impl SharedState for Counter {
    /// The new value, which is right only if nobody else has got in first.
    type Update = u64;

    fn apply(&mut self, value: u64) {
        self.0 = value;
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let times: u64 = std::env::args().nth(1).ok_or("usage: counter TIMES")?.parse()?;
    let url = std::env::var("STAMPLOG_URL").unwrap_or_else(|_| "stamplog://127.0.0.1".into());
    let client = Client::connect(&url).await?;

    let mut counter = client.synchronizer::<Counter>("visits").await?;
    for _ in 0..times {
        counter.update(|counter| Some(counter.0 + 1)).await?;
    }
    println!("{}", counter.refresh().await?.0);
    Ok(())
}
