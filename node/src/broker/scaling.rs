//! Elastic topics: what their partitions' primaries do, and scale events by hand.

mod control;
mod meter;
mod policy;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use stamplog_proto::batch::{BatchHeader, Codec};
use stamplog_proto::keys::even_cuts;
use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::scale::Step;
use stamplog_proto::peer::{BeginScale, Changed, Control, Load, LoadsResponse, Scale};
use stamplog_proto::v1::key_range::Phase;
use stamplog_proto::v1::{Error, ErrorCode, Rates, ScaleEvent, ScaleTopicRequest};
use stamplog_storage::GroupId;
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Offset, View};
use tokio::time::{Instant, timeout};

use super::Broker;
use super::metadata::{PATIENCE, reused_request_id};
use crate::machine::{Scaling, Topic};
use meter::Meter;

/// How long a call waits for a scale event, before its client should ask again.
const EVENT_WAIT: Duration = Duration::from_secs(1);

/// For the open partitions that this node leads, or has led.
#[derive(Default)]
pub(super) struct Meters(Mutex<BTreeMap<GroupId, Meter>>);

impl Meters {
    fn with<T>(
        &self,
        group: GroupId,
        view: View,
        scaling: &Scaling,
        act: impl FnOnce(&mut Meter) -> T,
    ) -> T {
        let (mut all, new) = (self.0.lock().unwrap(), || Meter::new(view, scaling, Instant::now()));
        let meter = all.entry(group).or_insert_with(new);
        if !meter.is_for(view, scaling) {
            *meter = new();
        }
        act(meter)
    }
}

impl Broker {
    /// Refuses a write to a partition that is yet to open or is gone, and says whether it is sealed.
    pub(super) async fn check_phase(&self, group: GroupId) -> Result<bool, Error> {
        let range = || {
            self.context.catalog.borrow().with_id(group.topic).ok()?.range(group.partition).copied()
        };
        let Some(mut known) = range() else { return Ok(false) };
        if known.phase() == Phase::Pending {
            // The client may have heard from another node that it is open.
            Box::pin(self.current_catalog(PATIENCE)).await?;
            known = range().unwrap_or(known);
        }
        let (code, state) = match known.phase() {
            Phase::Open => return Ok(false),
            Phase::Sealed => return Ok(true),
            Phase::Pending => (ErrorCode::Unavailable, "is not open yet"),
            Phase::Removed if known.end_offset == 0 => (ErrorCode::PartitionSealed, "is sealed"),
            Phase::Removed => (ErrorCode::PartitionRemoved, "has been sealed and removed"),
        };
        Err(Error::new(code, format!("{} {state}", self.context.describe(group))))
    }

    /// Counts a batch, and now and then looks at its keys.
    pub(super) async fn meter(
        &self,
        group: GroupId,
        scaling: &Scaling,
        batch: &Bytes,
        header: &BatchHeader,
    ) {
        let Ok(view) = self.led_view(group) else { return };
        let (bytes, records) = (batch.len() as u64, header.records.into());
        if !self.meters.with(group, view, scaling, |it| it.count(bytes, records, Instant::now())) {
            return;
        }
        let (batch, by, seed) = (batch.clone(), scaling.by, self.context.environment.random());
        let sample = move || meter::sample(&batch, by, seed);
        let samples =
            if header.codec == Codec::None { sample() } else { self.decompressing(sample).await };
        self.meters.with(group, view, scaling, |meter| meter.add(samples));
    }

    /// For an open partition of an elastic topic that this node leads.
    pub(super) fn rates(&self, group: GroupId) -> Option<Rates> {
        let (topic, view) = (self.topic_with_id(group.topic).ok()?, self.led_view(group).ok()?);
        topic.range(group.partition).filter(|range| range.phase() == Phase::Open)?;
        Some(
            self.meters.with(group, view, &topic.settings.scaling, |it| it.rates(Instant::now()).0),
        )
    }

