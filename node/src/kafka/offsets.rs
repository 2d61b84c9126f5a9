//! ListOffsets and OffsetForLeaderEpoch. Each answer waits for a quorum round.

use stamplog_proto::kafka::{
    Code, EpochEnd, EpochEnds, EpochPartition, Head, ListOffsetsPartition, ListOffsetsRequest,
    ListOffsetsResponse, ListedOffset, ListedOffsets, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};
use stamplog_proto::v1::{Error, Right};
use stamplog_storage::GroupId;
use stamplog_vsr::View;

use super::fetch::isolation;
use super::items::each_by;
use super::names::{Found, leader_epoch};
use super::{Session, errors};
use crate::broker::Isolation;

/// These share their quorum rounds.
const PARTITIONS_AT_ONCE: usize = 256;

/// The times that stand for something else.
const END: i64 = -1;
const START: i64 = -2;
const LATEST_TIMESTAMP: i64 = -3;

impl Session {
    pub(super) async fn list_offsets(
        &self,
        _: &Head,
        request: ListOffsetsRequest,
    ) -> ListOffsetsResponse {
        let named = request
            .topics
            .iter()
            .map(|topic| (&*topic.name, topic.partitions.iter().map(|it| it.index).max()));
        let (names, mut response) =
            (self.names_for(named.collect()).await, ListOffsetsResponse::default());
        for topic in &request.topics {
            let found = names.find(Right::Describe, &topic.name);
            let partitions = each_by(PARTITIONS_AT_ONCE, topic.partitions.iter().collect(), |it| {
                self.list_offset(&found, it, isolation(request.isolation_level))
            })
            .await;
            response.topics.push(ListedOffsets { name: topic.name.clone(), partitions });
        }
        response
    }

    async fn list_offset(
        &self,
        topic: &Found<'_>,
        wanted: &ListOffsetsPartition,
        isolation: Isolation,
    ) -> ListedOffset {
        let none = ListedOffset { index: wanted.index, ..Default::default() };
        let (group, view) = match self.led(topic, wanted.index, wanted.current_leader_epoch) {
            Ok(_) if wanted.timestamp < LATEST_TIMESTAMP => {
                return ListedOffset { error_code: Code::UNSUPPORTED_VERSION, ..none };
            }
            Ok(led) => led,
            Err(error_code) => return ListedOffset { error_code, ..none },
        };
        match Box::pin(self.offset_at(group, wanted.timestamp, isolation)).await {
            Ok(Some((offset, timestamp))) => {
                // The view may have ended meanwhile, below the offset that was found.
                let is_same = self.broker.led_view(group).is_ok_and(|now| now == view);
                let leader_epoch = if is_same { leader_epoch(view) } else { -1 };
                ListedOffset { offset: offset as i64, timestamp, leader_epoch, ..none }
            }
            Ok(None) => none,
            Err(error) => ListedOffset { error_code: errors::code(&error), ..none },
        }
    }

    async fn offset_at(
        &self,
        group: GroupId,
        time: i64,
        isolation: Isolation,
    ) -> Result<Option<(u64, i64)>, Error> {
        let progress = self.broker.extent(group).await?;
        let offsets = progress.start.0..isolation.end(&progress).0;
        match time {
            END => Ok(Some((offsets.end, -1))),
            START => Ok(Some((offsets.start, -1))),
            LATEST_TIMESTAMP => self.broker.latest_dated(group, &offsets).await,
            _ => self.broker.first_since(group, &offsets, time).await,
        }
    }

    pub(super) async fn offset_for_leader_epoch(
        &self,
        _: &Head,
        request: OffsetForLeaderEpochRequest,
    ) -> OffsetForLeaderEpochResponse {
        let named = request
            .topics
            .iter()
            .map(|topic| (&*topic.name, topic.partitions.iter().map(|it| it.index).max()));
        let names = self.names_for(named.collect()).await;
        let mut response = OffsetForLeaderEpochResponse::default();
        for topic in &request.topics {
            let found = names.find(Right::Describe, &topic.name);
            let partitions = each_by(PARTITIONS_AT_ONCE, topic.partitions.iter().collect(), |it| {
                self.epoch_end(&found, it)
            })
            .await;
            response.topics.push(EpochEnds { name: topic.name.clone(), partitions });
        }
        response
    }

    async fn epoch_end(&self, topic: &Found<'_>, wanted: &EpochPartition) -> EpochEnd {
        let &EpochPartition { index, current_leader_epoch, leader_epoch } = wanted;
        let none = EpochEnd { index, ..Default::default() };
        let (group, view) = match (self.led(topic, index, current_leader_epoch), leader_epoch) {
            (Err(error_code), _) => return EpochEnd { error_code, ..none },
            (_, ..0) => return none,
            (Ok((group, _)), epoch) => (group, View(epoch as u64)),
        };
        match Box::pin(self.broker.end_of_view(group, view)).await {
            Ok(Some(end)) => EpochEnd { leader_epoch, end_offset: end.0 as i64, ..none },
            Ok(None) => none,
            Err(error) => EpochEnd { error_code: errors::code(&error), ..none },
        }
    }
}
