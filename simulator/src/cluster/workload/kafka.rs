//! Clients of Kafka's protocol, on the same topic as the others. They choose nodes, retry and
//! validate as Kafka's Java client does, so what would leave that stuck leaves them stuck.

pub(super) mod bank;
mod client;
mod connection;
mod group;
pub(in crate::cluster) mod member;
pub(in crate::cluster) mod producer;
pub(in crate::cluster) mod reader;

use std::convert::Infallible;
use std::future::pending;

use futures_util::future::join_all;
use stamplog_proto::kafka::Code;
use tokio::time::sleep;

use super::PAUSE;
use crate::cluster::stage::Stage;

/// A call that may fail and be repeated. Its code has been judged.
type Attempt<T = ()> = Result<T, Code>;

/// What the Java client reports when it gets no answer. No node sends it.
const NETWORK_EXCEPTION: Code = Code(13);

/// What any request about a partition may get while its primary is away.
const MOVED: [Code; 4] = [
    Code::NOT_LEADER_OR_FOLLOWER,
    Code::REQUEST_TIMED_OUT,
    Code::FENCED_LEADER_EPOCH,
    Code::UNKNOWN_LEADER_EPOCH,
];

/// Faults within the budget explain the codes of `explained`, and no other.
fn judge(stage: &Stage, api: &str, code: Code, explained: &[Code]) -> Attempt {
    if code == Code::NONE {
        return Ok(());
    }
    tracing::debug!("Kafka's {api} gets {code:?}");
    if !explained.contains(&code) {
        stage.violate_within_budget(format!("a correct {api} was refused with {code:?}"));
    }
    Err(code)
}

fn partitions(stage: &Stage) -> impl Iterator<Item = u32> {
    0..if stage.plan.has_kafka { stage.plan.partitions } else { 0 }
}

/// Writes while the faults last, and then until every partition has taken a batch.
pub(super) async fn produce(stage: &Stage) {
    join_all(partitions(stage).map(|partition| producer::produce(stage, partition))).await;
}

pub(super) async fn consume(stage: &Stage) -> Infallible {
    if stage.plan.has_kafka {
        while stage.ledger.borrow().groups.is_empty() {
            sleep(PAUSE).await;
        }
        let followers = partitions(stage).map(|partition| reader::follow(stage, partition));
        tokio::join!(join_all(followers), reader::browse(stage), group::run(stage));
    }
    pending().await
}

/// Waits until the followers are past the last acknowledged record, and the group has settled.
pub(super) async fn drain(stage: &Stage) {
    let is_behind = |partition| {
        let end = stage.history.borrow().acknowledged_end(partition);
        stage.kafka.borrow().reached.get(&partition) < Some(&end)
    };
    while let Some(partition) = partitions(stage).find(|&partition| is_behind(partition)) {
        tracing::debug!("the Kafka reader of partition {partition} is not done");
        sleep(2 * PAUSE).await;
    }
    group::settle(stage).await;
}
