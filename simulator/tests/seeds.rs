//! A short simulation, as part of every test run.

use std::process::{Command, Output};

use stamplog_sim::{Report, SCENARIOS};

fn run(args: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_stamplog-sim")).args(args.split(' ')).output().unwrap()
}

/// The standard output of a run that succeeds.
fn text(args: &str) -> String {
    let output = run(args);
    assert!(output.status.success(), "{args}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn simulate(args: &str) -> (Vec<Report>, Output) {
    let output = run(&format!("{args} --json"));
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    let mut reports: Vec<Report> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    reports.sort_by_key(|report| report.seed);
    (reports, output)
}

#[test]
fn the_json_keeps_its_released_fields() {
    let line: serde_json::Value = text("--level protocol --seed 1 --json").parse().unwrap();
    for number in ["seed", "acked", "lost", "view_changes"] {
        assert!(line[number].is_u64(), "{number}");
    }
    assert!(
        line["ok"].is_boolean() && line["trace_hash"].is_string() && line["faults"].is_object()
    );
}

/// The reports of a run in which every seed passes, and its standard error.
fn passing(args: &str) -> (Vec<Report>, String) {
    let (reports, output) = simulate(args);
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && reports.iter().all(|report| report.ok), "{stderr}");
    (reports, stderr)
}

fn run_seeds(durability: &str) {
    let (reports, _) = passing(&format!("--seeds 0..6 --durability {durability}"));
    assert!(reports.iter().map(|report| report.seed).eq(0..6));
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
    let (reports, timelines) = passing("--seeds 10..12 --trace");
    assert_eq!(reports.len(), 2);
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

#[test]
fn every_scenario_is_listed_and_ends_as_expected() {
    let help = text("--help");
    for scenario in SCENARIOS {
        assert!(help.contains(&format!("\n  {} ", scenario.name)), "{help}");
        let story = text(&format!("--scenario {}", scenario.name));
        assert!(story.contains("in the end the cluster is healthy"), "{story}");
    }
}

#[test]
fn a_scenario_replays_exactly() {
    let (range, _) = passing("--scenario view-change --seeds 1..3");
    let (alone, _) = passing("--scenario view-change --seed 2 --trace");
    assert_ne!(range[0].trace_hash, range[1].trace_hash);
    assert_eq!(alone[0].trace_hash, range[1].trace_hash);
}

#[test]
fn power_loss_shows_what_each_durability_keeps() {
    let lost = |args: &str| -> Vec<usize> {
        let table = text(&format!("--scenario power-loss{args}"));
        let row = table.lines().find_map(|line| line.strip_prefix("lost")).unwrap();
        row.split_whitespace().map(|cell| cell.parse().unwrap()).collect()
    };
    assert!(matches!(lost("")[..], [1..=100, 0]));
    assert_eq!(lost(" --durability persisted"), [0]);
}

#[test]
fn the_summary_names_the_paths_that_no_seed_reached() {
    let summary = text("--seed 1 --jobs 1");
    let (reached, missed) = summary.split_once("rare paths that no seed reached").unwrap();
    assert!(
        reached.contains("faults injected:\n") && reached.contains("node-started"),
        "{summary}"
    );
    // A seed ends in only one of these ways.
    assert!(missed.contains("over-budget-") && !missed.contains("node-started"), "{summary}");
    assert!(summary.ends_with("seeds: 1 passed, 0 failed\n"), "{summary}");
}

#[test]
fn wrong_usage_has_exit_status_2() {
    for args in
        ["--json", "--seeds 5..5", "--seed 1 --seeds 0..2", "--scenario none", "--seed 1 --jobs 0"]
    {
        assert_eq!(run(args).status.code(), Some(2), "{args}");
    }
}
