//! One producer's stream: batches go in in order, and acknowledgements come out as they commit.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use stamplog_proto::direct::Inbound;
use stamplog_proto::v1::produce_ack::Result as Outcome;
use stamplog_proto::v1::{Error, ProduceAck, ProduceRequest, ProduceResponse};
use stamplog_storage::GroupId;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::Gate;
use crate::broker::{Pending, Visit};
use crate::machine::{Opening, Terms};

/// A stream with this many unanswered batches is not read until some have been answered.
const UNANSWERED: usize = 4096;

/// What a batch takes beside its records until it is answered, with the text of a refusal.
const BATCH_BYTES: usize = 512;

pub(super) fn serve(
    gate: Arc<Gate>,
    visit: Arc<Visit>,
    mut requests: Inbound<ProduceRequest>,
) -> BoxStream<'static, Result<ProduceResponse, Status>> {
    let (submitted, writes) = mpsc::channel(UNANSWERED);
    let (ended, end) = tokio::sync::oneshot::channel();
    let answered = visit.clone();
    // A task of its own, because a response that the caller does not read stops being polled. It
    // could then keep its place at the head of the queue for the write budget, for ever.
    gate.context.clone().spawn(async move {
        loop {
            let request = match requests.message().await {
                Ok(Some(request)) => request,
                Ok(None) => return,
                Err(status) => return drop(ended.send(status)),
            };
            visit.request.grow(request.batches.len() * BATCH_BYTES);
            let batches = request.batches.iter();
            let batches = batches
                .map(|it| (GroupId { topic: it.topic_id, partition: it.partition }, &it.batch));
            let cleared = async { gate.broker()?.clear(&visit, batches.collect()).await }.await;
            for batch in request.batches {
                let group = GroupId { topic: batch.topic_id, partition: batch.partition };
                let terms = Terms::new(Opening::AtZero, batch.expected_offset);
                let write = async {
                    let clearance = cleared.as_ref().map_err(Error::clone)?;
                    gate.broker()?.write(clearance, group, batch.batch, terms).await
                };
                if submitted.send((batch.id, write.await)).await.is_err() {
                    return;
                }
            }
            // The budget of writes has them now.
            visit.request.shrink(requests.last_bytes());
        }
    });

    let acknowledge = async |(id, write): (u64, Result<Pending, _>)| {
        let result = match async { write?.outcome().await }.await {
            Ok(committed) => Outcome::BaseOffset(committed.base_offset.0),
            Err(error) => Outcome::Error(error),
        };
        ProduceAck { id, result: Some(result) }
    };
    let acks = ReceiverStream::new(writes).map(acknowledge).buffer_unordered(UNANSWERED);
    // A request that cannot be read ends the stream, but only after those before it are answered.
    let failure = futures_util::stream::once(end).filter_map(async |status| status.ok().map(Err));
    let respond = move |acks: Vec<_>| {
        answered.request.shrink(acks.len() * BATCH_BYTES);
        Ok(ProduceResponse { acks })
    };
    acks.ready_chunks(1024).map(respond).chain(failure).boxed()
}
