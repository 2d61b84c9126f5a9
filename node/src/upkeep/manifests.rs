//! The controller's work with the object store: it keeps each tiered topic's description there, for
//! a restore, and deletes the objects of deleted topics and removed partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::peer::{Elastic, StoredTopic};
use stamplog_proto::v1::Error;
use stamplog_storage::GroupId;
use tokio::time::{sleep, sleep_until};

use super::rounds::Rounds;
use crate::broker::Broker;
use crate::context::Context;
use crate::machine::{Catalog, Topic};
use crate::tier::Objects;
use crate::tier::names::{self, Name};

const RETRY: Duration = Duration::from_secs(1);

struct Keeper<'a> {
    broker: &'a Broker,
    objects: &'a Objects,
    cluster: u128,
    /// The catalog that the last look was at.
    seen: Arc<Catalog>,
    /// For each tiered topic, the version of its manifest, and how many partitions are removed.
    written: BTreeMap<u64, (u64, usize)>,
    rounds: Rounds,
}

pub(crate) async fn tend_store(context: Arc<Context>, broker: Arc<Broker>) {
    let (objects, cluster) = (&context.tier.objects, broker.cluster_id());
    let mut keeper = None;
    while objects.check_present().is_ok() {
        sleep_until(context.next_beat()).await;
        if broker.controller() != Some(context.id()) {
            keeper = None;
            context.tier.set_problem(GroupId::METADATA, None);
            continue;
        }
        let keeper = keeper.get_or_insert_with(|| {
            let (seen, written) = Default::default();
            Keeper { broker: &broker, objects, cluster, seen, written, rounds: Rounds::begin() }
        });
        let problem = keeper.look().await.err().map(|error| error.message);
        if context.tier.set_problem(GroupId::METADATA, problem.clone())
            && let Some(problem) = &problem
        {
            tracing::warn!("the upkeep of the object store has to wait: {problem}");
        }
        if problem.is_some() {
            sleep(RETRY).await;
        }
    }
}

impl Keeper<'_> {
    async fn look(&mut self) -> Result<(), Error> {
        self.follow().await?;
        if self.rounds.is_due() {
            // What is deleted meanwhile begins the rounds again.
            self.rounds.on_done();
            self.collect().await.inspect_err(|_| self.rounds = Rounds::begin())?;
        }
        Ok(())
    }

    /// Brings the manifests up to date.
    async fn follow(&mut self) -> Result<(), Error> {
        let catalog = self.broker.catalog();
        for id in catalog.changed_since(&self.seen) {
            match catalog.with_id(id) {
                Ok(topic) => self.describe(topic).await?,
                Err(_) if self.written.remove(&id).is_some() => self.rounds = Rounds::begin(),
                Err(_) if self.seen.with_id(id).is_ok_and(|it| it.settings.tiered) => {
                    self.rounds = Rounds::begin()
                }
                Err(_) => {}
            }
        }
        // A topic may have come and gone between two looks.
        if catalog.end_offset() > self.seen.end_offset() + 1 {
            self.rounds = Rounds::begin();
        }
        self.seen = catalog;
        Ok(())
    }

    async fn describe(&mut self, topic: &Topic) -> Result<(), Error> {
        let written = self.written.get(&topic.id).copied().unwrap_or_default();
        if !topic.settings.tiered || written.0 == topic.version {
            return Ok(());
        }
        let folder = names::topic_folder(self.cluster, topic.id);
        self.objects.check_anchor(self.cluster).await?;
        self.objects.put_manifest(&folder, &manifest(topic)).await?;
        let is_older = |name: &Name| matches!(*name, Name::Manifest(it) if it < topic.version);
        self.delete_from(&folder, is_older).await?;
        let removed = topic.partitions as usize - topic.groups().count();
        if removed > written.1 {
            self.rounds = Rounds::begin();
        }
        self.written.insert(topic.id, (topic.version, removed));
        Ok(())
    }

    async fn collect(&mut self) -> Result<(), Error> {
        let catalog = self.seen.clone();
        for id in self.numbered(&names::cluster_folder(self.cluster)).await? {
            let (folder, topic) = (names::topic_folder(self.cluster, id), catalog.with_id(id).ok());
            let is_deleted = catalog.is_deleted(id);
            if is_deleted {
                self.delete_from(&folder, |_| true).await?;
            } else if topic.is_none_or(|topic| topic.groups().count() == topic.partitions as usize)
            {
                continue;
            }
            for partition in self.numbered(&folder).await? {
                if is_deleted || topic.is_some_and(|it| it.removed_at(partition as u32).is_some()) {
                    self.delete_from(&format!("{folder}/{partition}"), |_| true).await?;
                    // A large deletion must not hold up the other topics' manifests.
                    self.follow().await?;
                }
            }
        }
        Ok(())
    }

    /// The folders in `folder` that have numbers for names.
    async fn numbered(&self, folder: &str) -> Result<Vec<u64>, Error> {
        let folders = self.objects.list(folder).await?.folders;
        Ok(folders.iter().filter_map(|name| name.parse().ok()).collect())
    }

    async fn delete_from(
        &self,
        folder: &str,
        is_meant: impl Fn(&Name) -> bool,
    ) -> Result<(), Error> {
        let listing = self.objects.list(folder).await?;
        let names = listing
            .names()
            .map(|(name, _)| name)
            .filter(is_meant)
            .map(|it| it.to_string())
            .collect();
        self.objects.delete(folder, names).await
    }
}

/// It leaves out a scale event that is under way, whose successors have no records yet.
pub(super) fn manifest(topic: &Topic) -> StoredTopic {
    let mut stored = StoredTopic { cohorts: Vec::new(), ..topic.to_stored() };
    if let (Some(described), Some(Elastic { ranges: Some(ranges), events })) =
        (&mut stored.topic, &mut stored.elastic)
        && ranges.opened() < described.partitions
    {
        described.partitions = ranges.opened();
        ranges.partitions.truncate(described.partitions as usize);
        events.pop();
    }
    stored
}
