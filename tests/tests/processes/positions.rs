//! Positions where they are easily lost: added partitions, full pipes, removed records and files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, PipeReader};

use stamplog_tests::{Process, Signal, wait_for, wait_until};

use crate::support::{Fixture, array, number};

/// Numbered lines of at least this width.
fn lines(numbers: std::ops::Range<usize>, width: usize) -> String {
    numbers.map(|number| format!("{number:0width$}\n")).collect()
}

fn described(cluster: &Fixture, name: &str, field: &str) -> Vec<Option<usize>> {
    let group = cluster.json(&format!("group describe {name}"));
    array(&group["partitions"]).iter().map(|it| number(&it[field])).collect()
}

/// Starts `consume` into a pipe, and reads only its first line.
fn stalled(cluster: &Fixture, flags: &str) -> (Process, String, Lines<BufReader<PipeReader>>) {
    let (output, input) = std::io::pipe().unwrap();
    let process = Process::spawn_into(&mut cluster.command(&format!("consume {flags}")), input);
    let mut rest = BufReader::new(output).lines();
    (process, rest.next().unwrap().unwrap(), rest)
}

#[test]
fn a_partition_that_is_added_between_two_runs_is_read_from_its_start() {
    let cluster = Fixture::healthy(1);
    cluster.create("t --partitions 2");
    cluster.produce("t -p 1", "old\n");
    let readers = ["-g g", "--consumer c", "--from-position at --export-position ./at"];
    let partial = ["--consumer part", "--from-position part --export-position part"];
    for who in readers {
        assert_eq!(cluster.consume(&format!("t {who} --from end")), "", "{who}");
    }
    for who in partial {
        assert_eq!(cluster.consume(&format!("t {who} --from end -p 0")), "", "{who}");
    }
    cluster.run("topic alter t --partitions 3").succeeds();
    cluster.produce("t -p 2", "added\n");
    // Partition 1 was there from the first, so `--from` applies to it.
    for who in readers.into_iter().chain(partial) {
        assert_eq!(cluster.consume(&format!("t {who} --from end")), "added\n", "{who}");
    }
}

#[test]
fn a_lone_consumer_of_a_whole_topic_lags_and_seeks_in_added_partitions() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.consume("t --consumer whole");
    cluster.consume("t --consumer part -p 0");
    cluster.run("topic alter t --partitions 2").succeeds();
    cluster.produce("t -p 1", "added\n");
    assert_eq!(described(&cluster, "whole", "lag"), [Some(0), Some(1)]);
    for name in ["whole", "part"] {
        cluster.run(&format!("group seek {name} --to end")).succeeds();
    }
    assert_eq!(described(&cluster, "whole", "committed"), [Some(0), Some(1)]);
    assert_eq!(described(&cluster, "part", "committed"), [Some(0)]);
}

#[test]
fn an_export_keeps_what_a_stream_holds_and_the_partitions_that_were_not_read() {
    let cluster = Fixture::healthy(1);
    let read = |name| fs::read_to_string(cluster.folder().join(name)).unwrap();
    cluster.create("t --partitions 2");
    cluster.produce("t -p 0", "a\n");
    for target in [".", "-", "nowhere/at", "new/"] {
        let refused = cluster.run(&format!("consume t --export-position {target}"));
        assert_eq!(refused.exits(2, &["--export-position"]).text(), "");
    }
    cluster
        .run("consume t --from-position at --export-position other")
        .exits(2, &["--from-position"]);

    let printed = cluster.consume("t --export-position /dev/stdout");
    assert!(printed.starts_with("a\nstamplog-position-1 ") && printed.ends_with("[0=1,1=0]\n"));
    let flags = "t -g g --from end --until-end --export-position /dev/stderr";
    cluster.run(&format!("consume {flags}")).succeeds();
    cluster.run(&format!("consume {flags}")).exits(0, &["note: going on", "[0=1,1=0]"]);

    std::os::unix::fs::symlink("at", cluster.folder().join("link")).unwrap();
    cluster.consume("t --export-position link");
    cluster.produce("t -p 1", "b\n");
    assert_eq!(cluster.consume("t -p 1 --from-position at --export-position link"), "b\n");
    assert!(read("at").ends_with("[0=1,1=1]\n"), "{}", read("at"));
}

#[test]
fn a_member_behind_a_full_pipe_hands_over_what_it_has_not_written() {
    const RECORDS: usize = 2000;
    let cluster = Fixture::healthy(1);
    cluster.create("t --partitions 2");
    cluster.produce("t -p 0", lines(0..RECORDS / 2, 200));
    cluster.produce("t -p 1", lines(RECORDS / 2..RECORDS, 200));
    for who in ["t -g explicit", "t -g auto --auto-commit"] {
        let (mut slow, first, rest) = stalled(&cluster, &format!("{who} --until-end"));
        let taken = cluster.consume(who);
        let mut all: Vec<_> = rest.map(Result::unwrap).chain([first]).collect();
        assert_eq!(slow.wait().succeeds().stderr, "", "{who}");
        assert!(!taken.is_empty() && all.len() >= RECORDS / 2, "each reads a partition");
        all.extend(taken.lines().map(String::from));
        all.sort();
        assert!(all.iter().eq(lines(0..RECORDS, 200).lines()), "{who}: {} lines", all.len());
    }
}

