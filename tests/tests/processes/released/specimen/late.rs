//! What a specimen has as entries of its logs, after their last snapshots.

use serde_json::{Value, json};
use stamplog_proto::kafka::Code;
use stamplog_tests::wait_until;

use super::{FLAGS, empty_until_removed, padding};
use crate::kafka_groups::member::Member;
use crate::kafka_transactions::Writer;
use crate::support::Fixture;

const COMMANDS: &[&str] = &[
    "stream create late",
    "topic create late/gone",
    "topic delete late/gone",
    "stream delete late",
    "topic alter trimmed --retention-size 2GiB",
    "topic merge elastic 4 5",
    "user create temp",
    "user password temp --no-password",
    "user alter temp --read-rate 1MiB",
    "user grant temp read,write --topic t",
    "user revoke temp write --topic t",
    "token create old --user temp",
    "token revoke old --user temp",
    "token create new --user temp",
    "user create gone",
    "user delete gone",
    "consume t -g shipping -n 10",
    "group checkpoint shipping first",
    "group seek shipping --to end",
    "group checkpoint shipping second",
    "group restore shipping first",
    "group delete-checkpoint shipping second",
    "consume t --consumer passer -p 0 -n 1",
    "group delete passer",
];

pub(super) fn write(cluster: &mut Fixture) {
    lose_a_quorum(cluster);
    COMMANDS.iter().for_each(|command| _ = cluster.run(command).succeeds());
    empty_until_removed(cluster, 1);
    let mut member = Member::new(cluster, "kafka-late");
    member.settle_among(1);
    assert_eq!(member.commit(0, 6), Code::NONE);

    cluster.produce("shop/ledger --transaction --transactional-id cashier", "late\n");
    let flags = "--transactional-id idler --transaction-timeout 15m";
    cluster.open_transaction(&format!("pending {flags}"), "open too\n").kill();
    Writer::new(cluster, "late-stager", 900_000).stage(4);
    write_once(cluster);
    cluster.create("moving --replicas 1");
    (0..20).for_each(|_| cluster.produce("moving", padding()));
}

/// A node joins, is lost for good with one of a partition's two replicas, and is given up.
fn lose_a_quorum(cluster: &mut Fixture) {
    cluster.join(4, 0, &format!("{FLAGS} --rack r4"));
    cluster.wait_healthy();
    cluster.create("stranded --partitions 4 --replicas 2 --durability persisted");
    (0..4).for_each(|partition| cluster.produce(&format!("stranded -p {partition}"), "kept\n"));
    cluster.kill(4);
    wait_until("a plan", || {
        let plan = cluster.run("cluster recover --dry-run --json");
        plan.status.success() && plan.json()["lost_nodes"] == json!([4])
    });
    cluster.run("cluster recover --yes --uncommitted keep").succeeds();
    cluster.run("cluster decommission 4").succeeds();
    cluster.wait_healthy();
}

/// A producer's first write, or its retry. Gives the answer.
pub(in crate::released) fn write_once(cluster: &Fixture) -> Value {
    let producer = json!({"id": 7, "sequence": 0});
    let body = json!({"records": [{"value": "once"}], "partition": 0, "producer": producer});
    cluster.http(0).send("POST /api/topics/default/trimmed/records", body).json()
}

/// Leaves a move under way, if the nodes send slowly.
pub(super) fn begin_move(cluster: &Fixture) {
    cluster.run("topic alter moving --replicas 3").succeeds();
    wait_until("a move", || cluster.json("cluster moves")["moves"][0]["to"].is_number());
}
