//! A fixed set of seeds at the protocol level, and the replay check.

use std::collections::BTreeSet;
use std::process::Command;

use stamplog_sim::{LEVELS, Report};

/// The reports of a run in which every seed passes, and its timelines.
fn passing(args: &str) -> (Vec<Report>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stamplog-sim"));
    let output = command.args(["--level", "protocol", "--json"]).args(args.split(' ')).output();
    let output = output.unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    let mut reports: Vec<Report> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    reports.sort_by_key(|report| report.seed);
    (reports, stderr)
}

#[test]
fn promises_hold_on_a_fixed_set_of_seeds() {
    let (reports, _) = passing("--seeds 0..300");
    assert!(reports.iter().filter(|report| report.ok).map(|report| report.seed).eq(0..300));

    for nodes in ["1 node", "3 nodes", "5 nodes"] {
        for durability in ["replicated", "persisted"] {
            let is_such = |r: &&Report| r.setup.starts_with(nodes) && r.setup.ends_with(durability);
            let mut such = reports.iter().filter(is_such);
            assert!(such.any(|r| r.acked > 0 && r.view_changes > 0), "{nodes}, {durability}");
        }
    }

    // The rarest paths take thousands of seeds.
    let paths = (LEVELS.iter().find(|level| level.name == "protocol").unwrap().paths)();
    let reached: BTreeSet<_> =
        reports.iter().flat_map(|r| r.paths.keys()).map(String::as_str).collect();
    let missed: Vec<_> = paths.iter().filter(|&path| !reached.contains(path)).collect();
    assert!(missed.len() <= paths.len() / 6, "no seed reaches {missed:?}");
}

#[test]
fn a_seed_replays_exactly_in_another_process() {
    let (reports, _) = passing("--seeds 1000..1008");
    let hashes: BTreeSet<_> = reports.iter().map(|report| &report.trace_hash).collect();
    assert_eq!(hashes.len(), 8);
    for report in &reports {
        let args = format!("--seed {} --trace", report.seed);
        let (alone, timeline) = passing(&args);
        assert_eq!(alone[0].trace_hash, report.trace_hash, "seed {}", report.seed);
        assert!(timeline.contains(" starts ") && timeline == passing(&args).1, "{args}");
    }
}
