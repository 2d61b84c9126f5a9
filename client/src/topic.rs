//! What the cluster says about a topic.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use stamplog_proto::v1;

use crate::{Error, ErrorKind, KeyRange, Rates, ScaleEvent, Scaling, TierState, Tiering};

/// When a record is acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// Once a quorum has written it. It survives the loss of any minority, and a kill of all nodes.
    #[default]
    Replicated,
    /// Once a quorum has synced it. It also survives a power cut on all nodes.
    Persisted,
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Replicated => "replicated",
            Self::Persisted => "persisted",
        })
    }
}

impl FromStr for Durability {
    type Err = Error;

    /// Reads a name in any letter case.
    fn from_str(text: &str) -> Result<Self, Error> {
        [Self::Replicated, Self::Persisted]
            .into_iter()
            .find(|durability| durability.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| Error::invalid("a durability is `replicated` or `persisted`"))
    }
}

/// A topic and its settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Never reused, even by a later topic of the same name.
    pub id: u64,
    /// The stream that it is in.
    pub stream: String,
    /// Its name within the stream.
    pub name: String,
    /// How many partitions it has. For an elastic topic, all that it has ever had.
    pub partitions: u32,
    /// How many nodes hold each partition.
    pub replicas: u32,
    /// When its records are acknowledged.
    pub durability: Durability,
    /// The size at which a partition starts a new file.
    pub segment_bytes: u64,
    /// How long records are kept, if there is a limit.
    pub retention_time: Option<Duration>,
    /// How much each partition keeps, if there is a limit.
    pub retention_bytes: Option<u64>,
    /// Whether only the last record of each key is kept.
    pub compact: bool,
    /// How long compaction keeps a tombstone.
    pub tombstone_time: Duration,
    /// The longest that a superseded record waits for a compaction to start.
    pub compaction_delay: Duration,
    /// How old a record must be for compaction to look at it.
    pub compaction_min_age: Duration,
    /// The limit on a batch as it is sent, if the topic has one of its own.
    pub max_batch_bytes: Option<u64>,
    /// Whether new records get the time of their append in place of their own timestamps.
    pub log_append_time: bool,
    /// If it is elastic.
    pub scaling: Option<Scaling>,
    /// If it is tiered.
    pub tiering: Option<Tiering>,
}

impl TopicInfo {
    #[doc(hidden)]
    pub fn from_answer(topic: Option<v1::Topic>) -> Result<Self, Error> {
        let malformed = |flaw| Error::new(ErrorKind::Damaged, format!("the node's answer {flaw}"));
        let topic = topic.ok_or_else(|| malformed("lacks the topic"))?;
        let durability = match topic.durability() {
            v1::Durability::Replicated => Durability::Replicated,
            v1::Durability::Persisted => Durability::Persisted,
            v1::Durability::Unspecified => return Err(malformed("has an unknown durability")),
        };
        let v1::Topic { id, stream, name, partitions, replicas, settings, .. } = topic;
        let settings = settings.unwrap_or_default();
        let limit = |limit: Option<i64>| u64::try_from(limit?).ok();
        Ok(Self {
            id,
            stream,
            name,
            partitions,
            replicas,
            durability,
            segment_bytes: settings.segment_bytes(),
            retention_time: limit(settings.retention_ms).map(Duration::from_millis),
            retention_bytes: limit(settings.retention_bytes),
            compact: settings.compact(),
            tombstone_time: Duration::from_millis(settings.tombstone_ms()),
            compaction_delay: Duration::from_millis(settings.compaction_delay_ms()),
            compaction_min_age: Duration::from_millis(settings.compaction_min_age_ms()),
            max_batch_bytes: limit(settings.max_batch_bytes),
            log_append_time: settings.log_append_time(),
            scaling: Scaling::of(&settings),
            tiering: Tiering::of(&settings),
        })
    }
}

/// A topic, and the state of its partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDescription {
    /// Its settings.
    pub topic: TopicInfo,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionState>,
    /// An elastic topic's last 100, the oldest first.
    pub scale_events: Vec<ScaleEvent>,
}

impl TopicDescription {
    #[doc(hidden)]
    pub fn from_answer(answer: v1::DescribeTopicResponse) -> Result<Self, Error> {
        let partitions = answer.partitions.into_iter().map(|state| PartitionState {
            id: state.id,
            replicas: state.replicas,
            primary: state.primary,
            view: state.view,
            start_offset: state.start_offset,
            end_offset: state.end_offset,
            stable_offset: state.stable_offset,
            bytes: state.bytes,
            gaps: state.gaps.iter().map(|gap| gap.start_offset..gap.end_offset).collect(),
            unavailable_reason: state.unavailable_reason,
            range: state.range.map(KeyRange::from_answer),
            rates: state
                .rates
                .map(|it| Rates { bytes_per_s: it.bytes_per_s, records_per_s: it.records_per_s }),
            tier: state.tier.map(TierState::from_answer),
        });
        Ok(Self {
            topic: TopicInfo::from_answer(answer.topic)?,
            partitions: partitions.collect(),
            scale_events: answer.scale_events.into_iter().map(ScaleEvent::from_answer).collect(),
        })
    }
}

/// A partition as its primary sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionState {
    /// Its number.
    pub id: u32,
    /// The nodes that hold it, the preferred primary first.
    pub replicas: Vec<u32>,
    /// Absent, like the offsets, while no primary is confirmed by a quorum.
    pub primary: Option<u32>,
    /// Rises with every change of primary.
    pub view: u64,
    /// Its first offset.
    pub start_offset: Option<u64>,
    /// The offset that its next record will get.
    pub end_offset: Option<u64>,
    /// The first offset of its oldest open transaction, or else its end. Readers wait there.
    pub stable_offset: Option<u64>,
    /// The size of its files on the primary.
    pub bytes: Option<u64>,
    /// Offsets that were skipped because acknowledged records at them may have been lost.
    pub gaps: Vec<Range<u64>>,
    /// Why it has no primary, for people. Absent while it has one.
    pub unavailable_reason: Option<String>,
    /// In an elastic topic. One that is removed has offsets, but no replicas.
    pub range: Option<KeyRange>,
    /// In an elastic topic, while it is open.
    pub rates: Option<Rates>,
    /// In a tiered topic.
    pub tier: Option<TierState>,
}
