//! The clients of the [feed](crate::cluster::feed): writers, readers of every kind, and an operator.

pub(in crate::cluster) mod check;
mod readers;
mod writers;

use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use stamplog_client::{Client, Error, ErrorCode, Phase};
use tokio::time::sleep;

use super::{choices, connect, pause};
use crate::cluster::feed::{FEED, Register};
use crate::cluster::plan::{Random, up_to};
use crate::cluster::stage::Stage;

/// Works until the calm, and then until the writers have all their answers.
pub(in crate::cluster) async fn run(stage: &Stage) {
    let (client, feed) = (connect(stage, 410).await, stage.plan.feed.expect("the plan has one"));
    while let Err(error) = client.create_topic(FEED, feed.apply(stage.plan.topic_settings())).await
    {
        if error.code() == Some(ErrorCode::TopicExists) {
            break;
        }
        pause(stage, &error).await;
    }
    let operating = async {
        let random = &mut choices(stage, 410);
        if !feed.is_operated {
            return;
        }
        loop {
            sleep(up_to(random, Duration::from_millis(1200))).await;
            match operate(stage, &client, random).await {
                // The partitions have changed since it looked, or are at their bounds.
                Err(error)
                    if matches!(
                        error.code(),
                        Some(
                            ErrorCode::InvalidArgument
                                | ErrorCode::Fenced
                                | ErrorCode::LimitExceeded
                        )
                    ) => {}
                Err(error) => pause(stage, &error).await,
                Ok(()) => {}
            }
        }
    };
    let others = async { tokio::join!(operating, readers::run(stage)) };
    tokio::join!(writers::run(stage), stage.calm.run_until_cancelled(others));
}

async fn operate(stage: &Stage, client: &Client, random: &mut Random) -> Result<(), Error> {
    let partitions = client.describe_topic(FEED).await?.partitions;
    let ranges = partitions.iter().filter_map(|it| Some((it.id, it.range.as_ref()?)));
    let mut open: Vec<_> = ranges.filter(|(_, range)| range.phase == Phase::Open).collect();
    open.sort_by_key(|(_, range)| range.hashes.start);
    if open.is_empty() || random.random_ratio(1, 6) {
        let partition = partitions.choose(random).expect("there is one");
        let is_sealed = partition.range.as_ref().is_some_and(|range| range.phase == Phase::Sealed);
        let Some(end) = partition.stable_offset else { return Ok(()) };
        // After a gap, nearly all offsets lie beyond the records.
        let offset = if is_sealed { end } else { random.random_range(0..=end.min(2000) / 2) };
        stage.feed.borrow_mut().on_truncation(partition.id, offset);
        return client.truncate(FEED, partition.id, offset).await.map(drop);
    }
    let at = random.random_range(0..open.len());
    match open.get(at + 1).filter(|_| random.random()) {
        Some((next, _)) => client.merge_partitions(FEED, *next, open[at].0).await.map(drop),
        None => client.split_partition(FEED, open[at].0).await.map(drop),
    }
}

/// Has the register take note of something, and judge it.
fn note<T>(stage: &Stage, judge: impl FnOnce(&mut Register) -> Result<T, String>) -> Option<T> {
    let verdict = judge(&mut stage.feed.borrow_mut());
    verdict.map_err(|why| stage.violate_within_budget(why)).ok()
}
