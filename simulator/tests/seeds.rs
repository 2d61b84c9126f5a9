//! A short simulation, as part of every test run.

use stamplog_client::Durability;
use stamplog_sim::{Plan, run};

fn run_seeds(durability: Durability) {
    let mut view_changes = 0;
    for seed in 0..8 {
        let report = run(Plan::new(seed, Some(durability)));
        let replay = format!("stamplog-sim --seed {seed} --durability {durability} --trace");
        assert!(report.ok, "{:#?}\nreplay: {replay}", report.violations);
        assert!(report.acked > 0 && !report.faults.is_empty(), "{replay} tested nothing");
        view_changes += report.view_changes;
    }
    assert!(view_changes > 0);
}

#[test]
fn replicated_topics_keep_their_promises() {
    run_seeds(Durability::Replicated);
}

#[test]
fn persisted_topics_keep_their_promises() {
    run_seeds(Durability::Persisted);
}

#[test]
fn a_seed_replays_exactly() {
    let (first, second) = (run(Plan::new(11, None)), run(Plan::new(11, None)));
    let difference = first.timeline.iter().zip(&second.timeline).find(|(a, b)| a != b);
    assert_eq!(difference, None);
    assert_eq!(first.trace_hash, second.trace_hash);
}
