//! Kafka's transactions, request by request, on one node.

use stamplog_proto::batch::{BatchBuilder, BatchHeader, Marker, Part, ProducerStamp};
use stamplog_proto::kafka::*;
use stamplog_tests::{Kafka, wait_for, wait_until};

use crate::kafka_support::{batches, fetch, outcome, read, record, write};
use crate::support::Fixture;

const MINUTE_MS: i32 = 60_000;

/// A producer that writes to partition 0 of `t`.
pub(crate) struct Writer {
    kafka: Kafka,
    /// To the coordinator of the group `g`.
    group: Kafka,
    name: String,
    stamp: ProducerStamp,
}

/// Tries again as a client would.
fn patiently(mut call: impl FnMut() -> Code) -> Code {
    let passing =
        [Code::CONCURRENT_TRANSACTIONS, Code::COORDINATOR_NOT_AVAILABLE, Code::NOT_COORDINATOR];
    wait_for("a final answer", || Some(call()).filter(|code| !passing.contains(code)))
}

fn partition_zero(topic: &str) -> Vec<OffsetTopic> {
    vec![OffsetTopic { name: topic.into(), partitions: vec![0] }]
}

impl Writer {
    pub(crate) fn new(cluster: &Fixture, name: &str, transaction_timeout_ms: i32) -> Writer {
        let stamp = ProducerStamp { id: -1, epoch: -1, sequence: 0 };
        // The first of these makes the coordinators.
        let coordinator = |key: &str, key_type| {
            let find = FindCoordinatorRequest { key: key.into(), key_type, keys: vec![] };
            let found = wait_for("a coordinator", || {
                Some(cluster.kafka(0).call_as(3, &find)).filter(|it| it.error_code == Code::NONE)
            });
            cluster.kafka(found.node_id as usize)
        };
        let (kafka, group) = (coordinator(name, 1), coordinator("g", 0));
        let mut writer = Writer { kafka, group, name: name.into(), stamp };
        assert_eq!(writer.init(transaction_timeout_ms), Code::NONE);
        writer
    }

    fn init(&mut self, transaction_timeout_ms: i32) -> Code {
        let request = InitProducerIdRequest {
            transactional_id: Some(self.name.clone()),
            transaction_timeout_ms,
            producer_id: self.stamp.id,
            producer_epoch: self.stamp.epoch,
        };
        patiently(|| {
            let answer = self.kafka.call(&request);
            if answer.error_code == Code::NONE {
                let (id, epoch) = (answer.producer_id, answer.producer_epoch);
                self.stamp = ProducerStamp { id, epoch, sequence: 0 };
            }
            answer.error_code
        })
    }

    fn add(&mut self, topic: &str) -> Code {
        let request = AddPartitionsToTxnRequest {
            transactional_id: self.name.clone(),
            producer_id: self.stamp.id,
            producer_epoch: self.stamp.epoch,
            topics: partition_zero(topic),
        };
        patiently(|| self.kafka.call(&request).topics[0].partitions[0].error_code)
    }

    fn send(&mut self, value: &str) -> Code {
        let mut builder = BatchBuilder::new();
        builder.push(&record(value, 1));
        let mut request = write("t", builder.finish_as(Part::Records, Some(self.stamp)));
        request.transactional_id = Some(self.name.clone());
        let (code, _) = outcome(&self.kafka.call(&request));
        self.stamp.sequence += i32::from(code == Code::NONE);
        code
    }

    #[track_caller]
    fn add_and_send(&mut self, value: &str) {
        assert_eq!((self.add("t"), self.send(value)), (Code::NONE, Code::NONE));
    }

