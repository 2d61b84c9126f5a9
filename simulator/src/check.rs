//! Judges the history against the logs that the healed cluster serves.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use stamplog_client::Durability;

use crate::Plan;
use crate::history::{History, Outcome, RecordId};

/// One partition, as a reader gets it at the end.
#[derive(Default)]
pub(crate) struct FinalLog {
    pub(crate) records: BTreeMap<u64, RecordId>,
    pub(crate) gaps: Vec<Range<u64>>,
}

#[derive(Default)]
pub(crate) struct Verdict {
    /// Acknowledged records that are gone, whether or not their durability allowed it.
    pub(crate) lost: usize,
    pub(crate) violations: Vec<String>,
}

pub(crate) fn check(plan: &Plan, history: &History, logs: &[FinalLog]) -> Verdict {
    let mut verdict = Verdict::default();
    for (partition, log) in logs.iter().enumerate() {
        // Ids rise in the order of sending, so this finds a doubled record too.
        let mut latest = BTreeMap::new();
        for (offset, &id) in &log.records {
            let write = &history.writes[id.0];
            let mut broken = |what: &str| {
                verdict.violations.push(format!("record {} at {partition}@{offset} {what}", id.0));
            };
            match write.outcome {
                Outcome::Failed => broken("had failed for certain"),
                Outcome::Acknowledged { offset: given } if given != *offset => {
                    broken(&format!("was acknowledged at offset {given}"));
                }
                _ => {}
            }
            if let Some(before) = latest.insert(write.producer, id).filter(|before| *before >= id) {
                broken(&format!("follows record {} of the same producer", before.0));
            }
        }
        if plan.durability == Durability::Persisted
            && !log.gaps.is_empty()
            && !history.blows.iter().any(|b| b.wiped)
        {
            verdict.violations.push(format!("persisted partition {partition} reports a loss"));
        }
    }

    let acknowledged =
        history.writes.iter().enumerate().filter_map(|(id, write)| match write.outcome {
            Outcome::Acknowledged { offset } => Some((write.partition, offset, RecordId(id))),
            _ => None,
        });
    let read = history.seen.iter().map(|(&(partition, offset), &id)| (partition, offset, id));
    for (partition, offset, id) in acknowledged.chain(read).collect::<BTreeSet<_>>() {
        let log = &logs[partition as usize];
        if log.records.get(&offset) == Some(&id) {
            continue;
        }
        verdict.lost +=
            usize::from(history.writes[id.0].outcome == Outcome::Acknowledged { offset });
        if let Err(why) = excuse_loss(plan, history, log, offset, id) {
            let record = format!("record {}, committed at {partition}@{offset},", id.0);
            verdict.violations.push(format!("{record} is lost, though {why}"));
        }
    }
    verdict
}

fn excuse_loss(
    plan: &Plan,
    history: &History,
    log: &FinalLog,
    offset: u64,
    id: RecordId,
) -> Result<(), String> {
    if plan.durability == Durability::Persisted {
        return Err("it was persisted".into());
    }
    if !log.gaps.iter().any(|gap| gap.contains(&offset)) {
        return Err("no loss is reported there".into());
    }
    if let Some(node) = history.safe_on.get(&id).and_then(|nodes| nodes.first()) {
        return Err(format!("node {node} had synced it"));
    }
    let took_it =
        history.blows_to(id).filter(|b| b.before.has(offset, id) && !b.after.has(offset, id));
    match took_it.map(|blow| blow.node).collect::<BTreeSet<_>>().len() {
        nodes if nodes < plan.quorum() => Err(format!("only {nodes} disks dropped it")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two records of one producer, with these outcomes, and a final log of these offsets and ids.
    fn violations(outcomes: [Outcome; 2], log: &[(u64, usize)], gap: Range<u64>) -> String {
        let mut history = History::default();
        for outcome in outcomes {
            let id = history.on_sent(0, 0);
            history.writes[id.0].outcome = outcome;
        }
        let records = log.iter().map(|&(offset, id)| (offset, RecordId(id))).collect();
        let plan = Plan::new(0, Some(Durability::Replicated));
        check(&plan, &history, &[FinalLog { records, gaps: vec![gap] }]).violations.join("; ")
    }

    #[test]
    fn each_broken_promise_is_named() {
        let at = |offset| Outcome::Acknowledged { offset };
        let unknown = [Outcome::Unknown; 2];
        assert_eq!(violations([at(0), at(1)], &[(0, 0), (1, 1)], 0..0), "");
        assert_eq!(violations(unknown, &[(0, 1)], 0..0), "");
        assert!(violations([at(0), at(1)], &[(0, 0)], 0..0).contains("no loss is reported"));
        assert!(violations([at(0), at(1)], &[(0, 0)], 1..9).contains("only 0 disks dropped it"));
        assert!(
            violations([at(0), at(5)], &[(0, 0), (1, 1)], 0..0)
                .contains("acknowledged at offset 5")
        );
        assert!(violations(unknown, &[(0, 0), (1, 0)], 0..0).contains("follows record 0"));
        assert!(violations(unknown, &[(0, 1), (1, 0)], 0..0).contains("follows record 1"));
        assert!(violations([Outcome::Failed; 2], &[(0, 0)], 0..0).contains("had failed"));
    }
}
