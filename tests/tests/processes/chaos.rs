//! The short forms of the chaos run and of the damage sweep.

use std::fs;
use std::process::Command;

use serde_json::Value;
use stamplog_tests::{Process, Signal, wait_until};
use tempfile::TempDir;

use crate::support::{Turn, binary, number};

fn chaos(arguments: &str, parent: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stamplog-chaos"));
    command.args(arguments.split_whitespace()).arg("--binary").arg(binary());
    command.arg("--dir").arg(parent.path());
    command
}

/// Runs to a good end, which must leave nothing behind. The program bounds its own waits.
fn passes(arguments: &str) -> Value {
    let mut parent = TempDir::new().unwrap();
    let output = chaos(&format!("{arguments} --json"), &parent).output().unwrap();
    let [report, errors] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    parent.disable_cleanup(!output.status.success());
    assert!(output.status.success(), "{errors}\n{report}");
    assert_eq!(fs::read_dir(&parent).unwrap().count(), 0);
    serde_json::from_str(&report).unwrap()
}

#[test]
fn one_round_of_every_fault_loses_doubles_and_reorders_nothing() {
    let _turn = Turn::wait();
    let report = passes("--seed 1 --duration 1s");
    for fault in
        ["kill", "kill_all", "pause", "partition", "reset", "flip", "cut", "delete", "wipe"]
    {
        assert!(number(&report["faults"][fault]) > Some(0), "no {fault} in {report}");
    }
    assert!(number(&report["acked"]) > Some(100), "{report}");
    assert!(number(&report["transactions_committed"]) > Some(10), "{report}");
    assert_eq!(report["lost"], 0);
}

#[test]
fn an_interrupted_run_leaves_no_process_and_no_folder() {
    let (_turn, parent) = (Turn::wait(), TempDir::new().unwrap());
    let folder = parent.path().to_str().unwrap();
    let nodes = || {
        let commands = fs::read_dir("/proc").unwrap().flatten();
        let commands =
            commands.filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
        commands
            .filter(|command| command.contains(folder) && command.contains("--data-dir"))
            .count()
    };
    let mut run = Process::spawn(&mut chaos("--duration 1h", &parent));
    wait_until("the nodes to start", || nodes() == 3);
    run.signal(Signal::INT);
    run.wait().exits(1, &["interrupted"]);
    assert_eq!((nodes(), fs::read_dir(&parent).unwrap().count()), (0, 0));
}

fn sweep(nodes: usize) -> Value {
    let _turn = Turn::wait_until_alone();
    let report = passes(&format!("sweep --seed 1 --positions 1 --jobs 5 --nodes {nodes}"));
    for kind in ["identity", "journal", "metadata", "segment", "index", "checkpoint"] {
        assert!(number(&report["files"][kind]) >= Some(4), "too few of {kind} in {report}");
    }
    report
}

#[test]
fn damage_to_any_one_file_ends_in_a_healthy_cluster_and_a_repaired_copy() {
    let report = sweep(3);
    assert_eq!(report["endings"]["whole"], report["planned"]);
}

#[test]
fn damage_to_any_file_of_a_lone_node_ends_in_the_right_data_or_a_clear_error() {
    let report = sweep(1);
    for ending in ["whole", "read_fails", "start_fails"] {
        assert!(number(&report["endings"][ending]) > Some(0), "no {ending} in {report}");
    }
}
