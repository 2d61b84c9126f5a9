//! The ways in which one connection can hold a node's memory, or try to.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};
use stamplog_proto::kafka::Code;
use stamplog_proto::v1::{
    ErrorCode, FetchPosition, FetchRequest, ProduceBatch, ProduceRequest, ProduceResponse,
    ReadRequest, produce_ack,
};
use tokio::time::sleep;

use super::kafka::fetch_request;
use super::{
    BACKLOG_RECORDS, FETCH_BYTES, GrpcLink, KafkaLink, Target, Topic, message_head, produce_head,
};

/// The calls that a gRPC connection makes at once.
const STREAMS: usize = 16;
/// One who does not read learns of a closed connection only by writing, so it asks again this often.
const NUDGE: Duration = Duration::from_millis(250);
/// Within the limits of both protocols, at any budget.
const LARGE_BYTES: usize = 8 << 20;
const OVERSIZED_BYTES: usize = 1 << 30;

static FILLER: LazyLock<Bytes> = LazyLock::new(|| vec![0; LARGE_BYTES].into());

/// What a connection does.
#[derive(Clone)]
pub enum Nuisance {
    /// Sends large fetches, and reads nothing.
    KafkaStalled(Topic),
    /// The same on many streams, of a connection that never reads its socket.
    GrpcDeaf(Topic),
    /// The same on a connection that answers pings, but never opens its windows.
    GrpcStalled(Topic),
    /// Like `GrpcStalled` with `Read`, whose answers the node has to decompress.
    GrpcStalledPlain(Topic),
    /// Sends half of a large Produce.
    KafkaHalfSent,
    /// Sends half of a large request on many streams.
    GrpcHalfSent,
    /// Claims a gibibyte, and starts to send it.
    KafkaOversized {
        /// Whether it logs in first.
        logs_in: bool,
    },
    /// The same on many streams.
    GrpcOversized {
        /// Whether it logs in first.
        logs_in: bool,
    },
    /// Writes this bomb.
    KafkaBomb(Topic, Bytes),
    /// The same over gRPC.
    GrpcBomb(Topic, Bytes),
}

impl Nuisance {
    /// Makes one connection, and returns once the node has closed it or refused its requests.
    ///
    /// It fails if it does not get as far as that, or if the node takes what it should refuse.
    pub async fn commit(&self, target: &Target) -> Result<()> {
        match self {
            Self::KafkaStalled(topic) => {
                let mut link = KafkaLink::login(target).await?;
                let request = || fetch_request(&topic.name, some_offset(), FETCH_BYTES);
                while link.send(&request()).await.is_ok() {
                    sleep(NUDGE).await;
                }
            }
            Self::GrpcDeaf(topic) => stall(GrpcLink::deaf(target).await?, topic, false).await,
            Self::GrpcStalled(topic) => stall(GrpcLink::login(target).await?, topic, false).await,
            Self::GrpcStalledPlain(topic) => {
                stall(GrpcLink::login(target).await?, topic, true).await;
            }
            Self::KafkaHalfSent => send_part(KafkaLink::login(target).await?, LARGE_BYTES).await,
            Self::KafkaOversized { logs_in: true } => {
                send_part(KafkaLink::login(target).await?, OVERSIZED_BYTES).await;
            }
            Self::KafkaOversized { logs_in: false } => {
                send_part(KafkaLink::connect(target).await?, OVERSIZED_BYTES).await;
            }
            Self::GrpcHalfSent => {
                let link = GrpcLink::login(target).await?;
                let _calls = begin_parts(&link, LARGE_BYTES).await;
                link.closed().await;
            }
            Self::GrpcOversized { logs_in } => {
                let link = match logs_in {
                    true => GrpcLink::login(target).await?,
                    false => GrpcLink::connect(target).await?,
                };
                for (answer, _body) in begin_parts(&link, OVERSIZED_BYTES).await {
                    ensure!(GrpcLink::receive(answer).await.is_err(), "a gibibyte was taken");
                }
            }
            Self::KafkaBomb(topic, bomb) => {
                let mut link = KafkaLink::login(target).await?;
                let code = link.produce(&topic.name, bomb.clone()).await?.error_code;
                ensure!(code == Code::MESSAGE_TOO_LARGE, "a bomb got {code:?}");
            }
            Self::GrpcBomb(topic, bomb) => {
                let link = GrpcLink::login(target).await?;
                let batch =
                    ProduceBatch { topic_id: topic.id, batch: bomb.clone(), ..Default::default() };
                let request = ProduceRequest { batches: vec![batch] };
                let answer: ProduceResponse = link.call("Stamplog/Produce", &request).await?;
                let result = answer.acks.first().and_then(|ack| ack.result.as_ref());
                let is_refused = matches!(result, Some(produce_ack::Result::Error(error))
                    if error.code() == ErrorCode::RecordTooLarge);
                ensure!(is_refused, "a bomb got {result:?}");
            }
        }
        Ok(())
    }
}

fn some_offset() -> u64 {
    rand::random_range(0..BACKLOG_RECORDS - (FETCH_BYTES >> 20) as u64)
}

async fn stall(link: GrpcLink, topic: &Topic, is_plain: bool) {
    let mut unread = Vec::new();
    while !link.is_closed() {
        let (offset, max_bytes) = (some_offset(), FETCH_BYTES as u32);
        let sent = if is_plain {
            let topic = topic.name.clone();
            let request = ReadRequest { topic, offset, max_bytes, ..Default::default() };
            link.send("Stamplog/Read", &request).await
        } else {
            let (topic_id, positions) = (topic.id, vec![FetchPosition { partition: 0, offset }]);
            let request = FetchRequest { topic_id, positions, max_bytes, ..Default::default() };
            link.send("Stamplog/Fetch", &request).await
        };
        unread.push(sent);
        if unread.len() >= STREAMS {
            sleep(NUDGE).await;
        }
    }
}

fn part_of(claimed: usize) -> Bytes {
    FILLER.slice(..LARGE_BYTES.min(claimed / 2))
}

async fn send_part(mut link: KafkaLink, claimed: usize) {
    let head = Bytes::from(produce_head(claimed));
    if link.write(head.chain(part_of(claimed))).await.is_ok() {
        link.closed().await;
    }
}

/// `Produce` and the other calls are decoded by different code.
async fn begin_parts(
    link: &GrpcLink,
    claimed: usize,
) -> Vec<(h2::client::ResponseFuture, h2::SendStream<Bytes>)> {
    let mut calls = Vec::new();
    for method in ["Stamplog/Produce", "Stamplog/Append"].repeat(STREAMS / 2) {
        calls.extend(link.begin(method, [message_head(claimed), part_of(claimed)]).await.ok());
    }
    calls
}
