//! A Kafka connection that needs no thread, and whose failures are no panics.

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};
use stamplog_proto::kafka::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Target, USER};

/// One connection. It speaks the latest version of each request.
pub struct KafkaLink(TcpStream);

/// The start of a Produce that claims to be `length` bytes long.
pub fn produce_head(length: usize) -> Vec<u8> {
    [&(length as u32).to_be_bytes()[..], &ProduceRequest::API.key.to_be_bytes()].concat()
}

impl KafkaLink {
    /// Connects, and says nothing.
    pub async fn connect(target: &Target) -> Result<KafkaLink> {
        let socket = TcpStream::connect(&target.kafka).await?;
        socket.set_nodelay(true)?;
        Ok(KafkaLink(socket))
    }

    /// Connects, and logs in with the token.
    pub async fn login(target: &Target) -> Result<KafkaLink> {
        let mut link = KafkaLink::connect(target).await?;
        let code = link.call(&SaslHandshakeRequest { mechanism: "PLAIN".into() }).await?.error_code;
        ensure!(code == Code::NONE, "the handshake got {code:?}");
        let bytes = format!("\0{USER}\0{}", target.token).into();
        let answer = link.call(&SaslAuthenticateRequest { bytes }).await?;
        ensure!(answer.error_code == Code::NONE, "the login got {answer:?}");
        Ok(link)
    }

    /// Sends any bytes.
    pub async fn write(&mut self, mut bytes: impl Buf) -> Result<()> {
        Ok(self.0.write_all_buf(&mut bytes).await?)
    }

    /// Asks, and does not wait.
    pub async fn send<C: Call>(&mut self, request: &C) -> Result<()> {
        self.write(encode_request(*C::API.versions.end(), 0, USER, request)).await
    }

    /// Asks, and waits for the answer.
    pub async fn call<C: Call>(&mut self, request: &C) -> Result<C::Response> {
        self.send(request).await?;
        let mut frame = vec![0; self.0.read_u32().await? as usize];
        self.0.read_exact(&mut frame).await?;
        Ok(decode_response::<C>(*C::API.versions.end(), frame.into())?.1)
    }

    /// Writes a batch to partition 0.
    pub async fn produce(&mut self, topic: &str, batch: Bytes) -> Result<ProducedPartition> {
        let partitions = vec![ProducePartition { index: 0, records: Some(batch) }];
        let topics = vec![ProduceTopic { name: topic.into(), partitions }];
        let request =
            ProduceRequest { acks: -1, timeout_ms: 30_000, topics, transactional_id: None };
        Ok(self.call(&request).await?.topics.remove(0).partitions.remove(0))
    }

    /// Reads the batches of partition 0 from `offset` on, and waits a little if there are none.
    pub async fn fetch(&mut self, topic: &str, offset: u64, bytes: usize) -> Result<Vec<Bytes>> {
        let mut answer = self.call(&fetch_request(topic, offset, bytes)).await?;
        let fetched = answer.topics.remove(0).partitions.remove(0);
        ensure!(fetched.error_code == Code::NONE, "a fetch got {:?}", fetched.error_code);
        let mut rest = Bytes::from(fetched.records.unwrap_or_default().0.concat());
        let mut batches = Vec::new();
        while !rest.is_empty() {
            let length = (&rest[8..]).get_u32() as usize;
            batches.push(rest.split_to(12 + length));
        }
        Ok(batches)
    }

    /// Drops whatever comes, until the node hangs up.
    pub async fn closed(&mut self) {
        let mut dropped = [0; 256];
        while let Ok(1..) = self.0.read(&mut dropped).await {}
    }
}

pub(super) fn fetch_request(topic: &str, offset: u64, bytes: usize) -> FetchRequest {
    let (fetch_offset, max_bytes) = (offset as i64, bytes as i32);
    let partitions = vec![FetchPartition { fetch_offset, max_bytes, ..Default::default() }];
    let topics = vec![FetchTopic { name: topic.into(), partitions }];
    FetchRequest { topics, min_bytes: 1, max_bytes, max_wait_ms: 500, ..Default::default() }
}
