//! Compresses requests on their way from the state to a node, outside the state's lock.
//!
//! The state keeps and counts batches uncompressed, and compression never makes one larger. So
//! every limit on sizes holds as it does without. The price is that a retry compresses again.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use stamplog_proto::batch::{self, Codec};
use stamplog_proto::v1::ProduceRequest;
use tokio::sync::oneshot;

use crate::transport::Environment;

/// A request up to this size is compressed sooner than another thread would be woken for it.
const INLINE_BYTES: usize = 4 << 10;
/// How many of a node's requests are compressed at once.
const CONCURRENCY: usize = 2;

/// The same requests in the same order.
pub(super) fn compressed(
    requests: impl Stream<Item = ProduceRequest> + Send + 'static,
    codec: Codec,
    env: Arc<dyn Environment>,
) -> BoxStream<'static, ProduceRequest> {
    match codec {
        Codec::None => requests.boxed(),
        _ => requests.map(move |it| offload(it, codec, env.clone())).buffered(CONCURRENCY).boxed(),
    }
}

async fn offload(
    request: ProduceRequest,
    codec: Codec,
    env: Arc<dyn Environment>,
) -> ProduceRequest {
    if request.batches.iter().map(|it| it.batch.len()).sum::<usize>() <= INLINE_BYTES {
        return compress(request, codec);
    }
    let (done, result) = oneshot::channel();
    let copy = request.clone();
    env.spawn_blocking(Box::new(move || drop(done.send(compress(copy, codec)))));
    // A runtime that is shutting down drops the job.
    result.await.unwrap_or(request)
}

fn compress(mut request: ProduceRequest, codec: Codec) -> ProduceRequest {
    for it in &mut request.batches {
        it.batch = batch::compress(&it.batch, codec).expect("a batch of our own is intact");
    }
    request
}
