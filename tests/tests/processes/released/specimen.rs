//! Writes a small cluster that uses every feature, with what it answered before it stopped.

mod early;
mod late;

use std::fs;
use std::path::Path;
use std::process::Command;

pub(super) use late::write_once;
use serde_json::{Map, Value, json};
use stamplog_tests::{Process, wait_until};

use crate::support::{Fixture, files_containing};

/// No group expires, however late a specimen is opened.
pub(super) const FLAGS: &str = "--object-store objects --group-retention 99years";
pub(super) const PASSWORD: &str = "a-specimen-password";
pub(super) const TOPICS: [&str; 11] = [
    "t",
    "lossy",
    "shop/ledger",
    "prices",
    "trimmed",
    "archive",
    "revived",
    "elastic",
    "shared",
    "stranded",
    "moving",
];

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
    early::write(&mut cluster);
    // A planned stop syncs the `replicated` topics, so that a copy of the files has no new gap.
    let restart = |cluster: &mut Fixture, flags| {
        (0..3).for_each(|node| _ = cluster.terminate(node).succeeds());
        start_with(cluster, flags);
    };
    restart(&mut cluster, "");
    late::write(&mut cluster);
    restart(&mut cluster, "--move-rate 1KiB");

    let answer = |it: String| (it.clone(), without_passing(ask(&cluster, &it)));
    let mut answers: Map<_, _> = questions().map(answer).collect();
    late::begin_move(&cluster);
    answers.extend([answer("topic list --all".to_owned())]);
    // These change with the move.
    answers.remove("topic describe moving");
    for node in answers["cluster status"]["nodes"].as_array_mut().unwrap() {
        node.as_object_mut().unwrap().remove("replicas");
    }
    // These are in the redo logs when the nodes die.
    cluster.produce("pending", "behind\n");
    (0..3).for_each(|node| cluster.pause(node));
    (0..3).for_each(|node| cluster.kill(node));

    let kinds = ["IDNT", "JRNL", "REDO", "SEGM", "INDX", "HEAD", "BASE", "CKPT", "OBJT", "TOPC"];
    for kind in kinds {
        assert!(!files_containing(cluster.folder(), &format!("STMP{kind}")).is_empty(), "{kind}");
    }
    let mut find = Command::new("find");
    let listing = Process::run(find.current_dir(cluster.folder()), b"").succeeds();
    for name in ["/start-", "/compacted-", "/0-0/base.a"] {
        assert!(listing.text().contains(name), "{name}");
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
        "group describe shipping",
        "group checkpoints shipping",
        "group describe kafka-late",
        "user list",
        "token list --user clerk",
        "token list --user temp",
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

pub(super) fn start_with(cluster: &mut Fixture, flags: &str) {
    (0..3).for_each(|node| cluster.start_with(node, &format!("{FLAGS} {flags} --rack r{node}")));
    cluster.wait_healthy();
}

/// More than a log grows between two of the early checkpoints.
pub(super) fn padding() -> String {
    "pad".repeat(3000)
}

fn empty_until_removed(cluster: &Fixture, sealed: usize) {
    cluster.run(&format!("topic truncate elastic -p {sealed} --before end")).succeeds();
    wait_until("its removal", || {
        cluster.json("topic describe elastic")["partitions"][sealed]["range"]["phase"] == "removed"
    });
}

fn forget_page_cache(cluster: &Fixture) {
    // An old kernel gives nodes nothing to write there.
    (0..3).for_each(|node| _ = fs::remove_file(cluster.data_dir(node).join("page-cache")));
}
