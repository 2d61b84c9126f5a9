//! Scenarios of Kafka's clients.

use futures_util::future::join_all;
use tokio::time::sleep;

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::kafka::group::STATIC;
use crate::cluster::nodes::Death;
use crate::cluster::trouble::Trouble;
use crate::cluster::workload::kafka::member::Member;
use crate::cluster::workload::kafka::producer::Producer;
use crate::cluster::workload::kafka::reader::Reader;

const BORROWED: &str = "kafka-catalog-borrowed";

/// A producer and a reader of the one partition.
type Pair = (Producer, Reader);

impl Script<'_> {
    fn kafka_pair(&self) -> Pair {
        (Producer::new(&self.cluster.stage, 0), Reader::new(&self.cluster.stage, 85, 0))
    }

    /// Writes `count` batches, and reads to their end.
    fn exchange(&mut self, (mut producer, mut reader): Pair, count: usize) -> Outcome<Pair> {
        let work = self.cluster.spawn(async move |stage| {
            producer.write(stage, count).await;
            while reader.log.next_offset() < stage.history.borrow().acknowledged_end(0) {
                reader.poll(stage, 1 << 20).await;
            }
            (producer, reader)
        });
        let pair = self.cluster.finish(work, "Kafka's clients did not write and read")?;
        let position = pair.1.log.next_offset();
        self.say(&format!("Kafka's clients write {count} batches, and read to offset {position}"));
        Ok(pair)
    }
}

pub(super) fn gap(s: &mut Script<'_>) -> Outcome {
    let pair = s.exchange(s.kafka_pair(), 20)?;
    s.kill(s.primary());
    let pair = s.exchange(pair, 20)?;
    let signs =
        |s: &Script<'_>| ["kafka-truncation", "kafka-out-of-sequence"].map(|p| s.reached(p));
    let is_calm = s.reached("kafka-position-validated") > 0 && signs(s) == [0, 0];
    s.expect(is_calm, "the failover alarms neither of them")?;
    s.cluster.heal_all();
    s.await_health()?;
    s.cluster.run_for(5 * SECOND)?;

    let pair = s.exchange(pair, 20)?;
    s.end_nodes(&[0, 1, 2], Death::PowerCut);
    s.start(&[0, 1, 2]);
    s.expects_gap = true;
    let sent = s.cluster.stage.sent();
    let (_, reader) = s.exchange(pair, 5)?;
    s.expect(signs(s)[1] == 1, "the producer was out of sequence, and has bumped its epoch")?;
    let new = s.cluster.stage.sent() - sent;
    s.expect(
        signs(s)[0] == 1 && reader.log.records.len() == new,
        &format!("the reader was told of a truncation, and then got just the {new} new records"),
    )
}

pub(super) fn stranded_node(s: &mut Script<'_>) -> Outcome {
    let pair = s.exchange(s.kafka_pair(), 5)?;
    s.isolate(s.primary());
    s.cluster.run_for(5 * SECOND)?;
    let began = s.cluster.now();
    s.exchange(pair, 5)?;
    s.expect(s.cluster.now() < began + 15 * SECOND, "they have left that node within 15 s")
}

pub(super) fn coordinator_moves(s: &mut Script<'_>) -> Outcome {
    for (purpose, instance) in [(91, None), (92, Some(format!("{STATIC}0")))] {
        drop(s.cluster.spawn(async move |stage| {
            let mut member = Member::new(stage, purpose, instance);
            loop {
                let _ = member.work(stage).await;
                let _ = member.fetch(stage).await;
                sleep(SECOND / 5).await;
            }
        }));
    }
    // A member counts as working only from then on.
    s.cluster.stage.written.cancel();
    let stage = s.cluster.stage.clone();
    let kafka = || stage.kafka.borrow();
    s.until("a dynamic and a static Kafka member work together", |_| kafka().group.has_settled(2))?;
    let before = (kafka().group.generation(), s.reached("kafka-rebalance"));
    s.cluster.run_for(SECOND)?;
    for is_killed in [true, false] {
        let (group, primary) = s.coordinator();
        if is_killed {
            s.kill(primary)
        } else {
            s.isolate(primary)
        }
        // Longer than a session.
        s.cluster.run_for(7 * SECOND)?;
        let stored = kafka().commits.stored();
        s.until("commits are stored again", |_| kafka().commits.stored() > stored)?;
        let has_moved = s.cluster.timeline.record().leader(group).is_some_and(|it| it.1 != primary);
        let now = (kafka().group.generation(), s.reached("kafka-rebalance"));
        s.expect(
            has_moved && now == before && s.reached("kafka-member-unknown") == 0,
            "another node coordinates, and there has been no rebalance",
        )?;
        s.cluster.heal_all();
        s.await_health()?;
    }
    s.write(10).map(drop)
}

pub(super) fn cut_link(s: &mut Script<'_>) -> Outcome {
    let meet_all = |s: &mut Script<'_>, first_purpose: u64| {
        let meeting = s.cluster.spawn(async move |stage| {
            let meet = async |index: u32| {
                let purpose = first_purpose + u64::from(index);
                let mut reader = Reader::new(stage, purpose, index % 3);
                while !reader.poll(stage, 1).await {}
                let mut tool = Member::new(stage, purpose + 100, None);
                while tool.fetch(stage).await.is_err() {
                    sleep(SECOND / 10).await;
                }
            };
            join_all((0..24).map(meet)).await
        });
        s.cluster.finish(meeting, "Kafka's clients did not find their leaders and coordinator")
    };
    // This makes the coordinators.
    meet_all(s, 200)?;
    s.await_health()?;
    s.impose("cut-link", "nodes 1 and 2 reach only node 0, the controller", [Trouble::Cut(1, 2)]);
    s.cluster.run_for(3 * SECOND)?;
    meet_all(s, 400)?;
    let sent_away = s.reached("kafka-client-sent-away");
    s.expect(sent_away > 0, "new clients find each leader and the coordinator, from any node")?;
    s.lift("the link is back");
    s.await_health()?;

    for node in [1, 2] {
        s.impose("cut-link", &format!("node {node} loses the controller"), [Trouble::Cut(0, node)]);
        s.cluster.run_for(3 * SECOND)?;
        let (settings, before) = (s.cluster.stage.plan.topic_settings(), s.reached(BORROWED));
        s.call(async move |client| client.create_topic(&format!("late-{node}"), settings).await)?;
        meet_all(s, 400 + 200 * node as u64)?;
        s.expect(s.reached(BORROWED) > before, "it serves what it leads, by another's catalog")?;
        s.lift("the link is back");
        s.await_health()?;
    }
    s.write(10).map(drop)
}
