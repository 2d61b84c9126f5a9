//! Processes that add to a synchronized counter. Each update is the value that it was made from, plus 1.

use std::cell::RefCell;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use stamplog_client::{Client, ErrorKind, SharedState};
use tokio::time::sleep;

use super::{PAUSE, choices, connect, pause, persist};
use crate::cluster::plan::up_to;
use crate::cluster::stage::Stage;

const TOPIC: &str = "counter";
/// Makes every twentieth update or so bring a snapshot.
const BALLAST_BYTES: usize = 3000;

const PROMISE: &str =
    "each update of a shared value applies once, to the value that it was made from";

#[derive(Default, Serialize, Deserialize)]
struct Counter(u64);

impl SharedState for Counter {
    /// The new value.
    type Update = (u64, String);

    fn apply(&mut self, (value, _): Self::Update) {
        self.0 = value;
    }
}

/// How many updates have succeeded, and how many may have.
#[derive(Default)]
pub(super) struct Count {
    done: u64,
    in_doubt: u64,
}

pub(super) async fn run(stage: &Stage, count: &RefCell<Count>) {
    let add = async |purpose| {
        let (client, random) = (connect(stage, purpose).await, &mut choices(stage, purpose));
        let mut counter = persist(stage, || client.synchronizer::<Counter>(TOPIC)).await;
        loop {
            count.borrow_mut().in_doubt += 1;
            let result = counter.update(|it| Some((it.0 + 1, "x".repeat(BALLAST_BYTES)))).await;
            let is_known = result.as_ref().err().is_none_or(|it| it.kind() != ErrorKind::Unknown);
            count.borrow_mut().in_doubt -= u64::from(is_known);
            match result {
                Ok(_) => count.borrow_mut().done += 1,
                // The synchronizer counts the updates itself.
                Err(error) if error.to_string().contains("as shared state") => {
                    return stage.violate_within_budget(format!("{PROMISE}: {error}"));
                }
                Err(error) => pause(stage, &error).await,
            }
            sleep(up_to(random, 4 * PAUSE)).await;
        }
    };
    join_all([210, 211, 212].map(add)).await;
}

/// As a newcomer.
pub(super) async fn check(stage: &Stage, client: &Client, count: &RefCell<Count>) {
    let counter = persist(stage, || client.synchronizer::<Counter>(TOPIC)).await;
    let (value, &Count { done, in_doubt }) = (counter.state().0, &*count.borrow());
    if !(done..=done + in_doubt).contains(&value) {
        stage.violate(format!(
            "{PROMISE}: the counter is {value} after {done} updates and {in_doubt} in doubt"
        ));
    }
}
