//! An operator who truncates the workload's topic, and alters what it keeps.

use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use stamplog_client::{Client, Error, TopicSettings};
use tokio::time::sleep;

use super::{TOPIC, choices, connect, judge};
use crate::cluster::plan::{Random, pick, up_to};
use crate::cluster::policy::draw_retention;
use crate::cluster::stage::Stage;

/// Works while the faults last, and never returns.
pub(super) async fn operate(stage: &Stage) {
    let policy = stage.plan.policy;
    if policy.is_truncated || policy.is_altered {
        let (client, random) = (connect(stage, 43).await, &mut choices(stage, 43));
        let mut in_force = 0;
        while !stage.calm.is_cancelled() {
            let done = match policy.is_truncated && (!policy.is_altered || random.random()) {
                true => truncate(stage, &client, random).await,
                false => alter(stage, &client, random, &mut in_force).await,
            };
            done.unwrap_or_else(|error| judge(stage, &error));
            sleep(up_to(random, Duration::from_secs(3))).await;
        }
    }
    std::future::pending().await
}

/// Often right at the end.
async fn truncate(stage: &Stage, client: &Client, random: &mut Random) -> Result<(), Error> {
    let partition = random.random_range(0..stage.plan.partitions);
    let (offset, before) = {
        let mut history = stage.history.borrow_mut();
        let acknowledged = history.acknowledged().filter(|write| write.1 == partition);
        let ends: Vec<_> = acknowledged.map(|(.., offset)| offset + 1).collect();
        let from = ends.len().saturating_sub(pick(random, &[1, 20, 200]));
        let offset = ends[from..].choose(random).copied().unwrap_or(0);
        history.allow_truncation(partition, offset);
        (offset, history.confirmed_start(partition))
    };
    let start = client.truncate(TOPIC, partition, offset).await?;
    tracing::info!("partition {partition} is truncated at {offset}, and starts at {start}");
    stage.history.borrow_mut().on_confirmed_start(partition, before.max(offset), start);
    Ok(())
}

/// `in_force` numbers the last limits that were acknowledged. Others may come into force at any time.
async fn alter(
    stage: &Stage,
    client: &Client,
    random: &mut Random,
    in_force: &mut usize,
) -> Result<(), Error> {
    let retention = draw_retention(random);
    let compacts = stage.plan.policy.compaction.is_some() && random.random_ratio(3, 4);
    let settings = TopicSettings::default()
        .retention_time(retention.time)
        .retention_bytes(retention.bytes)
        .segment_bytes(pick(random, &[1 << 10, 8 << 10]))
        .compact(compacts);
    let number = stage.history.borrow_mut().allow_retention(retention);
    tracing::info!("the topic is to have {retention:?}, and compaction: {compacts}");
    client.alter_topic(TOPIC, settings).await?;
    // A recovery of the metadata can bring old limits back.
    if !stage.plan.is_reckless {
        stage.history.borrow_mut().end_retention(std::mem::replace(in_force, number));
    }
    Ok(())
}
