//! A read in two steps. It waits with nothing in hand, so that thousands of long polls cannot all
//! bring their records to this node at once.

use std::sync::Arc;
use std::time::Duration;

use stamplog_client::Start;
use stamplog_proto::batch::MAX_HEADERS;
use stamplog_proto::peer::relay_call::Step;
use stamplog_proto::peer::{RelayRead, RelayWait};
use stamplog_proto::v1::get_offsets_request::Find;
use stamplog_proto::v1::{Error, ErrorCode, GetOffsetsRequest, ReadRequest, ReadResponse};
use stamplog_vsr::Role;
use tokio::time::{Instant, timeout};

use crate::broker::plain::keep_first;
use crate::broker::{Broker, Isolation, Visit};
use crate::shard::Progress;

/// What is wanted from one partition.
pub(crate) struct Reading {
    pub(crate) topic: String,
    pub(crate) partition: u32,
    pub(crate) start: Start,
    pub(crate) max_records: u32,
    pub(crate) max_wait: Duration,
    pub(crate) read_uncommitted: bool,
}

impl Broker {
    /// Reads on whichever node leads the partition. Also gives where that ends.
    pub(crate) async fn read_anywhere(
        &self,
        visit: &Arc<Visit>,
        reading: Reading,
    ) -> Result<(ReadResponse, u64), Error> {
        let Reading { topic: name, partition, start, max_records, max_wait, read_uncommitted } =
            reading;
        let (topic, deadline) = (self.topic_named(&name).await?, Instant::now() + max_wait);
        let relay = |step| self.relay(visit, &topic, partition, step);
        let topic_id = topic.id;
        let find =
            |find| Step::Find(GetOffsetsRequest { topic_id, partition, find, read_uncommitted });
        let mut offset = match start {
            Start::Offset(offset) => offset,
            Start::End => relay(find(Some(Find::Last(0)))).await?.offset,
            Start::Last(count) => relay(find(Some(Find::Last(count)))).await?.offset,
            Start::Time(time_ms) => relay(find(Some(Find::TimeMs(time_ms)))).await?.offset,
            Start::Beginning => relay(find(None)).await?.offset,
            other => {
                Err(Error::new(ErrorCode::InvalidArgument, format!("cannot read at {other:?}")))?
            }
        };
        loop {
            let max_wait_ms = deadline.saturating_duration_since(Instant::now()).as_millis() as u32;
            let wait = RelayWait { topic_id, partition, offset, max_wait_ms, read_uncommitted };
            let end = relay(Step::Wait(wait)).await?.offset;
            let request = ReadRequest {
                topic: name.clone(),
                partition,
                offset,
                read_uncommitted,
                ..Default::default()
            };
            let read = Step::Read(RelayRead { request: Some(request), max_records });
            let read = relay(read).await?.read.unwrap_or_default();
            // Markers and aborted records, or a quota that another read has used up, are no answer.
            let is_over =
                read.next_offset >= end && Instant::now() + Duration::from_millis(1) >= deadline;
            if is_over || !read.records.is_empty() || !read.gaps.is_empty() {
                let end = end.max(read.next_offset);
                return Ok((read, end));
            }
            offset = read.next_offset;
            visit.answer.clear();
        }
    }

    /// Gives where the partition ends for this reader.
    pub(super) async fn await_records(&self, visit: &Visit, wait: RelayWait) -> Result<u64, Error> {
        let group = Self::partition(wait.topic_id, wait.partition)?;
        let isolation = Isolation::new(wait.read_uncommitted);
        self.learn_of(group).await?;
        let (progress, mut watch) = self.served(group)?;
        self.await_read_quota(visit).await?;
        // An offset beyond the log is for the read to refuse.
        let is_news = |now: &Progress| {
            now.role != Role::Primary
                || !(isolation.end(now).0..=now.commit.end_offset.0).contains(&wait.offset)
        };
        if !is_news(&progress) {
            // The watch of a removed partition stands for all of them, and never changes.
            let is_removed = self.removed(group).is_some();
            let changed = watch.wait_for(|now| !is_removed && is_news(now));
            let _ = timeout(Duration::from_millis(wait.max_wait_ms.into()), changed).await;
        }
        Ok(isolation.end(&self.served(group)?.0).0)
    }

    /// Ends the answer after so many records, or before more headers than a peer accepts.
    pub(super) async fn read_some(
        &self,
        visit: &Arc<Visit>,
        RelayRead { request, max_records }: RelayRead,
    ) -> Result<ReadResponse, Error> {
        let (request, max_records) = (request.unwrap_or_default(), Some(max_records as usize));
        let mut read = self.read_records(visit, request, max_records).await?;
        let mut headers = 0;
        let fitting = read.records.iter().take_while(|record| {
            headers += record.headers.len();
            headers <= MAX_HEADERS
        });
        let count = fitting.count();
        keep_first(&mut read, count);
        Ok(read)
    }
}