    pub(crate) fn loads(&self, topic: u64) -> LoadsResponse {
        let Ok(topic) = self.topic_with_id(topic) else { return LoadsResponse::default() };
        let (scaling, open) =
            (&topic.settings.scaling, topic.layout.as_ref().map_or(0, |it| it.ranges.open().len()));
        let load = |group: GroupId| {
            let (range, (progress, _)) = (topic.range(group.partition)?, self.served(group).ok()?);
            let is_emptied =
                range.sealed_at().is_some_and(|end| progress.start.0 >= end) && !progress.has_open;
            let mut load = Load {
                partition: group.partition,
                view: progress.view.0,
                is_closed: progress.closed_at.is_some(),
                emptied_at: is_emptied.then_some(progress.commit.end_offset.0),
                ..Load::default()
            };
            if range.phase() == Phase::Open {
                self.meters.with(group, progress.view, scaling, |meter| {
                    let (rates, is_ripe) = meter.rates(Instant::now());
                    (load.rates, load.is_ripe) = (Some(rates), is_ripe);
                    load.cuts = meter.cuts(range, scaling.pieces(open));
                });
            }
            Some(load)
        };
        LoadsResponse { loads: topic.groups().filter_map(load).collect() }
    }

    /// As the primary: ends the partition's records for good, and gives where.
    pub(super) async fn close(&self, group: GroupId) -> Result<Offset, Error> {
        let (progress, watch) = self.served(group)?;
        if Bug::SealWithoutClosing.is_planted() {
            return Ok(progress.commit.end_offset);
        }
        self.control(group, Control { closes: true, ..Control::default() }).await?;
        // The answer may come before the progress that shows the same commit.
        self.confirmed(group).await?;
        let closed_at = watch.borrow().closed_at;
        closed_at.ok_or_else(|| self.absent(group))
    }

    async fn scale(&self, request_id: u64, topic: &Topic, step: Step) -> Result<Changed, Error> {
        let nodes = match step {
            Step::Begin(_) => self.placement(topic.replicas as usize),
            _ => Vec::new(),
        };
        self.change(
            request_id,
            Change::Scale(Scale { topic_id: topic.id, step: Some(step), nodes }),
        )
        .await
    }

    pub(crate) async fn scale_topic(
        &self,
        request: ScaleTopicRequest,
    ) -> Result<ScaleEvent, Error> {
        let ScaleTopicRequest { topic, partitions: parents, request_id } = request;
        let topic = self.topic_named(&topic).await?;
        let ranges = &topic.elastic_layout()?.ranges;
        let cuts = match parents[..] {
            [only] if let Some(range) = ranges.get(only) => {
                let pieces = topic.settings.scaling.pieces(ranges.open().len()).max(2);
                Some(even_cuts(range.low, range.high, pieces))
                    .filter(|cuts| !cuts.is_empty())
                    .ok_or_else(|| {
                        Error::new(
                            ErrorCode::InvalidArgument,
                            format!("partition {only} has only one hash"),
                        )
                    })?
            }
            _ => Vec::new(),
        };
        if self.catalog().outcome(request_id).is_none() {
            self.await_opening(&topic, topic.partitions - 1, ErrorCode::Unavailable).await?;
        }
        let begin = BeginScale { parents, cuts, time_ms: self.now_ms(), cause: "by hand".into() };
        let event = self.scale(request_id, &topic, Step::Begin(begin)).await?.scale_event;
        let event = event.ok_or_else(reused_request_id)?;
        self.await_opening(&topic, event.children[0], ErrorCode::OutcomeUnknown).await?;
        Ok(event)
    }

    async fn await_opening(
        &self,
        topic: &Topic,
        partition: u32,
        code: ErrorCode,
    ) -> Result<(), Error> {
        let mut catalog = self.context.catalog.subscribe();
        let is_pending =
            |it: &Topic| it.range(partition).is_some_and(|range| range.phase() == Phase::Pending);
        let opened = catalog.wait_for(|it| !it.with_id(topic.id).is_ok_and(|it| is_pending(it)));
        timeout(EVENT_WAIT, opened).await.map(drop).map_err(|_| {
            let why = format!(
                "a scale event of {} is under way, and waits for its partitions' primaries",
                topic.name
            );
            Error::new(code, why)
        })
    }
}
