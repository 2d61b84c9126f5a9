//! A place in topics that can be kept as text.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use stamplog_proto::name::{DEFAULT_STREAM, TopicName};

use crate::locate::Located;
use crate::{Error, ErrorCode};

const FORMAT: &str = "stamplog-position-1";

/// How far a [`Reader`](crate::Reader) or a [`Consumer`](crate::Consumer) has got: for each of its
/// partitions, the offset to read next.
///
/// It is displayed as one line of text, which `parse` reads back, and a
/// [replacement reader](crate::ReaderOptions::resume) goes on from it. It holds each topic's id, so
/// it is never applied to a later topic of the same name. It means nothing to another cluster.
///
/// ```
/// # use stamplog_client::Position;
/// let position: Position = "stamplog-position-1 shop/orders#7[0=120,1=98]".parse()?;
/// assert_eq!(position.offsets().last(), Some(("shop/orders", 1, 98)));
/// # Ok::<(), stamplog_client::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// By full name.
    topics: BTreeMap<String, InTopic>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct InTopic {
    id: u64,
    offsets: BTreeMap<u32, u64>,
    /// A partition that has no offset, and is not below this, was added after reading began. It is
    /// 0 if all below have an offset, which keeps it out of the usual text.
    first_partitions: u32,
}

impl InTopic {
    fn new(id: u64, first_partitions: u32, offsets: BTreeMap<u32, u64>) -> Self {
        let lacks_some = offsets.range(..first_partitions).count() < first_partitions as usize;
        Self { id, offsets, first_partitions: if lacks_some { first_partitions } else { 0 } }
    }
}

impl Position {
    /// Each `STREAM/TOPIC` and partition, in order, with the offset to read next.
    pub fn offsets(&self) -> impl Iterator<Item = (&str, u32, u64)> {
        self.topics.iter().flat_map(|(name, topic)| {
            topic.offsets.iter().map(|(&partition, &offset)| (name.as_str(), partition, offset))
        })
    }

    /// Moves a partition of `STREAM/TOPIC` back to `offset`, if it is beyond that: to a record that
    /// was returned and has not been processed.
    pub fn rewind(&mut self, topic: &str, partition: u32, offset: u64) {
        let topic = self.topics.get_mut(topic);
        if let Some(next) = topic.and_then(|topic| topic.offsets.get_mut(&partition)) {
            *next = offset.min(*next);
        }
    }

    /// Sets these offsets, and keeps the topic's others. It had `first_partitions` when reading began.
    pub(crate) fn with_topic(
        mut self,
        name: impl fmt::Display,
        id: u64,
        first_partitions: u32,
        offsets: impl IntoIterator<Item = (u32, u64)>,
    ) -> Self {
        let name = name.to_string();
        let mut all = self.topics.remove(&name).map(|known| known.offsets).unwrap_or_default();
        all.extend(offsets);
        self.topics.insert(name, InTopic::new(id, first_partitions, all));
        self
    }

    pub(crate) fn offset(&self, topic_id: u64, partition: u32) -> Option<u64> {
        self.topic(topic_id)?.offsets.get(&partition).copied()
    }

    /// Partitions from this one on that have no offset start at their beginning.
    pub(crate) fn first_partitions(&self, topic_id: u64) -> Option<u32> {
        Some(self.topic(topic_id)?.first_partitions)
    }

    fn topic(&self, id: u64) -> Option<&InTopic> {
        self.topics.values().find(|topic| topic.id == id)
    }

    /// Fails unless this was taken from `topic`.
    pub(crate) fn check(&self, topic: &Located) -> Result<(), Error> {
        let name = topic.name.to_string();
        match self.topics.get(&name) {
            Some(known) if known.id == topic.id => {
                known.offsets.keys().try_for_each(|&partition| topic.route(partition).map(drop))
            }
            Some(known) => Err(Error::coded(
                ErrorCode::UnknownTopic,
                format!(
                    "the position is from another topic named {name}, which has been deleted (its \
                     id was {}, and this one's is {}); start without the position",
                    known.id, topic.id
                ),
            )),
            None => {
                let names: Vec<_> = self.topics.keys().map(String::as_str).collect();
                let names = if names.is_empty() { "no topic".into() } else { names.join(", ") };
                Err(Error::invalid(format!("the position is in {names}, and not in {name}")))
            }
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(FORMAT)?;
        for (name, InTopic { id, offsets, first_partitions }) in &self.topics {
            match first_partitions {
                0 => write!(f, " {name}#{id}[")?,
                _ => write!(f, " {name}#{id}/{first_partitions}[")?,
            }
            for (index, (partition, offset)) in offsets.iter().enumerate() {
                write!(f, "{}{partition}={offset}", if index == 0 { "" } else { "," })?;
            }
            // Without an end mark, text that was cut short would read as a smaller offset.
            f.write_str("]")?;
        }
        Ok(())
    }
}

impl FromStr for Position {
    type Err = Error;

