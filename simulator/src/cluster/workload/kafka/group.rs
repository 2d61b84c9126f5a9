//! The lives of the Kafka group's members: they pause, leave, crash, and are started twice.

use std::time::Duration;

use futures_util::future::join_all;
use rand::RngExt;
use stamplog_proto::kafka::Code;
use tokio::time::{Instant, sleep, timeout};

use super::member::Member;
use crate::cluster::kafka::group::STATIC;
use crate::cluster::plan::{Random, pick, up_to};
use crate::cluster::stage::Stage;
use crate::cluster::workload::{PAUSE, choices};

/// The longest that a member keeps going while the faults last.
const STINT: Duration = Duration::from_secs(4);

/// There are none where the plan does not count on the coordinators.
fn members(stage: &Stage) -> usize {
    let count = choices(stage, 90).random_range(2..=3);
    if stage.plan.has_kafka && stage.plan.has_consumers { count } else { 0 }
}

pub(super) async fn run(stage: &Stage) {
    if members(stage) > 0 {
        let seats = (0..members(stage)).map(|index| seat(stage, index as u64));
        tokio::join!(join_all(seats), watch(stage));
    }
}

/// One member after another. After the faults it stays, unless a late join of a forerunner fences it.
async fn seat(stage: &Stage, index: u64) {
    let random = &mut choices(stage, 91 + index);
    let instance = random.random::<bool>().then(|| format!("{STATIC}{index}"));
    let mut former = None;
    for life in 1.. {
        let mut member = Member::new(stage, 91 + index + life * 10_000, instance.clone());
        member.session_timeout_ms = pick(random, &[1000, 2000, 5000]);
        live(stage, &mut member, &mut former, random).await;
        former = Some(member);
        let longest = pick(random, &[PAUSE, STINT / 2]);
        stage.calm.run_until_cancelled(sleep(up_to(random, longest))).await;
    }
}

/// `former` is its forerunner, who wakes once more and commits.
async fn live(
    stage: &Stage,
    member: &mut Member,
    former: &mut Option<Member>,
    random: &mut Random,
) {
    let mut end = Instant::now() + up_to(random, STINT);
    loop {
        // Only a join tells the coordinator of a longer session.
        if stage.calm.is_cancelled() {
            member.session_timeout_ms = 5000;
        }
        let before = member.caller.clone();
        if member.work(stage).await == Err(Code::FENCED_INSTANCE_ID) {
            return;
        }
        if member.partitions.is_some()
            && let Some(mut former) = former.take()
        {
            let _ = former.commit(stage, &former.caller.clone(), &[0]).await;
        }
        // A commit that the application began before the rebalance.
        let is_later =
            member.caller.id == before.id && member.caller.generation > before.generation;
        if is_later && before.generation > 0 && random.random() {
            let _ = member.commit(stage, &before, &[0]).await;
        }
        sleep(PAUSE + up_to(random, 2 * PAUSE)).await;
        if stage.calm.is_cancelled() || Instant::now() < end {
            continue;
        }
        match random.random_range(0..5) {
            0 => return member.leave(stage).await.unwrap_or_default(),
            1 => return,
            // It dies in the middle of a request.
            2 => {
                return timeout(up_to(random, PAUSE), member.work(stage))
                    .await
                    .map(drop)
                    .unwrap_or_default();
            }
            _ => sleep(up_to(random, STINT)).await,
        }
        if member.partitions.is_some() {
            let _ = member.commit(stage, &member.caller.clone(), &[0]).await;
        }
        end = Instant::now() + up_to(random, STINT);
    }
}

/// Asks for the positions, as a tool does.
async fn watch(stage: &Stage) {
    let mut tool = Member::new(stage, 95, None);
    loop {
        let _ = tool.fetch(stage).await;
        sleep(up_to(&mut tool.client.random, 5 * PAUSE)).await;
    }
}

/// Waits until the living members, and no others, work in one generation.
pub(super) async fn settle(stage: &Stage) {
    if members(stage) == 0 {
        return;
    }
    while !stage.kafka.borrow().group.has_settled(members(stage)) {
        tracing::debug!("the Kafka group is not done");
        sleep(2 * PAUSE).await;
    }
    let mut tool = Member::new(stage, 96, None);
    while tool.fetch(stage).await.is_err() {
        sleep(PAUSE).await;
    }
    tracing::info!("the Kafka group has settled");
}
