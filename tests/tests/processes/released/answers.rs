//! The shapes of what running nodes answer: JSON, metrics, routes and Kafka's versions.

use serde_json::Value;
use stamplog_proto::kafka::ApiVersionsRequest;
use stamplog_tests::{Process, Signal, wait_for, wait_until};

use super::shape::Shape;
use super::{http, open, specimen};
use crate::support::{Fixture, array};

/// In an order in which each succeeds. The specimen gives few fields cause to be `null`.
const COMMANDS: &[&str] = &[
    "cluster status",
    "stream create new",
    "stream list",
    "stream describe shop",
    "stream delete new",
    "topic create new --scale-by bytes --scale-target 1MiB --tiered --retention-time 2d \
     --retention-size 1GiB --max-batch-size 1MiB",
    "topic alter new --retention-time 1d",
    "topic list --all",
    "topic describe new",
    "topic describe lossy",
    "topic describe archive",
    "topic split new 0",
    "topic merge new 1 2",
    "topic truncate trimmed --before 130",
    "topic restore copy --from archive",
    "topic delete new",
    "consume t --until-end",
    "group list --all",
    "group describe billing",
    "group describe kafka-app",
    "group seek billing --to start",
    "group checkpoint billing night",
    "group checkpoints billing",
    "group restore billing noon",
    "group delete-checkpoint billing night",
    "group delete auditor",
    "user create new --write-rate 1MiB --read-rate 2MiB",
    "user password new",
    "user alter new --read-rate 1MiB",
    "user grant new read --topic t",
    "user revoke new read --topic t",
    "user describe clerk",
    "user list",
    "token create new --user new --expires 1d",
    "token list --user new",
    "token revoke new --user new",
    "user delete new",
    "cluster rebalance",
    "bench --duration 100ms --batch 1 --consumers 1",
    "certs certs localhost",
];

#[test]
fn json_output_metrics_and_routes_keep_their_names_and_types() {
    let mut cluster = open::unpack(&super::folder().join("0.1.tar.gz"));
    let mut shape = Shape::default();
    for flags in ["", "--entries", "--records"] {
        add_output(&mut shape, &cluster, &format!("inspect node-0 {flags}"), 0);
    }
    specimen::start_with(&mut cluster, "");
    http::add_routes(&mut shape, &cluster);
    http::add_metrics(&mut shape, &cluster);
    for api in cluster.kafka(0).call(&ApiVersionsRequest::default()).apis {
        for version in api.min_version..=api.max_version {
            shape.add(format!("kafka request {:02} version {version:02}", api.key), "served");
        }
    }
    COMMANDS.iter().for_each(|command| add_output(&mut shape, &cluster, command, 0));
    add_defaults(&mut shape, &cluster);
    add_what_is_under_way(&mut shape, &cluster);
    add_trouble(&mut shape, &mut cluster);
    add_dev(&mut shape, &mut cluster);
    drop(cluster);
    add_moves(&mut shape);
    shape.assert_recorded_in("answers.txt");
}

#[track_caller]
fn add_output(shape: &mut Shape, cluster: &Fixture, command: &str, status: i32) {
    let words: Vec<_> = command.split(' ').collect();
    let name = match words[..] {
        ["inspect", _, flag] => format!("inspect {flag}"),
        ["consume" | "bench" | "certs", ..] => words[0].to_owned(),
        _ => words[..2].join(" "),
    };
    let printed = cluster.run(&format!("{command} --json")).exits(status, &[]).stdout;
    for value in serde_json::Deserializer::from_slice(&printed).into_iter() {
        shape.add_json(&format!("{} $", name.trim_end()), &value.expect(command));
    }
}

/// A new topic's settings, as the cluster chooses them.
fn add_defaults(shape: &mut Shape, cluster: &Fixture) {
    let mut plain = cluster.json("topic create plain");
    let mut special =
        cluster.json("topic create special --tiered --scale-by bytes --scale-target 1MiB");
    for name in ["scaling", "tiering"] {
        for (key, value) in special[name].take().as_object().unwrap() {
            plain[format!("{name}.{key}")] = value.clone();
        }
    }
    for (key, value) in plain.as_object().unwrap() {
        if !["id", "name", "stream"].contains(&key.as_str()) {
            shape.add(format!("topic default {key}"), format!("is {value}"));
        }
    }
}

fn add_moves(shape: &mut Shape) {
    let mut cluster = Fixture::idle(1);
    cluster.start_all("--move-rate 1KiB");
    cluster.create("t");
    (0..20).for_each(|_| cluster.produce("t", specimen::padding()));
    cluster.join(1, 0, "");
    add_output(shape, &cluster, "cluster decommission 0 --no-wait", 0);
    let moves = wait_for("a copy under way", || {
        let moves = cluster.json("cluster moves");
        let is_copying = |it: &Value| ["from", "to", "lag"].iter().all(|key| it[key].is_number());
        array(&moves["moves"]).iter().any(is_copying).then_some(moves)
    });
    shape.add_json("cluster moves $", &moves);
}

fn add_what_is_under_way(shape: &mut Shape, cluster: &Fixture) {
    let _member = cluster.spawn("consume t -g live");
    wait_until("a member with partitions", || {
        let outcome = cluster.run("group describe live --json");
        outcome.status.success() && outcome.json()["partitions"][0]["member"].is_string()
    });
    add_output(shape, cluster, "group describe live", 0);
    let _writer = cluster.open_transaction("t --transactional-id writer", "open\n");
    add_output(shape, cluster, "transaction list", 0);
    add_output(shape, cluster, "transaction abort writer", 0);
    // An old specimen has forgotten its own.
    cluster.produce("t --transaction", "committed\n");
    let ended = wait_for("both ends", || {
        let all = cluster.json("transaction list");
        let has = |state| array(&all).iter().any(|it| it["state"] == state);
        (has("aborted") && has("committed")).then_some(all)
    });
    shape.add_json("transaction list $", &ended);
    let metered = wait_for("rates", || {
        let topic = cluster.json("topic describe elastic");
        array(&topic["partitions"]).iter().any(|it| it["rates"].is_object()).then_some(topic)
    });
    shape.add_json("topic describe $", &metered);
}

fn add_trouble(shape: &mut Shape, cluster: &mut Fixture) {
    cluster.create("lone --replicas 1");
    let holder = cluster.primary("lone");
    cluster.kill((holder + 1) % 3);
    cluster.run("topic alter lone --replicas 3").succeeds();
    let stuck = wait_for("an obstacle", || {
        let moves = cluster.json("cluster moves");
        array(&moves["moves"]).iter().any(|it| it["obstacle"].is_string()).then_some(moves)
    });
    shape.add_json("cluster moves $", &stuck);
    add_output(shape, cluster, "cluster status", 1);
    add_output(shape, cluster, "topic describe stranded", 0);
    cluster.kill((holder + 2) % 3);
    wait_until("the quorum's loss", || {
        let plan = cluster.run("cluster recover --dry-run --json");
        plan.status.success() && !array(&plan.json()["logs"]).is_empty()
    });
    add_output(shape, cluster, "cluster recover --dry-run", 0);
}

fn add_dev(shape: &mut Shape, cluster: &mut Fixture) {
    cluster.end_all();
    let command = format!("dev --nodes 1 --json --port-offset {}", cluster.ports().dev_offset());
    let mut dev = Process::spawn(&mut cluster.command(&command));
    wait_until("its report", || dev.lines_printed() > 0);
    dev.signal(Signal::TERM);
    shape.add_json("dev $", &dev.finish().succeeds().json());
}
