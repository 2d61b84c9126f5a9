//! Brings a node's groups back from its disk.
//!
//! The order is what makes a crash during recovery harmless: first replay the redo logs, which can
//! be repeated, then judge every log without touching it, then make the verdicts durable, then
//! repair the logs, and only then record that the page cache can be trusted again.

use std::collections::BTreeMap;

use stamplog_storage::{DataDir, GroupId, Journal, replay_redo};

use super::judge::{Opened, Verdict, judge};
use super::shard_of;
use super::stalled::Stalled;
use crate::NodeError;

/// What one shard starts with.
pub(super) struct Recovered {
    pub(super) journal: Journal,
    pub(super) groups: BTreeMap<GroupId, Opened>,
    pub(super) stalled: BTreeMap<GroupId, Stalled>,
    /// Deletions that a stop interrupted.
    pub(super) deleting: Vec<GroupId>,
    pub(super) deleted_through: u64,
}

pub(super) fn recover(dir: &DataDir, shards: usize) -> Result<Vec<Recovered>, NodeError> {
    let no_journal = || NodeError::NoJournal { dir: dir.path().into() };
    let mut state = Journal::recover(dir)?.ok_or_else(no_journal)?;
    let page_cache_survived = dir.page_cache_survived();
    replay_redo(dir, &mut state)?;

    let mut verdicts = BTreeMap::new();
    for (&group, record) in state.groups.iter_mut().filter(|(_, record)| !record.deleting) {
        let judged = judge(dir, group, record.clone(), page_cache_survived, None)?;
        // Without the metadata, a node could not even say which partitions it has.
        if let Verdict::Wait(broken) = &judged.verdict
            && group == GroupId::METADATA
            && record.configuration.nodes().len() == 1
        {
            return Err(NodeError::OnlyCopyDamaged {
                dir: dir.path().into(),
                damage: broken.damage.clone(),
            });
        }
        *record = judged.record;
        verdicts.insert(group, judged.verdict);
    }

    let journals = Journal::start(dir, &state, shards, |group| shard_of(group, shards))?;
    let deleted_through = state.deleted_through;
    let start = |journal| Recovered {
        journal,
        groups: BTreeMap::new(),
        stalled: BTreeMap::new(),
        deleting: Vec::new(),
        deleted_through,
    };
    let mut recovered: Vec<_> = journals.into_iter().map(start).collect();
    for (group, record) in state.groups {
        let shard = &mut recovered[shard_of(group, shards)];
        match verdicts.remove(&group) {
            Some(Verdict::Open(scanned)) => drop(shard.groups.insert(group, scanned.open(record)?)),
            Some(Verdict::Wait(broken)) => {
                let mut stalled = Stalled::new(record, page_cache_survived);
                stalled.wait(broken);
                shard.stalled.insert(group, stalled);
            }
            None => shard.deleting.push(group),
        }
    }
    dir.record_page_cache()?;
    Ok(recovered)
}
