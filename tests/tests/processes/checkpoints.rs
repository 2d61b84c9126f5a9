//! A group's checkpoints, through `group`, `consume` and the example application.

use std::ops::Range;

use serde_json::Value;
use stamplog_tests::{Signal, wait_until};

use crate::support::{Fixture, array, number};

fn positions(report: &Value) -> Vec<usize> {
    array(&report["partitions"]).iter().map(|it| number(&it["committed"]).unwrap()).collect()
}

impl Fixture {
    #[track_caller]
    fn wait_for_members(&self, group: &str, count: usize) {
        wait_until(&format!("{count} members"), || {
            let outcome = self.run(&format!("group describe {group} --json"));
            let Some(group) = outcome.status.success().then(|| outcome.json()) else {
                return false;
            };
            array(&group["members"]).len() == count && (count == 0 || group["state"] == "stable")
        });
    }
}

#[test]
fn the_example_ends_as_an_undisturbed_run_does_when_it_is_restored() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("text --partitions 4");
    let lines = |numbers: Range<usize>| -> String {
        numbers.map(|it| format!("{it}:word{} word{}\n", it % 97, it * it % 13)).collect()
    };
    cluster.produce("text -K :", lines(0..2000));
    let mut members = [(); 2].map(|()| cluster.example("checkpoint counters counts"));
    cluster.wait_for_members("counters", 2);

    let mut writer = cluster.spawn("produce text -K :");
    writer.write(lines(2000..30_000).as_bytes());
    let cut = cluster.json("group checkpoint counters noon");
    assert_eq!(cut["member_count"], 2);
    writer.write(lines(30_000..40_000).as_bytes());
    writer.finish().succeeds();
    cluster.json("group checkpoint counters later");
    cluster.run("group restore counters noon").exits(1, &["members"]);

    members.iter_mut().for_each(|member| member.kill());
    cluster.kill_all();
    cluster.start_all("");
    cluster.wait_for_members("counters", 0);
    assert_eq!(positions(&cluster.json("group restore counters noon")), positions(&cut));
    let restored = cluster.example("checkpoint counters counts --until-end").finish().succeeds();
    for (partition, offset) in positions(&cut).into_iter().enumerate() {
        let line = format!("partition {partition} goes on at offset {offset}\n");
        assert!(restored.stderr.contains(&line), "{line}{}", restored.stderr);
    }
    assert!((1..=30_000).contains(&positions(&cut).iter().sum::<usize>()), "{cut}");
    let undisturbed = cluster.example("checkpoint others fresh --until-end").finish().succeeds();
    assert_eq!(undisturbed.text().lines().count(), 97);
    assert_eq!(restored.text(), undisturbed.text());
}

#[test]
fn a_member_that_stalls_or_dies_fails_the_checkpoint_and_not_the_group() {
    let cluster = Fixture::healthy(1);
    cluster.create("t --partitions 2");
    let mut members = [(); 2].map(|()| cluster.spawn("consume t -g g --session-timeout 6s"));
    cluster.wait_for_members("g", 2);
    members[0].signal(Signal::STOP);
    cluster
        .run("group checkpoint g one --timeout 300ms")
        .exits(1, &["did not answer within 300 ms"]);
    members[0].kill();
    cluster.run("group checkpoint g one --timeout 1m").exits(1, &["left or died"]);
    assert_eq!(array(&cluster.json("group checkpoints g")).len(), 0);

    cluster.wait_for_members("g", 1);
    ["t -p 0", "t -p 1"].iter().for_each(|partition| cluster.produce(partition, "a\nb\n"));
    wait_until("the other to read on", || members[1].lines_printed() == 4);
    assert_eq!(positions(&cluster.json("group checkpoint g one")), [2, 2]);
}

#[test]
fn the_checkpoints_of_an_empty_group_are_its_positions_and_can_be_listed_and_deleted() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.produce("t", "a\nb\nc\n");
    cluster.run("group checkpoint g first").exits(1, &["no group"]);
    cluster.run("consume t -g g -n 1").succeeds();
    assert_eq!(positions(&cluster.json("group checkpoint g first")), [1]);
    assert_eq!(cluster.consume("t -g g"), "b\nc\n");
    cluster.run("group checkpoint g first").exits(1, &["already"]);
    assert_eq!(positions(&cluster.json("group checkpoint g second")), [3]);
    let names = || -> Vec<_> {
        array(&cluster.json("group checkpoints g")).iter().map(|it| it["name"].clone()).collect()
    };
    assert_eq!(names(), ["first", "second"]);

    cluster.run("group restore g first").succeeds();
    assert_eq!(cluster.consume("t -g g"), "b\nc\n");
    cluster.run("group delete-checkpoint g first").succeeds();
    assert_eq!(names(), ["second"]);
    cluster.run("group restore g first").exits(1, &["no checkpoint", "first"]);
    cluster.run("group checkpoint g a\u{7}").exits(2, &[]);
}