#[test]
fn a_long_line_of_a_revoked_partition_is_finished_and_committed() {
    const WIDTH: usize = 50_000;
    let cluster = Fixture::healthy(1);
    cluster.create("t --partitions 2");
    cluster.produce("t -p 1", lines(0..20, WIDTH));
    let (mut slow, first, rest) = stalled(&cluster, "t -g g --until-end");
    let mut second = cluster.spawn("consume t -g g --until-end");
    wait_until("the second member to join", || {
        !second.is_running() || cluster.json("group describe g")["member_count"] == 2
    });
    let mut all: Vec<_> = [first].into_iter().chain(rest.map(Result::unwrap)).collect();
    slow.wait().succeeds();
    all.extend(second.wait().succeeds().text().lines().map(String::from));
    assert!(all.iter().eq(lines(0..20, WIDTH).lines()), "{} lines", all.len());
}

#[test]
fn auto_commit_hands_back_what_was_not_written() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.produce("t", lines(0..2000, 200));
    for (flag, name) in [("-g", "g"), ("--consumer", "c")] {
        let flags = format!("t {flag} {name} --auto-commit");
        let (mut process, _, rest) =
            stalled(&cluster, &format!("{flags} --export-position {name}"));
        // The first save after a record comes 250 ms on, when the pipe has long been full.
        wait_for("a later export", || {
            fs::read_to_string(cluster.folder().join(name))
                .ok()
                .filter(|it| it.contains("[0=") && !it.contains("[0=0]"))
        });
        process.signal(Signal::TERM);
        process.wait().succeeds();
        let written = [Some(1 + rest.count())];
        assert_eq!(described(&cluster, name, "committed"), written, "{flags}");

        let full = File::options().write(true).open("/dev/full").unwrap();
        let mut process =
            Process::spawn_into(&mut cluster.command(&format!("consume {flags}")), full);
        process.wait().exits(1, &["cannot write"]);
        assert_eq!(described(&cluster, name, "committed"), written, "{flags}");
    }
}

#[test]
fn removed_records_are_counted_as_missed_and_skipped_only_on_request() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.produce("t", lines(0..10, 1));
    for who in ["--export-position at", "-g start", "-g end"] {
        cluster.run(&format!("consume t {who} -n 2")).succeeds();
    }
    cluster.run("topic truncate t --before 7").succeeds();
    let counts =
        |name| ["start_offset", "lag", "missed"].map(|it| described(&cluster, name, it)[0]);
    assert_eq!(counts("start"), [7, 3, 5].map(Some));
    let report = cluster.run("group describe start").succeeds();
    for word in ["missed 5 records", "START", "MISSED"] {
        assert!(report.text().contains(word), "{}", report.text());
    }

    for (reset, skipped, printed) in [("start", "2 to 6", "7\n8\n9\n"), ("end", "2 to 9", "")] {
        for who in ["--from-position at".to_owned(), format!("-g {reset}")] {
            let run = |reset| cluster.run(&format!("consume t {who} --until-end --reset {reset}"));
            assert_eq!(run("fail").exits(1, &["starts at 7", "--reset"]).text(), "", "{who}");
            assert_eq!(run(reset).exits(0, &[skipped]).text(), printed, "{who}");
        }
        assert_eq!(counts(reset), [7, 0, 0].map(Some));
    }
}

#[test]
fn lists_and_messages_name_what_they_mean() {
    let cluster = Fixture::healthy(1);
    let refused = cluster.run("stream delete dev").exits(1, &["no stream dev"]);
    assert!(!refused.stderr.contains("create"), "{}", refused.stderr);
    cluster.run("stream create dev").succeeds();
    cluster.create("dev/t --partitions 2");
    cluster.run("topic alter dev/t --tombstone-time 2h").exits(0, &["2h", "--compact"]);
    cluster.run("consume dev/t -g g --from 15").exits(1, &["each of the 2", "group seek"]);
    let seek = "group seek c --lone --topic dev/t --to end";
    cluster.run(seek).exits(0, &["created the lone consumer dev/c"]);
    assert_eq!(cluster.json(seek)["created"], false);

    assert_eq!(array(&cluster.json("group list")).len(), 0);
    assert_eq!(array(&cluster.json("group list dev")).len(), 2);
    let listed = cluster.run("group list --all").succeeds();
    let row: Vec<_> = listed.text().lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row, ["dev/c", "consumer", "-", "-", "dev/t"]);

    cluster.produce("dev/t", "a\n");
    let mut reader = cluster.spawn("consume dev/t");
    wait_until("a record", || reader.lines_printed() == 1);
    cluster.run("topic delete dev/t").succeeds();
    reader.wait().exits(1, &["dev/t has been deleted"]);
}
