//! A group whose members come and go, and a lone consumer that is replaced, moved and deleted.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures_util::future::join_all;
use rand::RngExt;
use stamplog_client::{
    Client, ConsumerEvent, ConsumerOptions, Error, ErrorCode, ErrorKind, GroupDescription,
    GroupKind, GroupState, Seek, Start,
};
use tokio::time::{Instant, sleep};

use super::consumer::{Checked, Name, Process};
use super::{PAUSE, TOPIC, choices, connect, judge, pause};
use crate::cluster::plan::{Random, pick, up_to};
use crate::cluster::positions::Commits;
use crate::cluster::stage::Stage;
use crate::history::ReadLog;

/// The longest that a reader keeps going while the faults last.
const STINT: Duration = Duration::from_secs(4);

fn group(stage: &Stage) -> Name {
    let auto = choices(stage, 60).random_ratio(1, 3);
    // The name chooses the coordinator, and so its first primary.
    Name::new(stage, &format!("billing-{}", stage.plan.seed % 8), GroupKind::Group, auto)
}

pub(super) async fn consume(stage: &Stage) -> Infallible {
    if stage.plan.has_consumers {
        while stage.ledger.borrow().groups.is_empty() {
            sleep(PAUSE).await;
        }
        let (group, count) = (&group(stage), choices(stage, 61).random_range(2..=3));
        let members = (0..count).map(|index| member(stage, group, 62 + index));
        tokio::join!(join_all(members), watch(stage, group), lone(stage));
    }
    pending().await
}

/// A reader that `nibbles` takes a batch, or two records, at a time.
fn options(random: &mut Random, nibbles: bool) -> ConsumerOptions {
    let options = ConsumerOptions::default()
        .session_timeout(Duration::from_secs(pick(random, &[1, 2, 5])))
        .release_timeout(Duration::from_secs(pick(random, &[1, 3, 30])));
    if nibbles { options.max_bytes(pick(random, &[500, 5000])).max_records(2) } else { options }
}

/// Being fenced is part of a reader's life.
fn judge_reader(stage: &Stage, error: &Error) {
    if error.code() != Some(ErrorCode::Fenced) {
        judge(stage, error);
    }
}

/// Reads, and commits now and then. Fails if the reader cannot go on.
async fn work(stage: &Stage, reader: &mut Checked, random: &mut Random) -> Result<(), Error> {
    let (end, mut due) = (Instant::now() + up_to(random, STINT), Instant::now());
    while Instant::now() < end {
        let is_revoked = match reader.next(stage, 2 * PAUSE).await {
            Ok(event) => matches!(event, Some(ConsumerEvent::Revoked(_))),
            Err(error) if error.kind() == ErrorKind::Retry => false,
            Err(error) => return Err(error),
        };
        if is_revoked || Instant::now() >= due {
            reader.commit(stage).await.unwrap_or_else(|error| judge_reader(stage, &error));
            due = Instant::now() + up_to(random, 5 * PAUSE);
        }
    }
    Ok(())
}

async fn member(stage: &Stage, group: &Name, purpose: u64) {
    let random = &mut choices(stage, purpose);
    for life in 1.. {
        let process = Process::start(stage, purpose + life * 10_000).await;
        let nibbles = !stage.calm.is_cancelled() && random.random();
        let options = options(random, nibbles);
        let living = async {
            let reader = Checked::open(stage, &process.client, group, options).await?;
            live(stage, &process, reader, nibbles, random).await
        };
        if let Err(error) = living.await {
            pause(stage, &error).await;
        }
        stage.calm.run_until_cancelled(sleep(up_to(random, STINT / 2))).await;
    }
}

/// Once the faults are over it stays, unless it nibbles and so could not catch up in time.
async fn live(
    stage: &Stage,
    process: &Process,
    mut reader: Checked,
    nibbles: bool,
    random: &mut Random,
) -> Result<(), Error> {
    loop {
        work(stage, &mut reader, random).await?;
        match random.random_range(0..5) {
            _ if stage.calm.is_cancelled() && nibbles => return reader.consumer.close().await,
            _ if stage.calm.is_cancelled() => continue,
            0 => return reader.consumer.close().await,
            1 => {
                process.silence();
                return Ok(());
            }
            // The application hangs, and its heartbeats go on.
            2 => {}
            _ => process.silence(),
        }
        sleep(up_to(random, STINT)).await;
        process.resume();
        reader.commit(stage).await.unwrap_or_else(|error| judge_reader(stage, &error));
    }
}

