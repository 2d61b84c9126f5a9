//! What a specimen has in its snapshots, bases and checkpoints.

use std::fs;

use serde_json::json;
use stamplog_client::Client;
use stamplog_proto::kafka::Code;
use stamplog_tests::wait_until;

use super::{FLAGS, PASSWORD, empty_until_removed, forget_page_cache, padding, start_with};
use crate::kafka_groups::member::Member;
use crate::kafka_transactions::Writer;
use crate::security::grpc::block_on;
use crate::support::{Fixture, array, files_containing, text};
use crate::synchronizer::Settings;

const OFTEN: &str = "--snapshot-size 2KiB --checkpoint-size 8KiB";

pub(super) fn write(cluster: &mut Fixture) {
    cluster.start_all(&format!("{FLAGS} {OFTEN}"));
    grow(cluster);
    lose_records(cluster);
    write_topics(cluster);
    write_shared_value(cluster);
    write_users(cluster);
    write_groups(cluster);
    write_transactions(cluster);
    take_snapshots(cluster);
}

fn grow(cluster: &mut Fixture) {
    cluster.create("t --partitions 2 --segment-size 32KiB");
    for node in 1..4 {
        cluster.join(node, 0, &format!("{FLAGS} {OFTEN} --rack r{node}"));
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
    start_with(cluster, OFTEN);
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
    // Large enough for the compacted records to have an index.
    let bulky = padding().repeat(2);
    cluster.produce("prices -K : -Z", format!("oat:{bulky}\ntea:1\nrye:2\ntea:3\nfig:4\nrye:\n"));
    wait_until("a compaction", || cluster.consume("prices") == format!("{bulky}\n3\n4\n\n"));

    cluster.create("archive --tiered --local-retention 8KiB --upload-delay 100ms");
    (0..4).for_each(|it| cluster.produce("archive", text(it * 100..it * 100 + 100)));
    wait_until("the upload", || {
        let tier = cluster.json("topic describe archive")["partitions"][0]["tier"].take();
        tier["uploaded_offset"] == 400 && tier["local_offset"].as_u64() > Some(0)
    });
    cluster.run("topic restore revived --from archive").succeeds();
    cluster.run("topic truncate revived --before 150").succeeds();

    cluster.create("elastic --scale-by manual --scale-window 1s");
    for command in ["topic split elastic 0", "topic merge elastic 1 2", "topic split elastic 3"] {
        cluster.produce("elastic -K :", "a:1\nb:2\nc:3\nd:4\ne:5\nf:6\n");
        cluster.run(command).succeeds();
    }
    empty_until_removed(cluster, 0);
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

fn write_shared_value(cluster: &Fixture) {
    block_on(async {
        let client = Client::connect(&cluster.url()).await.unwrap();
        let mut shared = client.synchronizer::<Settings>("shared").await.unwrap();
        for number in 0..50 {
            let update = ("last".to_owned(), format!("{number}{}", padding()));
            assert!(shared.update(|_| Some(update.clone())).await.unwrap());
        }
    });
    wait_until("its snapshot", || cluster.partitions("shared", "start_offset")[0] > 0);
}

/// One is committed and one aborted. Two stay open: one with a record, one with a staged position.
fn write_transactions(cluster: &Fixture) {
    cluster.create("shop/ledger --durability persisted --timestamps append --max-batch-size 1MiB");
    cluster.produce("shop/ledger --transaction --transactional-id teller", "committed\n");
    let _aborted = cluster.open_transaction("shop/ledger --transactional-id teller", "aborted\n");
    cluster.run("transaction abort teller").succeeds();
    cluster.produce("shop/ledger", "plain\n");
    wait_until("the abort", || cluster.consume("shop/ledger") == "committed\nplain\n");

    cluster.create("pending --durability persisted");
    cluster.produce("pending", "before\n");
    let flags = "--transactional-id sleeper --transaction-timeout 15m";
    cluster.open_transaction(&format!("pending {flags}"), "open\n").kill();
    // Or the group would go when the transaction is aborted.
    cluster.run("group seek g --topic t --to start").succeeds();
    Writer::new(cluster, "stager", 900_000).stage(3);
}

/// Makes the logs grow until the state so far is kept apart from them.
fn take_snapshots(cluster: &Fixture) {
    for topic in ["lossy", "shop/ledger", "pending"] {
        cluster.produce(topic, padding());
        let id = cluster.json(&format!("topic describe {topic}"))["id"].take();
        let checkpoint = |node| cluster.data_dir(node).join(format!("groups/{id}-0/checkpoint"));
        wait_until("checkpoints", || (0..3).all(|node| checkpoint(node).exists()));
    }
    let is_in_base = |name| {
        let files = files_containing(&cluster.data_dir(0).join("groups"), name);
        files.iter().any(|path| path.ends_with("base.a"))
    };
    let mut fillers = (0..).map(|number| format!("{number:0>240}"));
    for name in ["pending", "billing", "auditor", "kafka-app", "teller", "sleeper", "stager"] {
        wait_until(name, || {
            let filler = fillers.next().unwrap();
            for command in
                ["stream create", "stream delete", "group seek --topic t --to end", "group delete"]
            {
                cluster.run(&format!("{command} {filler}")).succeeds();
            }
            is_in_base(name)
        });
    }
}
