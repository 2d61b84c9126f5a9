//! The generator for Kafka and for Stamplog's Kafka listener. It sends one prebuilt batch again and
//! again, which leaves the cores to the servers.

use std::sync::atomic::Ordering;
use std::time::{Instant, SystemTime};

use anyhow::{Context, ensure};
use bytes::{Buf, Bytes};
use stamplog_proto::batch::{self, BatchBuilder, HEADER_BYTES, Record};
use stamplog_proto::kafka::*;
use stamplog_tests::{PATIENCE, Ports};

use super::connection::Connection;
use crate::system::{FETCH_BYTES, FETCH_WAIT, NODES, Producer, RETRY_PAUSE, Reader, Topic, retry};
use crate::workload::Batch;

/// The addresses of the nodes, by id.
#[derive(Clone)]
pub(crate) struct Brokers([String; NODES]);

impl Brokers {
    pub(crate) fn at(ports: &Ports) -> Brokers {
        Brokers(std::array::from_fn(|node| ports.kafka(node)))
    }

    pub(super) fn connect(&self, node: usize) -> anyhow::Result<Connection> {
        Connection::open(&self.0[node])
    }

    /// Waits until every node knows a leader and three replicas in sync for every partition.
    pub(crate) fn wait_for_leaders(&self, topic: &Topic) -> anyhow::Result<()> {
        for node in 0..NODES {
            retry("leaders", || {
                let partitions = partitions(&mut self.connect(node)?, topic)?;
                let is_ready = |it: &MetadataPartition| {
                    it.leader_id >= 0 && it.in_sync_replicas.len() == NODES
                };
                ensure!(partitions.iter().all(is_ready), "a partition lacks a replica");
                Ok(())
            })?;
        }
        self.stored(topic, 0).map(drop)
    }

    /// The leader of each partition, as `node` sees it.
    pub(super) fn leaders(&self, topic: &Topic, node: usize) -> anyhow::Result<Vec<usize>> {
        leaders(&mut self.connect(node)?, topic)
    }

    /// The sum of the end offsets. `informant` must be up.
    pub(super) fn stored(&self, topic: &Topic, informant: usize) -> anyhow::Result<u64> {
        retry("the end offsets", || {
            let (leaders, mut sum) = (self.leaders(topic, informant)?, 0);
            for node in (0..NODES).filter(|node| leaders.contains(node)) {
                let led = (0..).zip(&leaders).filter(|&(_, &leader)| leader == node);
                let latest = |(index, _)| ListOffsetsPartition {
                    index,
                    timestamp: -1,
                    ..Default::default()
                };
                let partitions = led.map(latest).collect();
                let topics = vec![ListOffsetsTopic { name: topic.name.clone(), partitions }];
                let request = ListOffsetsRequest { topics, ..Default::default() };
                let answer = self.connect(node)?.call(&request)?;
                for partition in answer.topics.iter().flat_map(|topic| &topic.partitions) {
                    check(partition.error_code)?;
                    sum += u64::try_from(partition.offset)?;
                }
            }
            Ok(sum)
        })
    }

    pub(crate) fn producer(
        &self,
        topic: &Topic,
        batch: Batch,
        doomed: Option<usize>,
    ) -> anyhow::Result<Box<dyn Producer>> {
        let timestamp_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
        let record =
            Record { value: Some(batch.value().into()), timestamp_ms, ..Record::default() };
        let mut builder = BatchBuilder::new();
        (0..batch.records).for_each(|_| builder.push(&record));
        let mut informant = self.connect(doomed.map_or(0, |node| (node + 1) % NODES))?;
        let connections = (0..NODES).map(|node| self.connect(node).map(Some));
        Ok(Box::new(KafkaProducer {
            leaders: retry("leaders", || leaders(&mut informant, topic))?,
            connections: connections.collect::<Result<_, _>>()?,
            brokers: self.clone(),
            topic: topic.clone(),
            batch: builder.finish(None),
            records: batch.records,
            informant,
            doomed,
        }))
    }

    pub(crate) fn reader(&self, topic: &Topic, partition: u32) -> anyhow::Result<Box<dyn Reader>> {
        let connection = retry("a leader", || self.connect_to_leader(topic, partition))?;
        let (brokers, topic) = (self.clone(), topic.clone());
        Ok(Box::new(KafkaReader { brokers, connection, topic, partition, offset: 0 }))
    }

    fn connect_to_leader(&self, topic: &Topic, partition: u32) -> anyhow::Result<Connection> {
        self.connect(self.leaders(topic, 0)?[partition as usize])
    }
}

pub(super) fn check(code: Code) -> anyhow::Result<()> {
    ensure!(code == Code::NONE, "the answer has Kafka's error code {}", code.0);
    Ok(())
}

fn partitions(
    connection: &mut Connection,
    topic: &Topic,
) -> anyhow::Result<Vec<MetadataPartition>> {
    let topics = Some(vec![WantedTopic { id: 0, name: Some(topic.name.clone()) }]);
    let request =
        MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
    let mut found = connection.call(&request)?.topics.pop().context("no topic is described")?;
    check(found.error_code)?;
    ensure!(found.partitions.len() == topic.partitions as usize, "partitions are missing");
    found.partitions.sort_by_key(|partition| partition.index);
    Ok(found.partitions)
}

fn leaders(connection: &mut Connection, topic: &Topic) -> anyhow::Result<Vec<usize>> {
    let leader = |it: &MetadataPartition| usize::try_from(it.leader_id).ok().filter(|&n| n < NODES);
    let leaders: Option<_> = partitions(connection, topic)?.iter().map(leader).collect();
    leaders.context("a partition has no leader")
}