    /// Ignores surrounding white space and a byte-order mark.
    fn from_str(text: &str) -> Result<Self, Error> {
        let mut words = text.trim_start_matches('\u{feff}').split_whitespace();
        let first = words.next().unwrap_or_default();
        if first != FORMAT {
            let version = first.strip_prefix("stamplog-position-").map(str::parse::<u32>);
            return Err(Error::invalid(match version {
                Some(Ok(later @ 2..)) => format!(
                    "this position has format {later}, so a later release wrote it; upgrade this \
                     client"
                ),
                _ => format!("this is no position: one starts with {FORMAT}"),
            }));
        }
        let mut topics = BTreeMap::new();
        for (number, word) in (1..).zip(words) {
            if parse_topic(word).is_none_or(|(name, topic)| topics.insert(name, topic).is_some()) {
                return Err(Error::invalid(format!(
                    "topic {number} of the position is malformed or repeated; expected \
                     STREAM/TOPIC#ID[PARTITION=OFFSET,…]"
                )));
            }
        }
        Ok(Self { topics })
    }
}

fn parse_topic(word: &str) -> Option<(String, InTopic)> {
    let (name, rest) = word.split_once('#')?;
    let (id, entries) = rest.strip_suffix(']')?.split_once('[')?;
    let (id, first_partitions) = id.split_once('/').unwrap_or((id, "0"));
    let mut offsets = BTreeMap::new();
    for entry in entries.split_terminator(',') {
        let (partition, offset) = entry.split_once('=')?;
        if offsets.insert(partition.parse().ok()?, offset.parse().ok()?).is_some() {
            return None;
        }
    }
    let name = TopicName::parse(name, DEFAULT_STREAM).ok()?;
    Some((
        name.to_string(),
        InTopic::new(id.parse().ok()?, first_partitions.parse().ok()?, offsets),
    ))
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn positions() -> impl Strategy<Value = Position> {
        let topic = (
            any::<u64>(),
            0..4u32,
            btree_map(prop_oneof![0..3u32, any::<u32>()], any::<u64>(), 0..4),
        );
        btree_map("[a-c]/[a-z0-9_-]{1,5}", topic, 0..3).prop_map(|topics| {
            let add = |all: Position, (name, (id, first, offsets))| {
                all.with_topic(name, id, first, offsets)
            };
            topics.into_iter().fold(Position::default(), add)
        })
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(7400), failure_persistence: None, ..Config::default()
        })]

        #[test]
        fn a_position_survives_as_a_saved_file(position in positions()) {
            prop_assert_eq!(format!("\u{feff}{position}\r\n").parse(), Ok(position));
        }

        #[test]
        fn text_that_is_cut_short_never_gives_another_offset(position in positions()) {
            let text = position.to_string();
            for cut in (0..text.len()).filter_map(|end| text[..end].parse::<Position>().ok()) {
                prop_assert!(cut.topics.iter().all(|(name, topic)| position.topics[name] == *topic));
            }
        }
    }

    #[test]
    fn ambiguous_or_malformed_text_is_refused() {
        for topics in ["t#1[0=1,0=2]", "t#1[] default/t#2[]", "t#1[0=-1]", "t[0=1]", "../t#1[]"] {
            let error = format!("{FORMAT} {topics}").parse::<Position>().unwrap_err();
            assert!(error.to_string().contains("malformed or repeated"), "{topics}: {error}");
        }
        assert!("".parse::<Position>().unwrap_err().to_string().contains("no position"));
        let later = "stamplog-position-2 t#1[]".parse::<Position>().unwrap_err();
        assert!(later.to_string().contains("a later release"), "{later}");
    }
}
