//! Writes a small cluster that uses every feature, with what it answered before it stopped.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use stamplog_proto::kafka::Code;
use stamplog_tests::{Process, wait_until};

use crate::kafka_groups::member::Member;
use crate::support::{Fixture, array, files_containing, text};

/// No group expires, however late a specimen is opened.
pub(super) const FLAGS: &str = "--object-store objects --group-retention 99years \
                                --snapshot-size 2KiB --checkpoint-size 8KiB";
pub(super) const PASSWORD: &str = "a-specimen-password";
pub(super) const TOPICS: [&str; 7] =
    ["t", "lossy", "shop/ledger", "prices", "trimmed", "archive", "elastic"];

/// Fields that tell of the running processes, and not of what is stored.
const PASSING: [&str; 9] = [
    "primary",
    "primaries",
    "view",
    "controller",
    "address",
    "release",
    "rates",
    "bytes",
    "local_offset",
];

/// The archive has the folders of nodes 0 to 2, `objects`, `answers.json`, `token` and `position`.
pub(super) fn write(archive: &Path) {
    let mut cluster = Fixture::idle(1);
    cluster.start_all(FLAGS);
    grow(&mut cluster);
    lose_records(&mut cluster);
    write_topics(&cluster);
    write_users(&cluster);
    write_groups(&cluster);

    // A planned stop syncs the `replicated` topics, so that a copy of the files has no new gap.
    (0..3).for_each(|node| _ = cluster.terminate(node).succeeds());
    start(&mut cluster);
    let _open = write_transactions(&cluster);
    let answers: serde_json::Map<_, _> =
        questions().map(|it| (it.clone(), without_passing(ask(&cluster, &it)))).collect();
    // These are in the redo logs when the nodes die.
    cluster.produce("pending", "behind\n");
    (0..3).for_each(|node| cluster.pause(node));
    (0..3).for_each(|node| cluster.kill(node));

    let kinds = ["IDNT", "JRNL", "REDO", "SEGM", "INDX", "HEAD", "BASE", "CKPT", "OBJT", "TOPC"];
    for kind in kinds {
        assert!(!files_containing(cluster.folder(), &format!("STMP{kind}")).is_empty(), "{kind}");
    }
    fs::write(cluster.folder().join("answers.json"), format!("{:#}", json!(answers))).unwrap();
    // As on any other machine, where they do not match.
    forget_page_cache(&cluster);
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "-czf"]).arg(archive);
    tar.args("node-0 node-1 node-2 objects answers.json token position".split(' '));
    Process::run(tar.current_dir(cluster.folder()), b"").succeeds();
}

fn questions() -> impl Iterator<Item = String> {
    let of_topic = |it| [format!("topic describe {it}"), format!("consume {it} --until-end")];
    let others = [
        "cluster status",
        "stream list",
        "topic list --all",
        "consume shop/ledger --until-end --read-uncommitted",
        "consume t --until-end --from @1700000000500",
        "consume t --until-end --from-position position",
        "group list --all",
        "group describe billing",
        "group describe kafka-app",
        "group describe auditor --lone",
        "group checkpoints billing",
        "user list",
        "token list --user clerk",
    ];
    TOPICS.into_iter().flat_map(of_topic).chain(others.map(String::from))
}

/// The lines that a command prints. Records are put in order, since partitions are read at once.
#[track_caller]
pub(super) fn ask(cluster: &Fixture, question: &str) -> Value {
    let outcome = cluster.run(&format!("{question} --json")).succeeds();
    if !question.starts_with("consume") {
        return outcome.json();
    }
    let mut records = outcome.json_lines();
    records.sort_by_key(|it| (it["partition"].as_u64(), it["offset"].as_u64()));
    records.into()
}

fn without_passing(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_passing).collect(),
        Value::Object(fields) => {
            let lasting = fields.into_iter().filter(|(key, _)| !PASSING.contains(&key.as_str()));
            lasting.map(|(key, it)| (key, without_passing(it))).collect()
        }
        scalar => scalar,
    }
}

pub(super) fn start(cluster: &mut Fixture) {
    (0..3).for_each(|node| cluster.start_with(node, &format!("{FLAGS} --rack r{node}")));
    cluster.wait_healthy();
}

fn forget_page_cache(cluster: &Fixture) {
    // An old kernel gives nodes nothing to write there.
    (0..3).for_each(|node| _ = fs::remove_file(cluster.data_dir(node).join("page-cache")));
}

fn grow(cluster: &mut Fixture) {
    cluster.create("t --partitions 2 --segment-size 32KiB");
    for node in 1..4 {
        cluster.join(node, 0, &format!("{FLAGS} --rack r{node}"));
    }
    for command in ["topic alter t --replicas 3", "cluster rebalance", "cluster decommission 3"] {
        cluster.run(command).succeeds();
    }
    cluster.reap(3).succeeds();
}

