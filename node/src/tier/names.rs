//! Where things lie in the store.
//!
//! ```text
//! CLUSTER/anchor                                  shows that this is the cluster's store
//! CLUSTER/TOPIC/topic-VERSION                     a manifest: the topic as the metadata has it
//! CLUSTER/TOPIC/PARTITION/START-END-VIEW-NONCE    the entries of these offsets
//! CLUSTER/TOPIC/PARTITION/start-OFFSET            the records below this are deleted
//! ```
//!
//! No name is ever used for different contents, and none holds a user's text.

use stamplog_proto::peer::Upload;
use stamplog_storage::GroupId;

use super::Listing;

pub(crate) fn cluster_folder(cluster: u128) -> String {
    format!("{cluster:032x}")
}

pub(super) fn anchor(cluster: u128) -> String {
    format!("{}/anchor", cluster_folder(cluster))
}

pub(crate) fn topic_folder(cluster: u128, topic: u64) -> String {
    format!("{}/{topic}", cluster_folder(cluster))
}

pub(crate) fn partition_folder(cluster: u128, group: GroupId) -> String {
    format!("{}/{}", topic_folder(cluster, group.topic), group.partition)
}

/// Whether it has the form of a topic's folder.
pub(crate) fn is_topic_folder(text: &str) -> bool {
    let parsed = text.split_once('/').and_then(|(cluster, topic)| {
        Some(topic_folder(u128::from_str_radix(cluster, 16).ok()?, topic.parse().ok()?))
    });
    parsed.is_some_and(|folder| folder == text)
}

/// What an object's name says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Name {
    Manifest(u64),
    Start(u64),
    /// It has only the fields that make the name.
    Records(Upload),
}

impl Name {
    pub(crate) fn of(&Upload { start_offset, end_offset, view, nonce, .. }: &Upload) -> Self {
        Self::Records(Upload { start_offset, end_offset, view, nonce, ..Upload::default() })
    }

    /// `None` for what this release did not write, which it leaves alone.
    fn parse(text: &str) -> Option<Self> {
        let name = match text.split('-').collect::<Vec<_>>()[..] {
            ["topic", version] => Self::Manifest(version.parse().ok()?),
            ["start", offset] => Self::Start(offset.parse().ok()?),
            [start, end, view, nonce] => Self::Records(Upload {
                start_offset: start.parse().ok()?,
                end_offset: end.parse().ok()?,
                view: view.parse().ok()?,
                nonce: u64::from_str_radix(nonce, 16).ok()?,
                ..Upload::default()
            }),
            _ => return None,
        };
        (name.to_string() == text).then_some(name)
    }

    pub(crate) fn within(self, folder: &str) -> String {
        format!("{folder}/{self}")
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Manifest(version) => write!(f, "topic-{version:020}"),
            Self::Start(offset) => write!(f, "start-{offset:020}"),
            Self::Records(Upload { start_offset, end_offset, view, nonce, .. }) => {
                write!(f, "{start_offset:020}-{end_offset:020}-{view}-{nonce:016x}")
            }
        }
    }
}

impl Listing {
    /// The objects that are ours, with their sizes.
    pub(crate) fn names(&self) -> impl Iterator<Item = (Name, u64)> {
        self.objects.iter().filter_map(|(text, bytes)| Some((Name::parse(text)?, *bytes)))
    }

    /// The version and the size of the latest manifest.
    pub(crate) fn manifest(&self) -> Option<(u64, u64)> {
        let manifest =
            |(name, bytes)| if let Name::Manifest(it) = name { Some((it, bytes)) } else { None };
        self.names().filter_map(manifest).max()
    }

    pub(crate) fn start(&self) -> u64 {
        let start = |(name, _)| if let Name::Start(offset) = name { Some(offset) } else { None };
        self.names().filter_map(start).max().unwrap_or(0)
    }

    /// The objects that hold a partition's records from `from` on, as far as can be told without its
    /// log. A deposed primary's may hold records that were lost since, so a later view wins.
    pub(crate) fn chain(&self, from: u64) -> Result<Vec<Upload>, std::ops::Range<u64>> {
        let upload = |(name, bytes)| match name {
            Name::Records(upload) => Some(Upload { bytes, ..upload }),
            _ => None,
        };
        let mut left: Vec<_> = self.names().filter_map(upload).collect();
        left.sort_by_key(|it| (it.start_offset, it.nonce));
        let (mut left, mut chain) = (left.into_iter().peekable(), Vec::<Upload>::new());
        loop {
            let (at, view) = chain.last().map_or((from, 0), |last| (last.end_offset, last.view));
            let is_current = |it: &Upload| it.end_offset > at && it.view >= view;
            let reaching = std::iter::from_fn(|| left.next_if(|it| it.start_offset <= at));
            match reaching.filter(is_current).max_by_key(|it| (it.view, it.end_offset)) {
                Some(next) => chain.push(next),
                None => {
                    return left.find(is_current).map_or(Ok(chain), |it| Err(at..it.start_offset));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chain(from: u64, all: &[(u64, u64, u64)]) -> Result<Vec<u64>, std::ops::Range<u64>> {
        let name = |(nonce, &(start_offset, end_offset, view)): (u64, _)| {
            (
                Name::of(&Upload { start_offset, end_offset, view, nonce, ..Default::default() })
                    .to_string(),
                1,
            )
        };
        let strangers = ["1-2-3-4", "start-7", "notes.txt"].map(|name| (name.to_owned(), 1));
        let objects = (0..).zip(all).map(name).chain(strangers).collect();
        let chain = Listing { objects, folders: Vec::new() }.chain(from)?;
        Ok(chain.iter().map(|it| it.nonce).collect())
    }

    #[test]
    fn a_chain_passes_over_a_deposed_primarys_objects() {
        assert_eq!(chain(0, &[(0, 9, 1), (0, 5, 2), (5, 12, 2), (9, 20, 1)]), Ok(vec![1, 2]));
        assert_eq!(chain(3, &[(0, 2, 0), (2, 5, 0), (2, 8, 0), (5, 9, 0)]), Ok(vec![2, 3]));
        assert_eq!(chain(4, &[]), Ok(vec![]));
    }

    #[test]
    fn a_missing_object_is_no_end() {
        assert_eq!(chain(0, &[(0, 5, 1), (9, 12, 1)]), Err(5..9));
        assert_eq!(chain(0, &[(5, 9, 1)]), Err(0..5));
    }

    #[test]
    fn only_a_folder_that_we_would_name_so_is_a_topics() {
        assert!(is_topic_folder(&topic_folder(7, 12)));
        assert!(!["7/12", "default/orders", "../1", ""].into_iter().any(is_topic_folder));
    }
}
