//! Fetch. Batches pass through as they are stored, but for the offset and epoch in front.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use stamplog_proto::batch;
use stamplog_proto::kafka::{
    AbortedTransaction, Code, FetchRequest, FetchResponse, FetchedPartition, FetchedTopic, Head,
    Records,
};
use stamplog_proto::v1::Right;
use stamplog_vsr::{Entry, Offset};
use tokio::task::coop::consume_budget;

use super::names::leader_epoch;
use super::{Session, errors};
use crate::broker::{Appetite, Haul, Isolation};

/// A request may name one partition many times, and each costs memory for as long as it waits.
const MAX_PARTITIONS: usize = 50_000;

pub(super) fn isolation(level: i8) -> Isolation {
    Isolation::new(level != 1)
}

impl Session {
    pub(super) async fn fetch(&self, _: &Head, request: FetchRequest) -> FetchResponse {
        // No session is ever given out, so every fetch must be a full one.
        if request.session_epoch > 0 {
            let error_code = Code::FETCH_SESSION_ID_NOT_FOUND;
            return FetchResponse { error_code, ..Default::default() };
        }
        let named = request
            .topics
            .iter()
            .map(|topic| (&*topic.name, topic.partitions.iter().map(|it| it.index).max()));
        let names = self.names_for(named.collect()).await;

        let (mut hauls, mut refusals) = (Vec::new(), Vec::new());
        for topic in &request.topics {
            consume_budget().await;
            let found = names.find(Right::Read, &topic.name);
            for wanted in &topic.partitions {
                consume_budget().await;
                let led = self.led(&found, wanted.index, wanted.current_leader_epoch);
                let led =
                    if hauls.len() < MAX_PARTITIONS { led } else { Err(Code::POLICY_VIOLATION) };
                let haul = led.and_then(|(group, _)| {
                    let offset =
                        wanted.fetch_offset.try_into().or(Err(Code::OFFSET_OUT_OF_RANGE))?;
                    Ok(Haul::new(group, offset, size(wanted.max_bytes)))
                });
                refusals.push(haul.map(|haul| hauls.push(haul)).err());
            }
        }
        // A client may go on naming these, and must not spin on them.
        let lasting = [Code::UNKNOWN_TOPIC_OR_PARTITION, Code::TOPIC_AUTHORIZATION_FAILED];
        let is_urgent = refusals.iter().flatten().any(|code| !lasting.contains(code));
        let appetite = Appetite {
            min_bytes: if is_urgent { 0 } else { size(request.min_bytes) },
            max_bytes: size(request.max_bytes),
            max_wait: Duration::from_millis(size(request.max_wait_ms) as u64),
            isolation: isolation(request.isolation_level),
        };
        let throttle_time_ms =
            errors::throttle_ms(self.broker.haul(&self.visit, &mut hauls, appetite).await);

        let (mut hauls, mut refusals) = (hauls.into_iter(), refusals.into_iter());
        let aborted = (isolation(request.isolation_level) == Isolation::Committed).then(Vec::new);
        let mut answer = |index| {
            let bare = FetchedPartition {
                index,
                aborted_transactions: aborted.clone(),
                ..Default::default()
            };
            match refusals.next().flatten() {
                Some(error_code) => FetchedPartition { error_code, ..bare },
                None => fetched(hauls.next().expect("it was not refused"), bare),
            }
        };
        let topics = request.topics.into_iter().map(|topic| FetchedTopic {
            name: topic.name,
            partitions: topic.partitions.iter().map(|wanted| answer(wanted.index)).collect(),
        });
        FetchResponse { throttle_time_ms, topics: topics.collect(), ..Default::default() }
    }
}

fn size(bytes: i32) -> usize {
    bytes.max(0) as usize
}

fn fetched(haul: Haul, bare: FetchedPartition) -> FetchedPartition {
    let progress = match (&haul.error, haul.progress) {
        (Some(error), _) => return FetchedPartition { error_code: errors::code(error), ..bare },
        (None, None) => {
            return FetchedPartition { error_code: Code::NOT_LEADER_OR_FOLLOWER, ..bare };
        }
        (None, Some(progress)) => progress,
    };
    // Only those that have a batch here. Compaction may have taken the others' markers, without which
    // a client would go on dropping their producers' records.
    let aborted: BTreeSet<_> = haul.aborted.values().map(|it| (it.first, it.producer_id)).collect();
    let listed = |(first, producer_id): (Offset, i64)| AbortedTransaction {
        producer_id,
        first_offset: first.0 as i64,
    };
    FetchedPartition {
        high_watermark: progress.commit.end_offset.0 as i64,
        last_stable_offset: progress.stable.0 as i64,
        aborted_transactions: bare
            .aborted_transactions
            .as_ref()
            .map(|_| aborted.into_iter().map(listed).collect()),
        log_start_offset: progress.start.0 as i64,
        records: Some(records(&haul.entries, progress.base.end_offset)),
        ..bare
    }
}

/// Compaction does not keep the views of the entries below `base`.
fn records(entries: &[Entry], base: Offset) -> Records {
    let epoch =
        |entry: &Entry| if entry.base_offset < base { -1 } else { leader_epoch(entry.view) };
    let batches = entries.iter().filter(|entry| !entry.payload.is_empty());
    let mut pieces: Vec<Bytes> = batches
        .flat_map(|entry| batch::placed(&entry.payload, entry.base_offset.0, epoch(entry)))
        .collect();
    // A client moves on only by a batch, and must get past a gap or what compaction has emptied.
    if let Some(last) = entries.last().filter(|last| last.payload.is_empty()) {
        pieces.extend(batch::placed(&batch::placeholder(), last.end_offset.0 - 1, epoch(last)));
    }
    Records(pieces)
}
