//! Sends each record to its key's partition, as a producer would.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use stamplog_proto::keys;
use stamplog_proto::peer::relay_call::Step;
use stamplog_proto::v1::{AppendRequest, Error, ErrorCode, KeyRange, ProducerSequence, Record};
use tokio::time::{Instant, sleep};

use super::{RETRY, SEARCH};
use crate::broker::{Broker, Visit};
use crate::machine::Topic;

const PARTITIONS_AT_ONCE: usize = 16;

/// Records for one topic. Those for one partition are written as one batch: all or none.
pub(crate) struct Parcel {
    pub(crate) topic: String,
    /// Each with the partition that it has to go to, if there is one.
    pub(crate) records: Vec<(Option<u32>, Record)>,
    /// These two concern one partition, which every record has to name.
    pub(crate) producer: Option<ProducerSequence>,
    pub(crate) expected_offset: Option<u64>,
}

/// A record's partition and offset.
type Outcome = Result<(u32, u64), Error>;

impl Broker {
    /// Gives an outcome for each record, in their order.
    pub(crate) async fn append_anywhere(
        &self,
        visit: &Arc<Visit>,
        parcel: Parcel,
    ) -> Result<Vec<Outcome>, Error> {
        let invalid = |why| Err(Error::new(ErrorCode::InvalidArgument, why));
        let Some(&(first, _)) = parcel.records.first() else {
            return invalid("there are no records to append");
        };
        if (parcel.producer.is_some() || parcel.expected_offset.is_some())
            && parcel.records.iter().any(|(named, _)| named.is_none() || *named != first)
        {
            return invalid(
                "with a producer or an expected offset, name one partition for all records",
            );
        }
        let (mut outcomes, mut open) = (BTreeMap::new(), Vec::from_iter(0..parcel.records.len()));
        let mut topic = self.topic_named(&parcel.topic).await?;
        let deadline = Instant::now() + SEARCH;
        loop {
            let mut batches = BTreeMap::<u32, Vec<usize>>::new();
            let route = Route::new(&topic, self.context.environment.random());
            for index in std::mem::take(&mut open) {
                let (named, record) = &parcel.records[index];
                batches.entry(named.unwrap_or_else(|| route.of(record))).or_default().push(index);
            }
            let appends = batches.into_iter().map(|(partition, indices)| {
                self.append_batch(visit, &topic, &parcel, partition, indices)
            });
            let appends = stream::iter(appends.collect::<Vec<_>>());
            for (index, outcome) in appends.buffered(PARTITIONS_AT_ONCE).concat().await {
                let is_sealed =
                    outcome.as_ref().is_err_and(|it| it.code() == ErrorCode::PartitionSealed);
                open.extend((is_sealed && parcel.records[index].0.is_none()).then_some(index));
                outcomes.insert(index, outcome);
            }
            if open.is_empty() || Instant::now() >= deadline {
                return Ok(outcomes.into_values().collect());
            }
            // A scale event is under way, and the successors will take them.
            open.sort_unstable();
            sleep(RETRY).await;
            topic = self.topic_named(&parcel.topic).await.unwrap_or(topic);
        }
    }

    async fn append_batch(
        &self,
        visit: &Arc<Visit>,
        topic: &Topic,
        parcel: &Parcel,
        partition: u32,
        indices: Vec<usize>,
    ) -> Vec<(usize, Outcome)> {
        let request = AppendRequest {
            topic: parcel.topic.clone(),
            partition,
            records: indices.iter().map(|&index| parcel.records[index].1.clone()).collect(),
            producer: parcel.producer,
            expected_offset: parcel.expected_offset,
        };
        let base =
            self.relay(visit, topic, partition, Step::Append(request)).await.map(|it| it.offset);
        let outcome = |(delta, index)| (index, base.clone().map(|base| (partition, base + delta)));
        (0..).zip(indices).map(outcome).collect()
    }
}

struct Route<'a> {
    topic: &'a Topic,
    /// Of an elastic topic, in the order of their ranges.
    open: Vec<(u32, KeyRange)>,
    /// Stands in for the hash of all records that have no key.
    chance: u32,
}

impl<'a> Route<'a> {
    fn new(topic: &'a Topic, random: u64) -> Self {
        let open = topic.layout.as_ref().map(|layout| layout.ranges.open()).unwrap_or_default();
        Self { topic, open, chance: random as u32 % keys::SPACE }
    }

    fn of(&self, record: &Record) -> u32 {
        let hash = record.key.as_deref().map_or(self.chance, keys::hash);
        let place = self.open.partition_point(|(_, range)| range.high <= hash);
        self.open.get(place).map_or(hash % self.topic.partitions, |(partition, _)| *partition)
    }
}
