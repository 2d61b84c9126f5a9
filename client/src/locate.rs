//! Finds a topic's partitions by its name.

use std::fmt::Display;
use std::ops::Range;

use stamplog_proto::name::TopicName;
use stamplog_proto::v1::get_offsets_request::Find;
use stamplog_proto::v1::{
    self, ErrorCode, GetOffsetsRequest, GetOffsetsResponse, KeyRange, KeyRanges, LocateRequest,
    TruncateRequest, locate_request,
};

use crate::call::Call;
use crate::pool::Pool;
use crate::route::Route;
use crate::{Error, ErrorKind};

/// Keeps a batch's length within the 31 bits that the format has for it.
const MAX_RECORD_BYTES: u64 = 1 << 30;

/// A topic as a producer or a reader sees it. A later topic of the same name is another one.
#[derive(Clone, Debug)]
pub(crate) struct Located {
    pub(crate) name: TopicName,
    pub(crate) id: u64,
    /// By partition. There is at least one.
    pub(crate) routes: Vec<Route>,
    pub(crate) max_record_bytes: usize,
    pub(crate) rules: Rules,
    /// If it is elastic. There is one for each route.
    pub(crate) ranges: Option<KeyRanges>,
}

/// What a topic's settings ask of its producers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) needs_keys: bool,
    /// `usize::MAX` if the topic has no limit of its own.
    pub(crate) max_batch_bytes: usize,
}

impl Rules {
    pub(crate) fn of(topic: &v1::Topic) -> Self {
        let settings = topic.settings.unwrap_or_default();
        let limit = settings.max_batch_bytes.and_then(|bytes| usize::try_from(bytes).ok());
        Self { needs_keys: settings.compact(), max_batch_bytes: limit.unwrap_or(usize::MAX) }
    }
}

impl Located {
    pub(crate) async fn find(pool: &Pool, name: TopicName) -> Result<Self, Error> {
        let topic = Some(locate_request::Topic::Name(name.to_string()));
        let request = &LocateRequest { topic, ..LocateRequest::default() };
        let mut response = Call::read(format!("could not locate {name}"))
            .run(pool, |mut stub| async move { stub.locate(request.clone()).await })
            .await?;
        pool.learn(&response.nodes);

        response.routes.sort_by_key(|route| route.partition);
        let routes: Option<Vec<_>> = (0..)
            .zip(&response.routes)
            .map(|(partition, route)| Route::new(route).filter(|_| route.partition == partition))
            .collect();
        let max_record_bytes = response.max_record_bytes.min(MAX_RECORD_BYTES) as usize;
        let ranges = response.ranges;
        let routes =
            routes.filter(|all| ranges.as_ref().is_none_or(|it| it.is_valid(all.len() as u32)));
        match (response.topic, routes) {
            (Some(topic), Some(routes))
                if !routes.is_empty() && routes.len() == topic.partitions as usize =>
            {
                Ok(Self {
                    name,
                    id: topic.id,
                    routes,
                    max_record_bytes,
                    rules: Rules::of(&topic),
                    ranges,
                })
            }
            _ => {
                Err(Error::new(ErrorKind::Damaged, format!("the routes of {name} are incomplete")))
            }
        }
    }

    pub(crate) fn partitions(&self) -> u32 {
        self.routes.len() as u32
    }

    /// Later partitions have no record yet, so a reader begins each at its start.
    pub(crate) fn opened_partitions(&self) -> u32 {
        self.ranges.as_ref().map_or(self.partitions(), KeyRanges::opened)
    }

    pub(crate) fn range(&self, partition: u32) -> Option<&KeyRange> {
        self.ranges.as_ref()?.get(partition)
    }

    /// For a write to a partition of the caller's choice, which a scale event may seal at any time.
    pub(crate) fn check_fixed(&self) -> Result<(), Error> {
        let why = || {
            format!(
                "{} is elastic, so a write cannot name its partition; give the records keys",
                self.name
            )
        };
        self.ranges.as_ref().map_or(Ok(()), |_| Err(Error::invalid(why())))
    }

    /// It rises with each change of the partitions.
    pub(crate) fn version(&self) -> (u32, u64) {
        (self.partitions(), self.ranges.as_ref().map_or(0, |ranges| ranges.version))
    }

    pub(crate) fn route(&self, partition: u32) -> Result<&Route, Error> {
        let unknown = || unknown_partition(&self.name, partition, self.partitions());
        self.routes.get(partition as usize).ok_or_else(unknown)
    }

    pub(crate) async fn offsets(&self, pool: &Pool, partition: u32) -> Result<Range<u64>, Error> {
        let offsets = self.find_offset(pool, partition, None, true).await?;
        Ok(offsets.start_offset..offsets.end_offset)
    }

    pub(crate) async fn truncate(
        &self,
        pool: &Pool,
        partition: u32,
        offset: u64,
    ) -> Result<u64, Error> {
        let request = TruncateRequest { topic_id: self.id, partition, offset };
        let response =
            Call::write(format!("could not truncate partition {partition} of {}", self.name))
                .starting_at(self.route(partition)?.target())
                .run(pool, |mut stub| async move { stub.truncate(request).await })
                .await?;
        Ok(response.start_offset)
    }

    pub(crate) async fn find_offset(
        &self,
        pool: &Pool,
        partition: u32,
        find: Option<Find>,
        read_uncommitted: bool,
    ) -> Result<GetOffsetsResponse, Error> {
        let request = GetOffsetsRequest { topic_id: self.id, partition, find, read_uncommitted };
        let what = format!("could not get the offsets of partition {partition} of {}", self.name);
        Call::read(what)
            .starting_at(self.route(partition)?.target())
            .run(pool, |mut stub| async move { stub.get_offsets(request).await })
            .await
    }
}

pub(crate) fn unknown_partition(topic: &TopicName, partition: u32, partitions: u32) -> Error {
    let message = format!("{topic} has no partition {partition}; its last is {}", partitions - 1);
    Error::coded(ErrorCode::UnknownPartition, message)
}

pub(crate) fn deleted(topic: impl Display) -> Error {
    Error::coded(ErrorCode::UnknownTopic, format!("the topic {topic} has been deleted"))
}
