//! Produce.

use std::time::Duration;

use bytes::Bytes;
use stamplog_proto::kafka::{
    Code, ProducePartition, ProduceRequest, ProduceResponse, ProducedPartition, ProducedTopic,
};
use stamplog_proto::v1::{Error, ErrorCode, Right};
use stamplog_storage::GroupId;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout_at};

use super::openings::{Lines, Place};
use super::{Session, errors};
use crate::broker::{Clearance, Pending};
use crate::machine::{Opening, Terms};

/// Kafka ignores the timeout unless `acks` is -1, so clients may leave it at 0.
const LEAST_TIMEOUT: Duration = Duration::from_secs(1);
const MOST_TIMEOUT: Duration = Duration::from_secs(600);
const UNACKNOWLEDGED_TIMEOUT: Duration = Duration::from_secs(30);

type Refusal = (Code, String);

/// A request whose batches have their places in their partitions' queues.
pub(super) struct Writes {
    wants_answer: bool,
    deadline: Instant,
    throttle: Duration,
    topics: Vec<(String, Vec<Write>)>,
}

struct Write {
    index: i32,
    place: Option<Place>,
    queued: Result<(GroupId, Pending), Refusal>,
}

impl Session {
    /// It fails if the login has ended.
    pub(super) async fn produce(&self, request: ProduceRequest) -> Result<Writes, Error> {
        let ProduceRequest { transactional_id, acks, timeout_ms, topics } = request;
        let may_transact =
            transactional_id.map_or(Ok(()), |id| self.transactional(Right::Write, &id).map(drop));
        let named = topics
            .iter()
            .map(|topic| (&*topic.name, topic.partitions.iter().map(|it| it.index).max()));
        let names = self.names_for(named.collect()).await;
        let mut batches = Vec::new();
        for topic in &topics {
            consume_budget().await;
            let found = names.find(Right::Write, &topic.name);
            for ProducePartition { index, records } in &topic.partitions {
                consume_budget().await;
                batches.extend(found.partition(*index).ok().zip(records.as_ref()));
            }
        }
        batches.retain(|_| may_transact.is_ok());
        let clearance = self.broker.clear(&self.visit, batches).await?;
        let timeout = Duration::from_millis(timeout_ms.max(0) as u64);
        let least = if acks == -1 { LEAST_TIMEOUT } else { UNACKNOWLEDGED_TIMEOUT };
        let (deadline, throttle) =
            (Instant::now() + timeout.clamp(least, MOST_TIMEOUT), clearance.throttle);

        let mut writes = Writes { wants_answer: acks != 0, deadline, throttle, topics: Vec::new() };
        for topic in topics {
            consume_budget().await;
            let (found, lines) = (names.find(Right::Write, &topic.name), Lines::of(&topic.name));
            let mut partitions = Vec::with_capacity(topic.partitions.len());
            for ProducePartition { index, records } in topic.partitions {
                consume_budget().await;
                let batch = records.unwrap_or_default();
                let place = lines.place(index, &batch);
                let group = found.partition(index);
                let queued = match (&may_transact, acks) {
                    (Err(error), _) => {
                        Err((Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, error.message.clone()))
                    }
                    (_, -1..=1) => self.queue(&clearance, group, batch, place, deadline).await,
                    _ => Err((
                        Code::INVALID_REQUIRED_ACKS,
                        format!("acks is -1, 0 or 1, not {acks}"),
                    )),
                };
                partitions.push(Write { index, place, queued });
            }
            writes.topics.push((topic.name, partitions));
        }
        Ok(writes)
    }

    async fn queue(
        &self,
        clearance: &Clearance,
        group: Result<GroupId, Error>,
        batch: Bytes,
        place: Option<Place>,
        deadline: Instant,
    ) -> Result<(GroupId, Pending), Refusal> {
        // Even for a topic that is missing: it may be there when the next batch comes.
        let opening = place.map_or(Opening::AtZero, |it| self.openings.lock().unwrap().on_sent(it));
        let group = group.map_err(refuse)?;
        if let Some(topic) =
            self.broker.topic_with_id(group.topic).ok().filter(|it| it.layout.is_some())
        {
            let why = format!(
                "{} is elastic, and Kafka's producers do not choose partitions by key range; write \
                 with Stamplog's client, or use a fixed topic",
                topic.name
            );
            // The one code on which every client gives up at once, and shows the message.
            return Err((Code::INVALID_RECORD, why));
        }
        let write = self.broker.write(clearance, group, batch, Terms::new(opening, None));
        Ok((group, by(deadline, write).await?))
    }

    /// Waits for the writes' outcomes. Where no answer is wanted, a failure is the error: closing
    /// the connection is then the only way to make the client look for the primary again.
    pub(super) async fn settle(&self, writes: Writes) -> Result<Option<ProduceResponse>, String> {
        let throttle_time_ms = errors::throttle_ms(writes.throttle);
        let mut response = ProduceResponse { throttle_time_ms, ..Default::default() };
        for (name, queued) in writes.topics {
            let mut partitions = Vec::with_capacity(queued.len());
            for write in queued {
                consume_budget().await;
                partitions.push(self.settle_one(write, writes.deadline).await);
            }
            response.topics.push(ProducedTopic { name, partitions });
        }
        if writes.wants_answer {
            return Ok(Some(response));
        }
        let mut partitions = response.topics.into_iter().flat_map(|topic| topic.partitions);
        partitions.find_map(|partition| partition.error_message).map_or(Ok(None), Err)
    }

    async fn settle_one(&self, write: Write, deadline: Instant) -> ProducedPartition {
        let Write { index, place, queued } = write;
        let produced = ProducedPartition { index, ..Default::default() };
        let outcome = async {
            let (group, pending) = queued?;
            Ok((group, by(deadline, pending.outcome()).await?))
        };
        match outcome.await {
            Ok((group, committed)) => {
                place.inspect(|&place| self.openings.lock().unwrap().on_acknowledged(place));
                let progress = self.broker.shards().progress(group);
                ProducedPartition {
                    base_offset: committed.base_offset.0 as i64,
                    log_append_time_ms: committed.log_append_time_ms.unwrap_or(-1),
                    log_start_offset: progress.map_or(-1, |it| it.borrow().start.0 as i64),
                    ..produced
                }
            }
            Err((error_code, why)) => {
                ProducedPartition { error_code, error_message: Some(why), ..produced }
            }
        }
    }
}

async fn by<T>(
    deadline: Instant,
    step: impl Future<Output = Result<T, Error>>,
) -> Result<T, Refusal> {
    let late = |_| (Code::REQUEST_TIMED_OUT, "the write did not commit in time".to_owned());
    timeout_at(deadline, step).await.map_err(late)?.map_err(refuse)
}

fn refuse(error: Error) -> Refusal {
    match error.code() {
        ErrorCode::InvalidArgument => (Code::INVALID_RECORD, error.message),
        _ => (errors::code(&error), error.message),
    }
}
