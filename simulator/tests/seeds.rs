//! A short simulation, as part of every test run.

use std::process::{Command, Output};

use stamplog_sim::Report;

fn simulate(args: &str) -> (Vec<Report>, Output) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stamplog-sim"));
    let output = command.args(args.split(' ')).arg("--json").output().unwrap();
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    let mut reports: Vec<Report> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    reports.sort_by_key(|report| report.seed);
    (reports, output)
}

/// The reports of a run in which every seed passes, and its standard error.
fn passing(args: &str) -> (Vec<Report>, String) {
    let (reports, output) = simulate(args);
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && reports.iter().all(|report| report.ok), "{stderr}");
    (reports, stderr)
}

fn run_seeds(durability: &str) {
    let (reports, _) = passing(&format!("--seeds 0..8 --durability {durability}"));
    assert!(reports.iter().map(|report| report.seed).eq(0..8));
    for report in &reports {
        assert!(report.setup.ends_with(durability), "{report:?}");
        assert!(report.acked > 0 && !report.faults.is_empty(), "it tested nothing: {report:?}");
    }
    assert!(reports.iter().any(|report| report.view_changes > 0));
}

#[test]
fn replicated_topics_keep_their_promises() {
    run_seeds("replicated");
}

#[test]
fn persisted_topics_keep_their_promises() {
    run_seeds("persisted");
}

#[test]
fn a_seed_of_a_range_replays_exactly_on_its_own() {
    let (reports, timelines) = passing("--seeds 10..13 --trace");
    assert_eq!(reports.len(), 3);
    assert_ne!(reports[0].trace_hash, reports[1].trace_hash);
    for report in reports {
        let (alone, timeline) = passing(&format!("--seed {} --trace", report.seed));
        assert_eq!(alone[0].trace_hash, report.trace_hash, "seed {}", report.seed);
        assert!(!timeline.is_empty() && timelines.contains(&timeline), "seed {}", report.seed);
    }
}

#[test]
fn a_seed_that_does_not_end_fails_with_its_replay_command() {
    let (reports, output) = simulate("--seeds 3..5 --durability persisted --seed-timeout 1ms");
    let verdicts: Vec<_> = reports.iter().map(|report| (report.seed, report.ok)).collect();
    assert_eq!((verdicts, output.status.code()), (vec![(3, false), (4, false)], Some(1)));
    let stderr = String::from_utf8(output.stderr).unwrap();
    let replay = "replay: stamplog-sim --level cluster --seed 4 --durability persisted --trace";
    assert!(stderr.contains("still running") && stderr.contains(replay), "{stderr}");
}