/// Asks for the positions, through one node after another.
async fn watch(stage: &Stage, group: &Name) {
    let random = &mut choices(stage, 66);
    for round in 1.. {
        let client = connect(stage, 66 + round * 10_000).await;
        for _ in 0..8 {
            if let Err(error) = group.describe(stage, &client).await {
                judge(stage, &error);
            }
            sleep(up_to(random, 5 * PAUSE)).await;
        }
    }
}

async fn lone(stage: &Stage) {
    let (client, random) = (connect(stage, 67).await, &mut choices(stage, 67));
    for number in 0.. {
        let name =
            Name::new(stage, &format!("audit-{number}"), GroupKind::LoneConsumer, random.random());
        match stage.calm.run_until_cancelled(succeed(stage, &client, &name, random)).await {
            // A seek or a deletion whose outcome is unknown may yet strike that name.
            Some(error) => pause(stage, &error).await,
            None => return,
        }
    }
}

/// Has one reader follow another, until a seek or a deletion fails.
async fn succeed(stage: &Stage, client: &Client, name: &Name, random: &mut Random) -> Error {
    let mut former: Option<Checked> = None;
    loop {
        let nibbles = random.random();
        let mut reader = match Checked::open(stage, client, name, options(random, nibbles)).await {
            Ok(reader) => reader,
            Err(error) => {
                pause(stage, &error).await;
                continue;
            }
        };
        let reading = async {
            reader.next(stage, PAUSE).await?;
            if let Some(mut former) = former.take() {
                former.commit(stage).await.unwrap_or_else(|error| judge_reader(stage, &error));
            }
            work(stage, &mut reader, random).await?;
            name.describe(stage, client).await
        };
        if let Err(error) = reading.await {
            judge_reader(stage, &error);
        }
        match random.random_range(0..4) {
            0 => reader.consumer.close().await.unwrap_or_else(|error| judge(stage, &error)),
            _ => former = Some(reader),
        }
        if random.random_ratio(1, 3)
            && let Err(error) = displace(stage, client, name, random).await
        {
            return error;
        }
    }
}

/// Seeks, or deletes.
async fn displace(
    stage: &Stage,
    client: &Client,
    name: &Name,
    random: &mut Random,
) -> Result<(), Error> {
    let (Name { name, kind, .. }, asked) = (name, stage.positions.borrow_mut().tick());
    let mut moved = Vec::new();
    if random.random_ratio(1, 3) {
        client.delete_group(name, Some(*kind)).await?;
        tracing::debug!("{name} has been forgotten");
    } else {
        let to = pick(random, &[Start::Beginning, Start::End, Start::Last(5), Start::Offset(20)]);
        moved = client.seek_group(name, Some(*kind), Seek::to(to).topic(TOPIC)).await?;
        tracing::debug!("{name} has been moved to {moved:?}");
    }
    for partition in 0..stage.plan.partitions {
        let position = moved.iter().find(|it| it.partition == partition).map(|it| it.offset);
        stage.positions.borrow_mut().of(name, partition).on_moved(asked, position);
    }
    Ok(())
}

/// Waits until every partition has its member, and no lag.
pub(super) async fn drain(stage: &Stage) {
    if !stage.plan.has_consumers {
        return;
    }
    let (group, client) = (group(stage), connect(stage, 68).await);
    let is_drained = |found: &GroupDescription| {
        let done = found.partitions.iter().filter(|it| it.member.is_some() && it.lag == Some(0));
        found.group.state == GroupState::Stable && done.count() == stage.plan.partitions as usize
    };
    loop {
        match group.describe(stage, &client).await {
            Ok(Some(found)) if is_drained(&found) => break,
            Ok(found) => tracing::debug!("the group is not done: {found:?}"),
            Err(error) => judge(stage, &error),
        }
        sleep(2 * PAUSE).await;
    }
    tracing::info!("the group has no lag left");
}

/// With explicit commits, some member has had each acknowledged record that is there in the end,
/// unless an earlier primary may have compacted it away. The history judges when that was allowed.
pub(in crate::cluster) fn check_delivered(stage: &Stage, logs: &[ReadLog]) {
    let Name { name, commits, .. } = &group(stage);
    if !stage.plan.has_consumers || *commits == Commits::Auto {
        return;
    }
    let missed = {
        let (history, mut positions) = (stage.history.borrow(), stage.positions.borrow_mut());
        history.acknowledged().find(|&(id, partition, offset)| {
            logs[partition as usize].records.get(&offset) == Some(&id)
                && !history.has_start_fallen(partition)
                && !positions.of(name, partition).has_delivered(offset)
                && !history.may_be_compacted(partition, offset, id)
        })
    };
    if let Some((id, partition, offset)) = missed {
        stage.violate(format!("{name} has no lag, but no member got {id} at {partition}@{offset}"));
    }
}