    #[track_caller]
    pub(crate) fn stage(&mut self, offset: i64) {
        let (transactional_id, group_id) = (self.name.clone(), "g".to_owned());
        let ProducerStamp { id: producer_id, epoch: producer_epoch, .. } = self.stamp;
        let partitions = vec![TxnCommitPartition { offset, ..Default::default() }];
        let commit = TxnOffsetCommitRequest {
            transactional_id: transactional_id.clone(),
            group_id: group_id.clone(),
            producer_id,
            producer_epoch,
            topics: vec![TxnCommitTopic { name: "t".into(), partitions }],
            ..Default::default()
        };
        let add =
            AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id };
        assert_eq!(patiently(|| self.kafka.call(&add).error_code), Code::NONE);
        let staged = patiently(|| self.group.call(&commit).topics[0].partitions[0].error_code);
        assert_eq!(staged, Code::NONE);
    }

    fn end(&mut self, committed: bool) -> Code {
        let request = EndTxnRequest {
            transactional_id: self.name.clone(),
            producer_id: self.stamp.id,
            producer_epoch: self.stamp.epoch,
            committed,
        };
        patiently(|| self.kafka.call(&request).error_code)
    }

    fn state(&mut self) -> String {
        let request = DescribeTransactionsRequest { transactional_ids: vec![self.name.clone()] };
        self.kafka.call(&request).transactions.remove(0).state
    }
}

fn one_node() -> Fixture {
    let cluster = Fixture::healthy(1);
    cluster.create_led("t");
    cluster
}

fn read_committed(kafka: &mut Kafka, from: i64) -> FetchedPartition {
    fetch(kafka, &FetchRequest { isolation_level: 1, ..read("t", from) })
}

fn aborted(fetched: &FetchedPartition) -> Vec<(i64, i64)> {
    let all = fetched.aborted_transactions.iter().flatten();
    all.map(|it| (it.producer_id, it.first_offset)).collect()
}

fn end_offset(kafka: &mut Kafka, isolation_level: i8) -> i64 {
    let partitions = vec![ListOffsetsPartition { timestamp: -1, ..Default::default() }];
    let topics = vec![ListOffsetsTopic { name: "t".into(), partitions }];
    let request = ListOffsetsRequest { isolation_level, topics, ..Default::default() };
    kafka.call(&request).topics[0].partitions[0].offset
}

#[test]
fn a_fetch_has_the_last_stable_offset_and_the_aborted_transactions() {
    let mut cluster = one_node();
    let [mut a, mut b] = ["a", "b"].map(|name| Writer::new(&cluster, name, MINUTE_MS));
    a.add_and_send("a0");
    b.add_and_send("b1");
    a.add_and_send("a2");
    assert_eq!(a.end(false), Code::NONE);
    let (mut kafka, aborter) = (cluster.kafka(0), a.stamp.id);
    let held = read_committed(&mut kafka, 0);
    assert_eq!((held.last_stable_offset, held.high_watermark, batches(&held).len()), (1, 4, 1));
    assert_eq!(aborted(&held), [(aborter, 0)]);
    assert_eq!([0, 1].map(|level| end_offset(&mut kafka, level)), [4, 1]);
    assert_eq!(batches(&fetch(&mut kafka, &read("t", 0))).len(), 4);
    let producers = kafka.call(&DescribeProducersRequest { topics: partition_zero("t") });
    let mut open = producers.topics[0].partitions[0].producers.iter();
    assert!(open.any(|it| (it.producer_id, it.transaction_start_offset) == (b.stamp.id, 1)));

    a.add_and_send("a4");
    assert_eq!([a.end(true), a.end(true), b.end(true)], [Code::NONE; 3]);
    assert_eq!(a.end(false), Code::INVALID_TXN_STATE);
    cluster.kill(0);
    cluster.start_all("");
    cluster.assert_holds("t", "b1\na4\n");

    let mut kafka = cluster.kafka(0);
    let all = read_committed(&mut kafka, 0);
    let kinds = batches(&all).into_iter().map(|(_, _, batch)| match Marker::decode(&batch) {
        Some(marker) => {
            if marker.commits {
                'C'
            } else {
                'A'
            }
        }
        None if BatchHeader::parse(&batch).unwrap().part == Part::Records => 'r',
        None => '?',
    });
    assert_eq!((&*kinds.collect::<String>(), all.last_stable_offset), ("rrrArCC", 7));
    assert_eq!(aborted(&read_committed(&mut kafka, 2)), [(aborter, 0)]);
    assert_eq!(aborted(&read_committed(&mut kafka, 4)), []);
}

