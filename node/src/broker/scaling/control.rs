//! The controller takes each elastic topic through its scale events.
//!
//! It keeps nothing that the next controller needs: an event that has begun is in the metadata, and
//! each of its steps may be repeated, however late.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use stamplog_proto::peer::scale::Step;
use stamplog_proto::peer::{
    BeginScale, FinishScale, Load, LoadsRequest, RemovePartition, settle_request,
};
use stamplog_proto::v1::key_range::Phase;
use stamplog_proto::v1::{Error, ScaleEvent};
use stamplog_storage::GroupId;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::policy;
use crate::broker::Broker;
use crate::config::BEAT;
use crate::machine::{Catalog, PARTITIONS, Topic};

const LOADS_WAIT: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// While an event is under way.
const POLL: Duration = Duration::from_millis(20);

impl Broker {
    pub(crate) async fn scale_topics(self: Arc<Self>) {
        let (mut catalogs, mut seen) =
            (self.context.catalog.subscribe(), Arc::<Catalog>::default());
        let mut topics = FuturesUnordered::new();
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            let changed = catalog.changed_since(&seen);
            for &id in changed.iter().filter(|&&id| seen.with_id(id).is_err()) {
                if catalog.with_id(id).is_ok_and(|topic| topic.layout.is_some()) {
                    topics.push(self.tend_topic(id));
                }
            }
            let is_open = |group: &GroupId| {
                let range =
                    catalog.with_id(group.topic).ok().and_then(|it| it.range(group.partition));
                range.is_some_and(|range| range.phase() == Phase::Open)
            };
            self.meters.0.lock().unwrap().retain(|group, _| is_open(group));
            seen = catalog;
            tokio::select! {
                biased;
                Some(()) = topics.next() => {}
                changed = catalogs.changed() => changed.expect("the context holds the sender"),
            }
        }
    }

    /// Runs on every node for as long as the topic exists, and acts on the controller.
    async fn tend_topic(&self, id: u64) {
        // Since when each sealed partition has been seen to be empty.
        let mut emptied = BTreeMap::new();
        while let Ok(topic) = self.topic_with_id(id) {
            let window = Duration::from_millis(topic.settings.scaling.window_ms);
            let mut pause = (window / 8).clamp(BEAT, LONGEST_PAUSE);
            if self.controller() != Some(self.context.id()) {
                emptied.clear();
                sleep_until(self.context.next_beat()).await;
                continue;
            }
            let loads = self.gather_loads(id).await;
            let outcome = match topic.layout.as_ref().and_then(|layout| layout.pending()) {
                Some(event) => {
                    pause = POLL;
                    self.finish_event(&topic, event, &loads).await
                }
                None => self.next_step(&topic, &loads, &mut emptied, window).await,
            };
            if let Err(error) = outcome {
                tracing::debug!("the scaling of {} has to wait: {}", topic.name, error.message);
            }
            let mut catalogs = self.context.catalog.subscribe();
            let changed =
                catalogs.wait_for(|it| it.with_id(id).map(|it| it.version) != Ok(topic.version));
            tokio::select! {
                biased;
                _ = changed => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// By partition, from the primary with the latest view.
    async fn gather_loads(&self, topic: u64) -> BTreeMap<u32, Load> {
        let ask = |node| async move {
            let request = LoadsRequest { sender: Some(self.context.roster.sender()), topic };
            let mut client = self.context.liveness.client(node)?;
            Some(timeout(LOADS_WAIT, client.loads(request)).await.ok()?.ok()?.into_inner())
        };
        let asked: Vec<_> = self.context.roster.others().map(ask).collect();
        let answers = join_all(asked).await.into_iter().flatten().chain([self.loads(topic)]);
        let mut loads: Vec<_> = answers.flat_map(|answer| answer.loads).collect();
        loads.sort_by_key(|load| load.view);
        loads.into_iter().map(|load| (load.partition, load)).collect()
    }

    async fn finish_event(
        &self,
        topic: &Topic,
        event: &ScaleEvent,
        loads: &BTreeMap<u32, Load>,
    ) -> Result<(), Error> {
        let ScaleEvent { parents, children, cause, .. } = event;
        // Writers wait from the first closing until the successors take their records.
        if !parents.iter().chain(children).all(|partition| loads.contains_key(partition)) {
            return Ok(());
        }
        let close = |&partition: &u32| {
            self.settle_at_primary(
                GroupId { topic: topic.id, partition },
                settle_request::Step::Close(true),
            )
        };
        let closed = try_join_all(parents.iter().map(close).collect::<Vec<_>>()).await?;
        tracing::debug!("closed the parents {parents:?} of a scale event");
        let end_offsets = closed.iter().map(|answer| answer.closed_at).collect();
        self.scale(0, topic, Step::Finish(FinishScale { first_child: children[0], end_offsets }))
            .await?;
        tracing::info!(
            "in {}, the partitions {children:?} follow {parents:?}: {cause}",
            topic.name
        );
        if topic.partitions > PARTITIONS.end() / 10 * 9 {
            let (name, left) = (&topic.name, PARTITIONS.end() - topic.partitions);
            tracing::warn!(
                "{name} has {left} partition numbers left; lengthen its scale window, or move on to a new topic"
            );
        }
        Ok(())
    }

    async fn next_step(
        &self,
        topic: &Topic,
        loads: &BTreeMap<u32, Load>,
        emptied: &mut BTreeMap<u32, Instant>,
        window: Duration,
    ) -> Result<(), Error> {
        let mut begun = Ok(());
        if let Some(begin) =
            policy::decide(&topic.elastic_layout()?.ranges, &topic.settings.scaling, loads)
        {
            let begin = Step::Begin(BeginScale { time_ms: self.now_ms(), ..begin });
            begun = self.scale(0, topic, begin).await.map(drop);
            if begun.is_ok() {
                return begun;
            }
        }
        // It stays for a window, in which it answers the producers that have yet to hear of its seal.
        emptied
            .retain(|partition, _| loads.get(partition).is_some_and(|it| it.emptied_at.is_some()));
        for (&partition, load) in loads {
            if let Some(final_offset) = load.emptied_at
                && emptied.entry(partition).or_insert_with(Instant::now).elapsed() >= window
            {
                self.scale(0, topic, Step::Remove(RemovePartition { partition, final_offset }))
                    .await?;
                tracing::info!(
                    "removed partition {partition} of {}, which is sealed and empty",
                    topic.name
                );
            }
        }
        begun
    }
}
