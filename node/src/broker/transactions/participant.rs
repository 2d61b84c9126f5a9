//! A partition's side of a transaction's end.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use stamplog_proto::batch::Marker;
use stamplog_proto::peer::coordinator_call::Call;
use stamplog_proto::peer::settle_request::Step;
use stamplog_proto::peer::{ProducerEpoch, SettleResponse, TransactionEnd, TransactionSerials};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::GroupId;
use stamplog_vsr::Durability;
use stamplog_vsr::planted::Bug;

use crate::broker::Broker;
use crate::machine::{Intent, coordinator_of_producer, coordinators};
use crate::shard::Question;

/// A report has all producers with open transactions, and this many of the others.
const REPORTED_PRODUCERS: usize = 10_000;

/// What a partition knows of a producer.
#[derive(Clone, Copy, Default)]
pub(crate) struct ProducerReport {
    pub(crate) epoch: i16,
    /// The sequence of its last record, and when that was appended.
    pub(crate) last: Option<(i32, i64)>,
    /// The first offset of its open transaction.
    pub(crate) open_from: Option<u64>,
}

impl Broker {
    /// As the partition's primary. Each step may be repeated, however late.
    pub(crate) async fn settle(&self, group: GroupId, step: Step) -> Result<SettleResponse, Error> {
        let group = Self::partition(group.topic, group.partition)?;
        if let Some(removed) = self.removed(group) {
            return Ok(SettleResponse { has_lost: false, closed_at: removed.commit.end_offset.0 });
        }
        match step {
            Step::Close(_) => {
                Ok(SettleResponse { has_lost: false, closed_at: self.close(group).await?.0 })
            }
            Step::Prepare(since) => {
                match self.topic_with_id(group.topic)?.durability {
                    Durability::Persisted => _ = self.confirmed(group).await?,
                    Durability::Replicated => {
                        self.commit_order(group, Bytes::new(), Intent::Prepare).await?
                    }
                }
                let gap_end = self.question(group, Question::GapEnd).await?;
                Ok(SettleResponse {
                    has_lost: gap_end.0 > since && !Bug::CommitAcrossGap.is_planted(),
                    closed_at: 0,
                })
            }
            Step::End(end) => {
                self.write_marker(group, end).await.map(|()| SettleResponse::default())
            }
        }
    }

    async fn write_marker(&self, group: GroupId, end: TransactionEnd) -> Result<(), Error> {
        let ProducerEpoch { id: producer_id, epoch } = end.producer.unwrap_or_default();
        // Every replica stops at an entry that it cannot apply, so none may get into the log.
        let (0.., Ok(epoch @ 0..)) = (producer_id, i16::try_from(epoch)) else {
            return Err(Error::new(
                ErrorCode::InvalidArgument,
                "no producer has that id and epoch",
            ));
        };
        let marker = Marker { producer_id, epoch, serial: end.serial, commits: end.commits };
        let payload = marker.encode(self.context.environment.now_ms());
        self.commit_order(group, payload, Intent::End(marker)).await
    }

    /// Aborts what is open in a partition that this node leads, and over at its coordinator. If the
    /// coordinator has ended it here meanwhile, the second marker does nothing.
    pub(crate) async fn abort_orphans(&self, group: GroupId) -> Result<(), Error> {
        let open = self.question(group, Question::Open).await?;
        let serials = open.iter().map(|(id, open)| (*id, open.serial)).collect();
        let ended = self.find_ended(serials).await;
        for (id, open) in open.into_iter().filter(|(id, open)| ended.contains(&(*id, open.serial)))
        {
            tracing::debug!(%group, "aborting a transaction that its coordinator does not know");
            let producer = Some(ProducerEpoch { id, epoch: open.epoch.into() });
            self.write_marker(
                group,
                TransactionEnd { producer, serial: open.serial, commits: false },
            )
            .await?;
        }
        Ok(())
    }

    /// Those of these producers' transactions that are known to be over.
    pub(super) async fn find_ended(&self, all: Vec<(i64, u64)>) -> BTreeSet<(i64, u64)> {
        let mut ended = BTreeSet::new();
        for coordinator in coordinators() {
            let mut own = all.clone();
            own.retain(|(id, _)| coordinator_of_producer(*id) == coordinator);
            let serials: Vec<_> = own.iter().map(|(_, serial)| *serial).collect();
            if serials.is_empty() {
                continue;
            }
            let call = Call::FindEnded(TransactionSerials { serials: serials.clone() });
            let serials = match self.ask(coordinator, call).await {
                Ok(Some(answer)) => answer.ended.unwrap_or_default().serials,
                Ok(None) => serials,
                Err(_) => Vec::new(),
            };
            let serials = BTreeSet::from_iter(serials);
            ended.extend(own.into_iter().filter(|(_, serial)| serials.contains(serial)));
        }
        ended
    }

    /// By producer id.
    pub(crate) async fn describe_producers(
        &self,
        group: GroupId,
    ) -> Result<BTreeMap<i64, ProducerReport>, Error> {
        if self.removed(group).is_some() {
            return Ok(BTreeMap::new());
        }
        // A backup answers for its own copy, since Kafka's `find-hanging` asks one node for all it has.
        if self.led(group).is_ok() {
            self.extent(group).await?;
        }
        let producers =
            self.question(group, |it| Question::Producers(REPORTED_PRODUCERS, it)).await?;
        let report = |(id, epoch, sequence, time_ms)| {
            (id, ProducerReport { epoch, last: Some((sequence, time_ms)), open_from: None })
        };
        let mut reports: BTreeMap<_, _> = producers.into_iter().map(report).collect();
        for (id, open) in self.question(group, Question::Open).await? {
            let report = reports.entry(id).or_default();
            (report.epoch, report.open_from) = (open.epoch, open.first.map(|first| first.0));
        }
        Ok(reports)
    }
}