#[test]
fn a_write_outside_a_transaction_or_by_a_fenced_producer_is_refused() {
    let cluster = one_node();
    let mut old = Writer::new(&cluster, "p", MINUTE_MS);
    assert_eq!(old.send("not added"), Code::INVALID_TXN_STATE);
    assert_eq!(old.add("missing"), Code::UNKNOWN_TOPIC_OR_PARTITION);
    old.add_and_send("first");
    assert_eq!(old.end(true), Code::NONE);
    assert_eq!(old.send("delayed"), Code::INVALID_TXN_STATE);

    old.add_and_send("overtaken");
    let mut new = Writer::new(&cluster, "p", MINUTE_MS);
    assert_eq!(old.send("zombie"), Code::INVALID_PRODUCER_EPOCH);
    assert_eq!([old.add("t"), old.end(true), old.init(MINUTE_MS)], [Code::PRODUCER_FENCED; 3]);
    new.add_and_send("second");
    assert_eq!(new.end(true), Code::NONE);
    cluster.assert_holds("t", "first\nsecond\n");
    for timeout_ms in [-1, 0, 15 * MINUTE_MS + 1] {
        assert_eq!(new.init(timeout_ms), Code::INVALID_TRANSACTION_TIMEOUT);
    }
}

#[test]
fn a_producer_whose_transaction_timed_out_goes_on_with_a_new_epoch() {
    let cluster = one_node();
    let mut slow = Writer::new(&cluster, "p", 2000);
    slow.add_and_send("slow");
    wait_until("its timeout", || slow.state() == "CompleteAbort");
    assert_eq!([slow.send("late"), slow.end(true)], [Code::INVALID_PRODUCER_EPOCH; 2]);
    assert_eq!(slow.init(MINUTE_MS), Code::NONE);
    slow.add_and_send("quick");
    assert_eq!(slow.end(true), Code::NONE);
    cluster.assert_holds("t", "quick\n");
}

#[test]
fn offsets_are_unstable_until_their_transaction_ends_and_stored_only_if_it_commits() {
    let cluster = one_node();
    cluster.produce("t", "x\n".repeat(9));
    let (mut writer, mut kafka) = (Writer::new(&cluster, "p", MINUTE_MS), cluster.kafka(0));
    let mut stored = |require_stable| {
        let groups =
            vec![OffsetFetchGroup { group_id: "g".into(), topics: Some(partition_zero("t")) }];
        let answer =
            kafka.call(&OffsetFetchRequest { groups, require_stable, ..Default::default() });
        let partition = &answer.groups[0].topics[0].partitions[0];
        (partition.error_code, partition.offset)
    };
    writer.stage(3);
    assert_eq!(
        [stored(false), stored(true)],
        [(Code::NONE, -1), (Code::UNSTABLE_OFFSET_COMMIT, -1)]
    );
    assert_eq!((writer.end(true), stored(true)), (Code::NONE, (Code::NONE, 3)));
    writer.stage(7);
    assert_eq!((writer.end(false), stored(true)), (Code::NONE, (Code::NONE, 3)));

    cluster.run("group checkpoint g three").succeeds();
    writer.stage(8);
    assert_eq!((writer.end(true), stored(true)), (Code::NONE, (Code::NONE, 8)));
    cluster.run("group restore g three").succeeds();
    assert_eq!(stored(true), (Code::NONE, 3));
}

#[test]
fn of_two_transactions_the_offset_that_was_sent_later_counts() {
    let cluster = one_node();
    cluster.produce("t", "x\n".repeat(9));
    let [mut earlier, mut later] = ["a", "b"].map(|name| Writer::new(&cluster, name, MINUTE_MS));
    earlier.stage(3);
    later.stage(7);
    assert_eq!([later.end(true), earlier.end(true)], [Code::NONE; 2]);
    assert_eq!(cluster.json("group describe g")["partitions"][0]["committed"], 7);
}

#[test]
fn every_replica_describes_an_open_transaction() {
    let cluster = Fixture::healthy(3);
    cluster.create("t");
    let _writer = cluster.open_transaction("t", "open\n");
    for node in cluster.nodes() {
        stamplog_tests::wait_until("its replica to show the transaction", || {
            let request = DescribeProducersRequest { topics: partition_zero("t") };
            let partition =
                cluster.kafka(node).call(&request).topics.remove(0).partitions.remove(0);
            partition.producers.iter().any(|it| it.transaction_start_offset == 0)
        });
    }
}