struct KafkaProducer {
    brokers: Brokers,
    topic: Topic,
    batch: Bytes,
    records: u64,
    leaders: Vec<usize>,
    /// By node. One that has failed is dropped.
    connections: Vec<Option<Connection>>,
    /// To a node that is not doomed.
    informant: Connection,
    doomed: Option<usize>,
}

impl Producer for KafkaProducer {
    fn send(&mut self, partitions: &[u32]) -> anyhow::Result<()> {
        let mut pending = partitions.to_vec();
        if self.attempt(&mut pending).is_ok() {
            return Ok(());
        }
        retry("a new leader", || {
            self.leaders = leaders(&mut self.informant, &self.topic)?;
            self.topic.resent.fetch_add(pending.len() as u64 * self.records, Ordering::Relaxed);
            self.attempt(&mut pending)
        })
    }
}

impl KafkaProducer {
    /// Sends one request to each leader, and leaves in `pending` what is not acknowledged.
    fn attempt(&mut self, pending: &mut Vec<u32>) -> anyhow::Result<()> {
        let mut shares: [Vec<u32>; NODES] = Default::default();
        pending.drain(..).for_each(|it| shares[self.leaders[it as usize]].push(it));
        let shares = shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty());
        let asked: Vec<_> =
            shares.map(|(node, share)| (node, self.ask(node, &share), share)).collect();
        let mut outcome = Ok(());
        for (node, connection, share) in asked {
            match connection.and_then(|connection| self.hear(node, connection, share.len())) {
                Ok(answers) => {
                    for refused in answers.iter().filter(|it| it.error_code != Code::NONE) {
                        pending.push(refused.index as u32);
                        outcome = check(refused.error_code);
                    }
                }
                Err(error) => {
                    pending.extend(share);
                    outcome = Err(error);
                }
            }
        }
        outcome
    }

    fn ask(&mut self, node: usize, partitions: &[u32]) -> anyhow::Result<Connection> {
        let mut connection =
            self.connections[node].take().map_or_else(|| self.brokers.connect(node), Ok)?;
        let with_batch =
            |&index| ProducePartition { index: index as i32, records: Some(self.batch.clone()) };
        let partitions = partitions.iter().map(with_batch).collect();
        let topics = vec![ProduceTopic { name: self.topic.name.clone(), partitions }];
        connection.send(&ProduceRequest {
            acks: -1,
            timeout_ms: 30_000,
            topics,
            transactional_id: None,
        })?;
        Ok(connection)
    }

    fn hear(
        &mut self,
        node: usize,
        mut connection: Connection,
        partitions: usize,
    ) -> anyhow::Result<Vec<ProducedPartition>> {
        // Kafka's own client would wait 30 s for a silent node. This one waits only as long as the
        // cluster takes that node for a leader.
        let began = Instant::now();
        while self.doomed == Some(node) && !connection.stirs_within(5 * RETRY_PAUSE)? {
            let leads =
                leaders(&mut self.informant, &self.topic).is_ok_and(|it| it.contains(&node));
            ensure!(leads && began.elapsed() < PATIENCE, "node {node} is silent");
        }
        let answers = connection.receive::<ProduceRequest>()?.topics.pop().unwrap_or_default();
        ensure!(answers.partitions.len() == partitions, "a partition got no answer");
        self.connections[node] = Some(connection);
        Ok(answers.partitions)
    }
}

struct KafkaReader {
    brokers: Brokers,
    connection: Connection,
    topic: Topic,
    partition: u32,
    offset: i64,
}

impl KafkaReader {
    fn fetch(&mut self) -> anyhow::Result<Records> {
        let (index, fetch_offset, max_bytes) =
            (self.partition as i32, self.offset, FETCH_BYTES as i32);
        let partitions =
            vec![FetchPartition { index, fetch_offset, max_bytes, ..Default::default() }];
        let topics = vec![FetchTopic { name: self.topic.name.clone(), partitions }];
        let max_wait_ms = FETCH_WAIT.as_millis() as i32;
        let request = FetchRequest { topics, min_bytes: 1, max_wait_ms, ..Default::default() };
        let mut answer = self.connection.call(&request)?;
        check(answer.error_code)?;
        let partition =
            answer.topics.pop().unwrap_or_default().partitions.pop().unwrap_or_default();
        check(partition.error_code).map(|()| partition.records.unwrap_or_default())
    }
}

impl Reader for KafkaReader {
    /// Verifies checksums and decodes records, as Kafka's consumer does and Stamplog's.
    fn read(&mut self) -> anyhow::Result<u64> {
        let Records(pieces) = self.fetch().or_else(|_| {
            retry("a new leader", || {
                self.connection = self.brokers.connect_to_leader(&self.topic, self.partition)?;
                self.fetch()
            })
        })?;
        let first = self.offset;
        for mut rest in pieces {
            while let Some((base_offset, whole)) = take_batch(&mut rest) {
                ensure!(base_offset == self.offset, "offset {base_offset} is out of turn");
                for record in batch::records(&whole)? {
                    record?;
                    self.offset += 1;
                }
            }
        }
        Ok((self.offset - first) as u64)
    }

    fn rewind(&mut self) -> anyhow::Result<()> {
        self.offset = 0;
        Ok(())
    }
}

/// The next batch and its base offset. Kafka may cut the last one short.
fn take_batch(rest: &mut Bytes) -> Option<(i64, Bytes)> {
    let mut header = rest.get(..HEADER_BYTES)?;
    let (base_offset, length) = (header.get_i64(), 12 + header.get_u32() as usize);
    (length <= rest.len()).then(|| (base_offset, rest.split_to(length)))
}
