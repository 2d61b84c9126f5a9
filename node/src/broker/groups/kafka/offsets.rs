//! Kafka's commits, and its questions about positions. Topics are named without their stream.

use std::collections::BTreeMap;

use stamplog_proto::name::TopicName;
use stamplog_proto::peer::kafka_action::Request;
use stamplog_proto::peer::{
    KafkaCaller, KafkaCommit, KafkaDeleteOffsets, KafkaOffset, KafkaTopicOffsets, ProducerEpoch,
    StoredOffset, TopicShape,
};
use stamplog_vsr::planted::Bug;
use tokio::task::coop::consume_budget;

use crate::broker::Broker;
use crate::broker::groups::shape;
use crate::machine::{Catalog, Denial, Group, MAX_OFFSET_METADATA_BYTES, without_stream};

/// Something for each of some partitions, by topic. So nothing is named twice, and no answer can be
/// made to repeat what is large.
pub(crate) type Wanted<T> = BTreeMap<String, BTreeMap<i32, T>>;

pub(crate) struct Position {
    pub(crate) stored: Option<StoredOffset>,
    /// A transaction may be about to replace it.
    pub(crate) is_staged: bool,
}

impl Position {
    fn of(group: Option<&Group>, partition: Option<(u64, u32)>) -> Self {
        let found = group.zip(partition);
        Self {
            stored: found.and_then(|(group, it)| group.position(it).cloned()),
            is_staged: found.is_some_and(|(group, it)| group.staged_in(it).next().is_some())
                && !Bug::AssignWhileStaged.is_planted(),
        }
    }
}

impl Broker {
    /// Stores all positions that are not refused by themselves, or none. The `partition` of each is
    /// that of its place in `offsets`. With a `producer`, they are staged for its transaction.
    pub(crate) async fn kafka_commit(
        &self,
        (stream, group): (&str, &str),
        (caller, producer): (KafkaCaller, Option<ProducerEpoch>),
        offsets: Wanted<KafkaOffset>,
    ) -> Wanted<Result<(), Denial>> {
        let prepare = async {
            let seat = self.seat(stream, group).await?;
            self.peek(&seat, |group| {
                if let Some(Ok((_, member))) = group.map(|group| group.caller(&caller)) {
                    self.kafka_timers(&seat).on_heartbeat(member);
                }
            })?;
            // This node's own catalog may show a topic that has since been made again.
            let catalog = self.confirmed_catalog().await?;
            let transaction = match producer {
                Some(producer) => Some(self.enlist_group(producer, seat.key.to_wire()).await?),
                None => None,
            };
            Ok::<_, Denial>((seat, catalog, transaction))
        };
        let (seat, catalog, transaction) = match prepare.await {
            Ok(prepared) => prepared,
            Err(denial) => {
                let denied =
                    |all: BTreeMap<_, _>| all.into_keys().map(|p| (p, Err(denial.clone())));
                return offsets
                    .into_iter()
                    .map(|(name, all)| (name, denied(all).collect()))
                    .collect();
            }
        };
        let (topics, mut results) = sort_out(offsets, stream, &catalog).await;
        let commit = Request::Commit(KafkaCommit { caller: Some(caller), topics, transaction });
        if let Err(denial) = self.propose_kafka(&seat, commit).await {
            results.values_mut().for_each(|partitions| deny(partitions, &denial));
        }
        results
    }

    pub(crate) async fn kafka_delete_offsets(
        &self,
        (stream, group): (&str, &str),
        partitions: Wanted<KafkaOffset>,
    ) -> Result<Wanted<Result<(), Denial>>, Denial> {
        let seat = self.seat(stream, group).await?;
        let catalog = self.confirmed_catalog().await?;
        let (topics, mut results) = sort_out(partitions, stream, &catalog).await;
        let names: Vec<_> =
            topics.iter().flat_map(|it| &it.topic).map(bare).map(String::from).collect();
        let delete = Request::DeleteOffsets(KafkaDeleteOffsets { topics });
        for (index, denial) in self.propose_kafka(&seat, delete).await? {
            results.entry(names[index].clone()).and_modify(|partitions| deny(partitions, &denial));
        }
        Ok(results)
    }

