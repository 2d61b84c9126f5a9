//! A group that reads the bank's transfers, and an operator who takes its checkpoints.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use rand::RngExt;
use stamplog_client::{
    Checkpoint, Client, Consumer, ConsumerEvent, ConsumerOptions, Error, ErrorCode,
};
use tokio::time::{Instant, sleep, timeout_at};

use super::consumer::Process;
use super::{PAUSE, choices, connect, judge, pause, persist};
use crate::cluster::plan::{Random, up_to};
use crate::cluster::stage::Stage;

const GROUP: &str = "tally";
const STINT: Duration = Duration::from_secs(6);

#[derive(Default)]
pub(super) struct Tally {
    /// By checkpoint and partition, where a member that had read from it was at its marker.
    marks: BTreeMap<(u64, u32), u64>,
    taken: Vec<Checkpoint>,
}

pub(super) async fn run(stage: &Stage, tally: &RefCell<Tally>) {
    tokio::join!(
        join_all([220, 221].map(|purpose| member(stage, tally, purpose))),
        operate(stage, tally)
    );
}

async fn member(stage: &Stage, tally: &RefCell<Tally>, purpose: u64) {
    let random = &mut choices(stage, purpose);
    for life in 1.. {
        let process = Process::start(stage, purpose + life * 10_000).await;
        let options = ConsumerOptions::default().session_timeout(Duration::from_secs(2));
        let topics = [&*stage.bank.transfers];
        let mut consumer =
            persist(stage, || process.client.join_group(GROUP, &topics, options.clone())).await;
        if let Err(error) = read(&mut consumer, tally, random).await {
            pause(stage, &error).await;
        }
        if random.random_ratio(1, 3) {
            process.silence();
        }
        drop(consumer);
        sleep(up_to(random, STINT / 4)).await;
    }
}

async fn read(
    consumer: &mut Consumer,
    tally: &RefCell<Tally>,
    random: &mut Random,
) -> Result<(), Error> {
    let (end, mut has_read) = (Instant::now() + up_to(random, STINT), Vec::new());
    while let Ok(event) = timeout_at(end, consumer.next()).await {
        let commits = match event?.expect("it follows") {
            ConsumerEvent::Record { record, .. } => {
                has_read.push(record.partition);
                random.random_ratio(1, 5)
            }
            ConsumerEvent::Revoked(gone) | ConsumerEvent::Lost(gone) => {
                has_read.retain(|&partition| gone.iter().all(|it| it.partition != partition));
                true
            }
            ConsumerEvent::Checkpoint { id, .. } => {
                let position = consumer.position();
                let own =
                    position.offsets().filter(|(_, partition, _)| has_read.contains(partition));
                tally
                    .borrow_mut()
                    .marks
                    .extend(own.map(|(_, partition, offset)| ((id, partition), offset)));
                sleep(up_to(random, 3 * PAUSE)).await;
                false
            }
            _ => false,
        };
        if commits
            && let Err(error) = consumer.commit().await
            && error.code() != Some(ErrorCode::Fenced)
        {
            return Err(error);
        }
    }
    Ok(())
}

async fn operate(stage: &Stage, tally: &RefCell<Tally>) {
    let (client, random) = (connect(stage, 222).await, &mut choices(stage, 222));
    for round in 0.. {
        sleep(up_to(random, STINT / 3)).await;
        let name = format!("cut-{round}");
        match client.checkpoint_group(GROUP, None, &name, Duration::from_secs(2)).await {
            Ok(cut) => {
                tracing::debug!("a checkpoint is taken, by {} members", cut.members);
                let mut tally = tally.borrow_mut();
                for (&(_, partition), &offset) in
                    tally.marks.range((cut.id, 0)..=(cut.id, u32::MAX))
                {
                    if !cut
                        .positions
                        .iter()
                        .any(|it| (it.partition, it.offset) == (partition, offset))
                    {
                        stage.violate_within_budget(format!(
                            "a cut lies at its markers: a member was at {partition}@{offset}, but {cut:?}"
                        ));
                    }
                }
                tally.taken.push(cut);
            }
            Err(error) => match error.code() {
                Some(ErrorCode::CheckpointFailed) => {
                    tracing::debug!("a checkpoint has failed: {error}")
                }
                Some(ErrorCode::UnknownGroup | ErrorCode::GroupInUse) => {}
                _ => judge(stage, &error),
            },
        }
    }
}

/// Every checkpoint that was reported is still there, and the group can return to the first.
pub(super) async fn check(stage: &Stage, client: &Client, tally: &RefCell<Tally>) {
    let taken = std::mem::take(&mut tally.borrow_mut().taken);
    let Some(first) = taken.first() else { return };
    let listed = persist(stage, || client.list_checkpoints(GROUP, None)).await;
    if let Some(gone) = taken.iter().find(|cut| listed.iter().all(|it| it.id != cut.id)) {
        stage.violate(format!("a checkpoint is durable: {gone:?} is gone"));
    }
    while let Err(error) = client.restore_group(GROUP, None, &first.name).await {
        match error.code() {
            Some(ErrorCode::GroupInUse) => sleep(PAUSE).await,
            _ => pause(stage, &error).await,
        }
    }
    let group = persist(stage, || client.describe_group(GROUP, None)).await;
    let stored = group.partitions.iter().filter_map(|it| Some((it.partition, it.committed?)));
    if !stored.eq(first.positions.iter().map(|it| (it.partition, it.offset))) {
        stage.violate(format!(
            "a restored group is at its cut: {first:?}, but {:?}",
            group.partitions
        ));
    }
}