fn lose_records(cluster: &mut Fixture) {
    cluster.create("lossy");
    cluster.produce("lossy", "before the gap\n");
    (0..3).for_each(|node| cluster.pause(node));
    (0..3).for_each(|node| cluster.kill(node));
    forget_page_cache(cluster);
    start(cluster);
    cluster.produce("lossy", "after the gap\n");
    assert!(!array(&cluster.json("cluster status")["losses"]).is_empty());
}

fn write_topics(cluster: &Fixture) {
    for (number, codec) in ["none", "gzip", "snappy", "lz4", "zstd", "none"].iter().enumerate() {
        let record = |(line, value): (usize, &str)| {
            let timestamp = 1_700_000_000_000 + number * 200 + line;
            format!(
                "{}\n",
                json!({"key": format!("k{line}"), "value": value, "timestamp": timestamp})
            )
        };
        let lines: String = text(0..200).lines().enumerate().map(record).collect();
        cluster.produce(&format!("t --json -z {codec}"), lines);
    }
    let headers = json!([{"name": "h", "value": "1"}, {"name": "h", "value": null}]);
    let odd = json!({"key": {"base64": "/wA="}, "value": null, "headers": headers});
    cluster.produce("t --json -p 0", odd.to_string());
    cluster.run("topic alter t --partitions 3").succeeds();

    cluster.create("gone");
    cluster.run("topic delete gone").succeeds();
    cluster.create("trimmed --segment-size 4KiB --retention-size 1GiB --retention-time 99years");
    (0..4).for_each(|it| cluster.produce("trimmed", text(it * 50..it * 50 + 50)));
    cluster.run("topic truncate trimmed --before 120").succeeds();

    cluster.create("prices --compact --compaction-delay 100ms --tombstone-time 99years");
    cluster.produce("prices -K : -Z", "tea:1\nrye:2\ntea:3\nfig:4\nrye:\n");
    wait_until("a compaction", || cluster.consume("prices") == "3\n4\n\n");

    cluster.create("archive --tiered --local-retention 8KiB --upload-delay 100ms");
    (0..4).for_each(|it| cluster.produce("archive", text(it * 100..it * 100 + 100)));
    wait_until("the upload", || {
        let tier = cluster.json("topic describe archive")["partitions"][0]["tier"].take();
        tier["uploaded_offset"] == 400 && tier["local_offset"].as_u64() > Some(0)
    });

    cluster.create("elastic --scale-by manual");
    for command in ["topic split elastic 0", "topic merge elastic 1 2", "topic split elastic 3"] {
        cluster.produce("elastic -K :", "a:1\nb:2\nc:3\nd:4\ne:5\nf:6\n");
        cluster.run(command).succeeds();
    }
}

fn write_users(cluster: &Fixture) {
    cluster.run("stream create shop").succeeds();
    let limits = "--home shop --write-rate 10MiB --read-rate 20MiB";
    cluster.feed(&format!("user create clerk --password-file - {limits}"), PASSWORD).succeeds();
    for command in [
        "user create root --admin --no-password",
        "user grant clerk read,write --topic shop/led* --group shop/g --transaction shop/x",
        "token create revoked --user clerk",
        "token revoke revoked --user clerk",
    ] {
        cluster.run(command).succeeds();
    }
    let token = cluster.run("token create kept --user clerk --expires 99years").succeeds().stdout;
    fs::write(cluster.folder().join("token"), token).unwrap();
}

fn write_groups(cluster: &Fixture) {
    cluster.run("consume t -g billing -n 100").succeeds();
    cluster.run("group checkpoint billing noon").succeeds();
    cluster.run("consume t -g billing -n 100").succeeds();
    cluster.run("consume t --consumer auditor -p 1 -n 7").succeeds();
    cluster.run("consume t -n 1000 --export-position position").succeeds();
    let mut member = Member::new(cluster, "kafka-app");
    member.settle_among(1);
    assert_eq!(member.commit(0, 5), Code::NONE);
}

/// One is committed, one aborted, and the returned process keeps one open.
fn write_transactions(cluster: &Fixture) -> Process {
    cluster.create("shop/ledger --durability persisted --timestamps append --max-batch-size 1MiB");
    cluster.produce("shop/ledger --transaction --transactional-id teller", "committed\n");
    let _aborted = cluster.open_transaction("shop/ledger --transactional-id teller", "aborted\n");
    cluster.run("transaction abort teller").succeeds();
    cluster.produce("shop/ledger", "plain\n");
    wait_until("the abort", || cluster.consume("shop/ledger") == "committed\nplain\n");

    cluster.create("pending --durability persisted");
    cluster.produce("pending", "before\n");
    cluster.open_transaction("pending --transactional-id idler --transaction-timeout 15m", "open\n")
}
