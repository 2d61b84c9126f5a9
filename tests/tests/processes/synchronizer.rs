//! The Rust client's synchronizer, and its examples.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stamplog_client::{Client, SharedState};
use stamplog_tests::{PATIENCE, Process, wait_for, wait_until};
use tokio::time::timeout;

use crate::support::Fixture;

#[test]
fn eight_processes_that_each_add_a_thousand_during_failovers_end_at_eight_thousand() {
    let mut cluster = Fixture::healthy(3);
    let adders: Vec<_> = (0..8).map(|_| cluster.example("counter 1000")).collect();
    wait_until("the topic", || cluster.run("topic describe visits").status.success());
    for end in [1000, 3000, 5000] {
        wait_until("additions", || cluster.partitions("visits", "end_offset")[0] > end);
        let primary = cluster.primary("visits");
        cluster.kill(primary);
        wait_until("a successor", || cluster.primary("visits") != primary);
        cluster.start(primary);
        cluster.wait_healthy();
    }
    adders.into_iter().for_each(|adder| drop(adder.finish().succeeds()));
    assert_eq!(cluster.example("counter 0").finish().succeeds().text(), "8000\n");
    assert!(cluster.partitions("visits", "start_offset")[0] > 6000, "a newcomer reads little");
}

#[test]
fn the_lease_has_one_holder_and_passes_on_when_that_dies() {
    let cluster = Fixture::healthy(1);
    let mut rivals = vec![cluster.example("lease ada"), cluster.example("lease grace")];
    let says = |rival: &Process, words| String::from_utf8(rival.stdout()).unwrap().contains(words);
    let first = wait_for("a leader", || rivals.iter().position(|it| says(it, "leads in term 1")));
    wait_until("renewals", || cluster.partitions("lease", "end_offset")[0] > 2);
    rivals.remove(first).kill();
    wait_until("a successor", || says(&rivals[0], "leads in term 2"));
    assert!(!says(&rivals[0], "term 1"));
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings(pub(crate) BTreeMap<String, String>);

impl SharedState for Settings {
    type Update = (String, String);

    fn apply(&mut self, (name, value): (String, String)) {
        self.0.insert(name, value);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_copy_that_fell_behind_catches_up_by_a_snapshot_and_misuse_is_an_error() {
    let cluster = Fixture::healthy(1);
    let client = Client::connect(&cluster.url()).await.unwrap();
    let mut writer = client.synchronizer::<Settings>("settings").await.unwrap();
    let mut idle = client.synchronizer::<Settings>("settings").await.unwrap();
    for number in 0..50 {
        let update = ((number % 5).to_string(), format!("{number}{}", " ".repeat(8000)));
        assert!(writer.update(|_| Some(update.clone())).await.unwrap());
    }
    wait_until("a snapshot", || cluster.partitions("settings", "start_offset")[0] > 0);
    let has_changed = idle.update(|it| it.0.is_empty().then(|| ("a".into(), "b".into()))).await;
    assert!(!has_changed.unwrap(), "it decides by the current value");
    assert_eq!((idle.revision(), &idle.state().0), (writer.revision(), &writer.state().0));
    assert!(idle.state().0["4"].starts_with("49 "));

    cluster.produce("settings", "a stranger's\n");
    let error = timeout(PATIENCE, idle.changed()).await.expect("an answer").unwrap_err();
    assert!(error.to_string().contains("no synchronizer's"), "{error}");
    let end = client.offsets("settings", 0).await.unwrap().end;
    client.truncate("settings", 0, end).await.unwrap();
    let error = client.synchronizer::<Settings>("settings").await.unwrap_err();
    assert!(error.to_string().contains("removed"), "{error}");
}
