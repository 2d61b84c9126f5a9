//! Scenarios in which something runs out.

use stamplog_client::{Error, ErrorCode, ProducerOptions, Record};

use super::script::{SECOND, Script};
use super::topics::put;
use crate::cluster::control::Outcome;
use crate::cluster::plan::{Plan, RESERVE_BYTES};
use crate::cluster::trouble::Trouble;
use crate::cluster::workload::{TOPIC, records};
use crate::history::{ReadLog, RecordId};

/// Writes with a producer of little patience until a write fails, and gives the error.
fn write_until_refused(s: &mut Script<'_>) -> Outcome<Error> {
    let options = ProducerOptions::default().deadline(2 * SECOND);
    let producer = s.call(async |client| client.producer(TOPIC, options).await)?;
    let writing = s.cluster.spawn(async move |stage| {
        loop {
            if let Err(error) =
                records::settle(stage, records::send(stage, &producer, 1, 0).await).await
            {
                return error;
            }
        }
    });
    s.cluster.finish(writing, "no write was refused")
}

pub(super) fn full_disk(s: &mut Script<'_>) -> Outcome {
    let ([a, ..], settings) = (s.cast(), s.cluster.stage.plan.topic_settings());
    s.call(async |client| {
        client.create_topic("bulk", settings).await?;
        put(&client, "bulk", Record::new(vec![7; 200_000])).await
    })?;
    s.write(20)?;
    let full = s.cast().map(|node| {
        Trouble::Capacity(node, s.cluster.stage.disks[node].used_bytes() + RESERVE_BYTES + 5000)
    });
    s.impose("full-disk", "every disk has 5,000 bytes left above its reserve", full);
    let error = write_until_refused(s)?;
    s.expect(error.code() == Some(ErrorCode::DiskFull), &format!("a write is refused: {error}"))?;

    s.kill(a);
    s.start(&[a]);
    s.until(&format!("node {a} serves again"), |s| s.cluster.processes[a].serves)?;
    let (read, acknowledged) = (
        s.read(ReadLog::new(0))?.records.len(),
        s.cluster.stage.history.borrow().acknowledged().count(),
    );
    s.expect(read == acknowledged, &format!("a reader gets all {acknowledged} records"))?;
    s.call(async |client| client.delete_topic("bulk").await)?;
    s.say("a large topic is deleted");
    s.write(20).map(drop)
}

pub(super) fn no_descriptors(s: &mut Script<'_>) -> Outcome {
    s.write(20)?;
    let shortage = s.cast().map(Trouble::NoFiles);
    s.impose("no-descriptors", "no node can open another file", shortage);
    let error = write_until_refused(s)?;
    s.expect(
        s.reached("append-failed") > 0,
        &format!("a write needs a new segment, and fails: {error}"),
    )?;
    s.cluster.run_for(2 * SECOND)?;
    let warnings = s.reached("append-failed") + s.reached("sync-put-off");
    s.expect(warnings <= 12, &format!("the retries have logged only {warnings} lines"))?;
    s.lift("there are descriptors again");
    s.write(20)?;
    s.expect(s.reached("node-started") == 3, "no node has had to restart")
}

pub(super) fn back_pressure(s: &mut Script<'_>) -> Outcome {
    const BUFFER_BYTES: usize = 64 << 10;
    const BATCH_BYTES: usize = 4000;
    const FLOOD: usize = 1500;
    let [a, b, c] = s.cast();
    s.write(5)?;
    s.impose("pause", &format!("node {c} stalls"), [Trouble::Paused(c)]);
    let began = s.cluster.now();
    s.write(100)?;
    s.expect(
        s.cluster.now() < began + 2 * SECOND,
        "nobody waited for it, though that was more than a window",
    )?;
    if s.is_replicated() {
        s.say("replicated writes do not wait for a disk");
        return Ok(());
    }

    let options = ProducerOptions::default().buffer_bytes(BUFFER_BYTES).batch_bytes(BATCH_BYTES);
    let options = options.deadline(60 * SECOND);
    let producer = s.call(async |client| client.producer(TOPIC, options).await)?;
    s.impose(
        "slow-disk",
        "the other disks stall",
        [a, b].map(|node| Trouble::SlowDisk(node, 2 * SECOND)),
    );
    let (sent_before, head_before) = (s.cluster.stage.sent(), s.log(a).entries.len());
    let flood = s.cluster.spawn(async move |stage| {
        let mut sent = Vec::new();
        for _ in 0..FLOOD {
            sent.push(records::send(stage, &producer, 1, 0).await);
        }
        let results = futures_util::future::join_all(
            sent.into_iter().map(|sent| records::settle(stage, sent)),
        );
        results.await.iter().all(Result::is_ok)
    });
    s.cluster.run_for(SECOND)?;
    // The last record is the one that `send` has yet to take.
    let taken = sent_before..s.cluster.stage.sent() - 1;
    let buffered: usize = taken.clone().map(|id| RecordId(id).value().len()).sum();
    let what = format!(
        "a producer with {FLOOD} records is made to wait after {}, or {buffered} bytes",
        taken.len()
    );
    s.expect(buffered <= BUFFER_BYTES, &what)?;
    let uncommitted: u64 =
        s.log(a).entries[head_before..].iter().map(|e| e.entry.extent().bytes).sum();
    let most = s.cluster.stage.plan.settings.limits.window_bytes + BATCH_BYTES as u64 + 64;
    s.expect(
        uncommitted <= most,
        &format!("the primary has taken one window of {uncommitted} bytes"),
    )?;
    s.lift("all is well again");
    let all_acknowledged = s.cluster.finish(flood, "the producer did not finish")?;
    s.expect(all_acknowledged, &format!("all {FLOOD} are acknowledged"))
}

pub(super) fn few_open_files(plan: &mut Plan) {
    (plan.settings.open_files, plan.shards) = (1, 1..=1);
}

/// One request writes to many partitions, each of which has to sync another's file to open its own.
pub(super) fn crowded_files(s: &mut Script<'_>) -> Outcome {
    const PARTITIONS: u32 = 60;
    let settings = s.cluster.stage.plan.topic_settings().partitions(PARTITIONS);
    s.call(async |client| client.create_topic("wide", settings).await)?;
    s.await_health()?;
    s.call(async |client| {
        let producer = client.producer("wide", ProducerOptions::default()).await?;
        for partition in 0..PARTITIONS {
            drop(producer.send(Record::new("x").partition(partition)).await?);
        }
        producer.flush().await
    })?;
    let turns = s.reached("turn-cut-short");
    let what = format!("{PARTITIONS} partitions take a record each, and {turns} turns end early");
    s.expect(turns >= PARTITIONS as usize, &what)?;
    s.write(5).map(drop)
}
