//! The verdict, and what a failed run leaves behind.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use stamplog_sim::history::{Outcome, ReadLog, Verdict};

use super::rig::Rig;
use super::workload::{PARTITIONS, place};
use crate::Report;

const SHOWN_EVENTS: usize = 60;
const SHOWN_VIOLATIONS: usize = 10;

pub(super) fn report(
    rig: &mut Rig<'_>,
    verdict: &Verdict,
    logs: &[ReadLog],
    (committed, uncommitted): (usize, usize),
    took: Duration,
) -> Result<Report> {
    let Verdict { acked, lost, violations } = verdict;
    let (seed, nodes, seconds) = (rig.session.seed, rig.session.nodes, took.as_secs());
    let ended =
        |outcome| rig.history.lock().writes().iter().filter(|w| w.outcome == outcome).count();
    let (failed, unknown) = (ended(Outcome::Failed), ended(Outcome::Unknown));
    let gaps: usize = logs.iter().map(|log| log.gaps.len()).sum();
    let faults: Vec<_> = rig.faults.iter().map(|(kind, count)| format!("{kind} {count}")).collect();
    let mut lines = vec![
        format!("seed {seed}, {nodes} nodes, {seconds} s"),
        format!("faults: {}", faults.join(", ")),
        format!("records: {acked} acknowledged, {failed} failed, {unknown} unknown"),
        format!("transactions: {committed} committed, {uncommitted} not"),
        format!("losses: {lost} acknowledged records, {gaps} reported gaps"),
    ];

    let is_ok = violations.is_empty();
    let folder = (!is_ok).then(|| rig.cluster.folder().to_owned());
    let shown = &violations[..violations.len().min(SHOWN_VIOLATIONS)];
    if let Some(folder) = &folder {
        rig.cluster.keep_folder();
        rig.cluster.file_logs();
        fs::write(folder.join("timeline.txt"), rig.timeline.join("\n") + "\n")?;
        fs::write(folder.join("violations.txt"), violations.join("\n") + "\n")?;
        let timeline = &rig.timeline[rig.timeline.len().saturating_sub(SHOWN_EVENTS)..];
        eprintln!("the end of the timeline:\n{}", timeline.join("\n"));
        let legend = (0..PARTITIONS).map(|n| format!("{n} is {}/{}", place(n).0, place(n).1));
        lines.push(format!("partition {}", legend.collect::<Vec<_>>().join(", ")));
        lines.extend(shown.iter().map(|violation| format!("broken: {violation}")));
        lines.push(format!("the data, the logs and the timeline are in {}", folder.display()));
    }
    lines.push(match violations.len() {
        0 => "ok: every promise was kept".to_owned(),
        count => format!("FAILED: {count} broken"),
    });
    let json = json!({
        "ok": is_ok,
        "seed": seed,
        "nodes": nodes,
        "seconds": seconds,
        "faults": rig.faults,
        "acked": acked,
        "failed": failed,
        "unknown": unknown,
        "transactions_committed": committed,
        "transactions_not_committed": uncommitted,
        "lost": lost,
        "gaps": gaps,
        "violations": shown,
        "folder": folder.as_ref().map(|folder| folder.to_string_lossy()),
    });
    Ok(Report { is_ok, json, text: lines.join("\n") })
}
