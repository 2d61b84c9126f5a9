//! Once all is healed, retention, compaction and snapshots must finish, and free every disk.

use std::time::Duration;

use stamplog_client::TopicInfo;
use stamplog_storage::GroupId;
use stamplog_storage::memory::MemoryDisk;

use super::control::{Cluster, Outcome, PATIENCE};
use super::disks::{StoredBase, StoredLog, journal, log_dir};
use super::stage::Stage;
use super::workload::{self, TOPIC, records};

/// After a greater jump of a clock, an age may be misjudged for longer than a run lasts.
const SMALL_JUMPS: Duration = Duration::from_secs(4);
/// A node waits out a time that is up to a minute ahead, and may do so twice for one compaction.
const LIMIT: Duration = PATIENCE.saturating_mul(3);

impl Cluster {
    pub(super) fn await_upkeep(&mut self) -> Outcome {
        let asking = self.spawn(async |stage| {
            let client = workload::connect(stage, 16).await;
            for partition in 0..stage.plan.partitions {
                workload::persist(stage, || records::offsets(stage, &client, partition)).await;
            }
            workload::persist(stage, || client.describe_topic(TOPIC)).await.topic
        });
        let topic = self.finish(asking, "the topic was not described")?;
        let deadline = self.now() + LIMIT;
        while let Err(why) = check(&self.stage, &topic) {
            if self.now() >= deadline {
                return self.fail(format!("the upkeep did not finish within {LIMIT:?}: {why}"));
            }
            self.run_for(Duration::from_millis(250))?;
        }
        Ok(())
    }
}

fn check(stage: &Stage, topic: &TopicInfo) -> Result<(), String> {
    let journals: Vec<_> = stage.disks.iter().map(|d| journal(d).unwrap_or_default()).collect();
    for group in stage.ledger.borrow().lasting_groups() {
        let nodes = (0..journals.len()).filter(|&node| journals[node].groups.contains_key(&group));
        let mut least = u64::MAX;
        for node in nodes {
            let (disk, log) = (&stage.disks[node], StoredLog::of(&stage.disks[node], group));
            let checked = check_files(disk, group, &log).and_then(|()| match group.is_internal() {
                true => check_snapshot(disk, group, &log),
                false => check_partition(stage, topic, group.partition, &log),
            });
            checked.map_err(|why| format!("group {group} on node {node} {why}"))?;
            let start = stage.history.borrow().confirmed_start(group.partition);
            least = least.min(bytes_after_oldest(&log, start));
        }
        // Only the primary's segments decide, and the others may end elsewhere.
        if !group.is_internal() && topic.retention_bytes.is_some_and(|limit| least >= limit) {
            return Err(format!("group {group} has {least} bytes after its oldest segment"));
        }
    }
    Ok(())
}

fn check_files(disk: &MemoryDisk, group: GroupId, log: &StoredLog) -> Result<(), String> {
    let current = log.base.compacted_file.as_ref().map(|(path, _)| path.with_extension(""));
    let files = disk.files().into_iter().map(|(path, _)| path);
    let mut stray = files.filter(|path| path.starts_with(log_dir(group))).filter(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        (name.starts_with("compacted-") && Some(path.with_extension("")) != current)
            || (name.starts_with("base.") && name.ends_with(".new"))
            || log.spent.contains(path)
    });
    stray.next().map_or(Ok(()), |path| Err(format!("has no use for {}", path.display())))
}

/// Several segments may wait until they outweigh the snapshot.
fn check_snapshot(disk: &MemoryDisk, group: GroupId, log: &StoredLog) -> Result<(), String> {
    let snapshot = disk.contents(&StoredBase::copies(group)[0]).unwrap_or_default();
    let segments = log.entries.chunk_by(|a, b| a.path == b.path).count();
    match log.entries.iter().map(|stored| stored.entry.extent().bytes).sum::<u64>() {
        bytes if segments > 1 && bytes > 2 * snapshot.len() as u64 => {
            Err(format!("has {bytes} bytes in {segments} segments"))
        }
        _ => Ok(()),
    }
}

fn check_partition(
    stage: &Stage,
    topic: &TopicInfo,
    partition: u32,
    log: &StoredLog,
) -> Result<(), String> {
    let history = stage.history.borrow();
    let knows_ages = history.clock_spread() <= SMALL_JUMPS;
    let (start, mut segments) = (log.base.start, log.entries.chunk_by(|a, b| a.path == b.path));
    // A start that may have fallen binds no replica.
    let start = if history.has_start_fallen(partition) {
        start
    } else {
        history.confirmed_start(partition)
    };
    segments.next_back();
    if let Some(last) = segments.next().and_then(<[_]>::last)
        && last.entry.end_offset.0 <= start
    {
        return Err(format!("keeps {}, below its start at {start}", last.path.display()));
    }

    let first_new = log.entries.iter().flat_map(|stored| stored.records()).next();
    let compacted: Vec<_> = log.base.compacted.iter().flat_map(|stored| stored.records()).collect();
    let tombstone = compacted.iter().find(|(_, record)| record.value.is_none());
    let overdue = [
        (
            "has not expired",
            compacted.first().or(first_new.as_ref()),
            topic.retention_time.is_some() && knows_ages,
        ),
        ("is not compacted", first_new.as_ref(), topic.compact),
        ("is an old tombstone", tombstone, topic.compact && knows_ages),
    ];
    let found = overdue
        .into_iter()
        .find_map(|(what, record, is_due)| Some((what, record.filter(|_| is_due)?.0)));
    found.map_or(Ok(()), |(what, offset)| Err(format!("keeps offset {offset}, which {what}")))
}

fn bytes_after_oldest(log: &StoredLog, start: u64) -> u64 {
    let live = log.entries.iter().skip_while(|stored| stored.entry.end_offset.0 <= start);
    let oldest = live.clone().next().map(|stored| &stored.path);
    let later = live.filter(|stored| Some(&stored.path) != oldest);
    later.map(|stored| stored.entry.extent().bytes).sum()
}