    /// The positions in these partitions, or all that there are, with every commit that was
    /// acknowledged before the call.
    pub(crate) async fn kafka_positions(
        &self,
        (stream, group): (&str, &str),
        wanted: Option<&Wanted<()>>,
    ) -> Result<Wanted<Position>, Denial> {
        let seat = self.seat(stream, group).await?;
        let catalog = self.confirmed_catalog().await?;
        self.confirmed(seat.coordinator).await?;
        let all = |group: &Group| {
            let topics = group.topics().filter(|topic| !catalog.is_deleted(topic.id));
            let topics = topics.map(|topic| {
                let each = group.positions_in(topic.id).map(|it| {
                    (it.partition as i32, Position::of(Some(group), Some((topic.id, it.partition))))
                });
                (bare(topic).to_owned(), each.collect::<BTreeMap<_, _>>())
            });
            topics.filter(|(_, partitions)| !partitions.is_empty()).collect()
        };
        let mut ids = Vec::new();
        for name in wanted.into_iter().flat_map(BTreeMap::keys) {
            ids.push(find(&catalog, stream, name).await.map(|topic| topic.id));
        }
        let some =
            |group: Option<&Group>, topic_id: Option<u64>, partitions: &BTreeMap<i32, ()>| {
                let position = |p: i32| Position::of(group, topic_id.zip(p.try_into().ok()));
                partitions.keys().map(|&p| (p, position(p))).collect()
            };
        Ok(self.peek(&seat, |group| match wanted {
            Some(wanted) => {
                let topics = wanted.iter().zip(ids);
                topics.map(|((name, each), id)| (name.clone(), some(group, id, each))).collect()
            }
            None => group.map(all).unwrap_or_default(),
        })?)
    }
}

/// Sets apart what the coordinator can take, and says of each partition whether it is among that.
async fn sort_out(
    offsets: Wanted<KafkaOffset>,
    stream: &str,
    catalog: &Catalog,
) -> (Vec<KafkaTopicOffsets>, Wanted<Result<(), Denial>>) {
    let (mut topics, mut results) = (Vec::new(), Wanted::new());
    for (name, offsets) in offsets {
        let (topic, mut partitions) = (find(catalog, stream, &name).await, Vec::new());
        let count = topic.as_ref().map_or(0, |topic| topic.partitions);
        let mut take = |number: i32, offset: KafkaOffset| {
            let partition = u32::try_from(number).ok().filter(|&partition| partition < count);
            let partition = partition.ok_or(Denial::UnknownPartition)?;
            if offset.metadata.len() > MAX_OFFSET_METADATA_BYTES {
                return Err(Denial::MetadataTooLarge);
            }
            partitions.push(KafkaOffset { partition, ..offset });
            Ok(())
        };
        results.insert(name, offsets.into_iter().map(|(p, it)| (p, take(p, it))).collect());
        if !partitions.is_empty() {
            topics.push(KafkaTopicOffsets { topic, partitions });
        }
    }
    (topics, results)
}

fn deny(partitions: &mut BTreeMap<i32, Result<(), Denial>>, denial: &Denial) {
    partitions.values_mut().filter(|it| it.is_ok()).for_each(|it| *it = Err(denial.clone()));
}

/// A name with a slash is of no topic, so it cannot reach into another stream. This yields, because
/// a client chooses how many names there are.
pub(super) async fn find(catalog: &Catalog, stream: &str, name: &str) -> Option<TopicShape> {
    consume_budget().await;
    let name = TopicName::parse(name, stream).ok().filter(|parsed| parsed.topic() == name)?;
    catalog.named(&name).ok().map(|topic| shape(topic))
}

fn bare(topic: &TopicShape) -> &str {
    without_stream(&topic.name)
}
