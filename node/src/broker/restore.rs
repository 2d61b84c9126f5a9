//! Makes a topic from what the object store has of one. Its partitions' primaries then fill them.

use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::{CreateTopic, Origin, StoredTopic};
use stamplog_proto::v1::key_range::Phase;
use stamplog_proto::v1::{self, Error, ErrorCode, RestoreTopicRequest};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Broker;
use super::metadata::reused_request_id;
use crate::machine::{Catalog, PARTITIONS};
use crate::tier::names::is_topic_folder;

const AT_ONCE: usize = 32;
const LISTED_CHOICES: usize = 10;
const LISTED_WARNINGS: usize = 100;

impl Broker {
    pub(crate) async fn restore_topic(
        &self,
        request: RestoreTopicRequest,
    ) -> Result<v1::RestoreTopicResponse, Error> {
        let RestoreTopicRequest { topic: name, from, replicas, request_id } = request;
        let parsed = Catalog::parse_name(&name)?;
        self.context.tier.objects.check_present()?;
        // The store may since have the new topic too, under the same name.
        let catalog = self.confirmed_catalog().await?;
        if let Some(outcome) = catalog.outcome(request_id) {
            let topic = Some(outcome.clone()?.topic.ok_or_else(reused_request_id)?);
            return Ok(v1::RestoreTopicResponse { topic, warnings: Vec::new() });
        } else if catalog.named(&parsed).is_ok() {
            let why =
                format!("topic {parsed} exists already; restore under another name, with --from");
            return Err(Error::new(ErrorCode::TopicExists, why));
        }
        let (folder, stored) =
            self.find_stored(if from.is_empty() { &name } else { &from }).await?;
        let (topic, mut elastic) = (stored.topic.unwrap_or_default(), stored.elastic);

        let partitions = 0..topic.partitions.min(*PARTITIONS.end());
        let ends = stream::iter(partitions).map(|partition| self.stored_end(&folder, partition));
        let ends: Vec<_> = ends.buffered(AT_ONCE).try_collect().await?;
        let mut warnings = Vec::new();
        let ranges =
            elastic.iter_mut().flat_map(|it| &mut it.ranges).flat_map(|it| &mut it.partitions);
        for ((partition, range), end) in (0..).zip(ranges).zip(ends) {
            // Readers would wait for ever at a sealed partition whose last records never went up.
            if range.phase() == Phase::Sealed && end < range.end_offset {
                warnings.push(format!(
                    "the store lacks the offsets {end} to {} of partition {partition}, so some keys \
                     miss records from before those in its successors",
                    range.end_offset - 1
                ));
                range.end_offset = end;
            }
        }
        let folders = self.context.tier.objects.list(&folder).await?.folders;
        let later =
            folders.iter().filter(|it| it.parse::<u32>().is_ok_and(|it| it >= topic.partitions));
        warnings.extend(later.map(|it| {
            format!("{folder}/{it} is left out: the topic's manifest is older than that partition")
        }));
        warnings.truncate(LISTED_WARNINGS);

        let replicas = replicas.unwrap_or(topic.replicas.min(self.usable_nodes().len() as u32));
        let create = CreateTopic {
            name,
            partitions: topic.partitions,
            replicas,
            persisted: topic.durability() == v1::Durability::Persisted,
            settings: topic.settings,
            nodes: self.placement(replicas as usize),
            assigned: false,
            notes: stored.notes,
            origin: Some(Origin { folder, partitions: topic.partitions }),
            elastic,
        };
        Catalog::check_creation(&create)?;
        self.anchor_store().await?;
        let topic = self.change_topic(request_id, Change::CreateTopic(create)).await?;
        warnings.iter().for_each(|warning| tracing::warn!("restoring {parsed}: {warning}"));
        Ok(v1::RestoreTopicResponse { topic: Some(topic), warnings })
    }

    /// Where a partition's uploaded records end.
    async fn stored_end(&self, folder: &str, partition: u32) -> Result<u64, Error> {
        let listing = self.context.tier.objects.list(&format!("{folder}/{partition}")).await?;
        let chain = listing.chain(listing.start()).map_err(|lacking| {
            let why = format!(
                "{folder}/{partition} has no object with the offsets {} to {}; put it back, or delete \
                 the later ones",
                lacking.start,
                lacking.end - 1
            );
            Error::new(ErrorCode::Damaged, why)
        })?;
        Ok(chain.last().map_or(listing.start(), |last| last.end_offset))
    }

    /// The one topic in the store that has this name, or this folder.
    async fn find_stored(&self, from: &str) -> Result<(String, StoredTopic), Error> {
        let objects = &self.context.tier.objects;
        let unknown =
            || Error::new(ErrorCode::UnknownTopic, format!("the object store has no topic {from}"));
        if is_topic_folder(from) {
            return Ok((from.to_owned(), objects.manifest(from).await?.ok_or_else(unknown)?));
        }
        let (name, mut folders) = (&Catalog::parse_name(from)?, Vec::new());
        for cluster in objects.list("").await?.folders {
            if is_topic_folder(&format!("{cluster}/0")) {
                let topics = objects.list(&cluster).await?.folders;
                folders.extend(topics.iter().map(|topic| format!("{cluster}/{topic}")));
            }
        }
        folders.retain(|folder| is_topic_folder(folder));
        folders.sort();
        let read = |folder: String| async move {
            let is_named = |it: &v1::Topic| it.stream == name.stream() && it.name == name.topic();
            let stored = objects.manifest(&folder).await?;
            Ok::<_, Error>(
                stored.filter(|it| it.topic.as_ref().is_some_and(is_named)).map(|it| (folder, it)),
            )
        };
        let found: Vec<_> = stream::iter(folders).map(read).buffered(AT_ONCE).try_collect().await?;
        let mut found: Vec<_> = found.into_iter().flatten().collect();
        if found.len() > 1 {
            let folders: Vec<_> =
                found.iter().take(LISTED_CHOICES).map(|(folder, _)| &**folder).collect();
            let why = format!(
                "the object store has {} topics named {name}; choose one with --from: {}",
                found.len(),
                folders.join(", ")
            );
            return Err(Error::new(ErrorCode::InvalidArgument, why));
        }
        found.pop().ok_or_else(unknown)
    }
}
