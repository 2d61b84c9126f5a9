//! Normal clients. In a round, each writes some records to a topic of its own and reads them back.

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use stamplog_client::{
    Client, Event, Producer, ProducerOptions, Reader, ReaderOptions, Record, Start,
};
use stamplog_proto::batch::{self, BatchBuilder};
use stamplog_proto::kafka::Code;

use super::{KafkaLink, Target};

/// A round's batch is large enough to count against the memory budget.
const RECORDS: usize = 100;
const RECORD_BYTES: usize = 1024;

fn fresh_value() -> Bytes {
    rand::random::<[u8; 16]>().repeat(RECORD_BYTES / 16).into()
}

/// Stamplog's own client, with its defaults. It retries by itself.
pub struct NormalNative {
    producer: Producer,
    reader: Reader,
}

impl NormalNative {
    /// Connects, to work at the end of `topic`.
    pub async fn connect(target: &Target, topic: &str) -> Result<NormalNative> {
        let client = Client::connect(&target.url()).await?;
        let producer = client.producer(topic, ProducerOptions::default()).await?;
        let options = ReaderOptions::default().from(Start::End);
        Ok(NormalNative { producer, reader: client.reader(topic, options).await? })
    }

    /// Writes, and checks what it reads.
    pub async fn round(&mut self) -> Result<()> {
        let value = fresh_value();
        self.producer.send_batch(0, &vec![Record::new(value.clone()); RECORDS]).await?.await?;
        for _ in 0..RECORDS {
            match self.reader.next().await? {
                Some(Event::Record(record)) if record.value.as_ref() == Some(&value) => {}
                _ => bail!("it read something other than it wrote"),
            }
        }
        Ok(())
    }
}

/// A Kafka connection. It retries nothing.
pub struct NormalKafka {
    link: KafkaLink,
    topic: String,
}

impl NormalKafka {
    /// Connects, to work at the end of `topic`.
    pub async fn connect(target: &Target, topic: &str) -> Result<NormalKafka> {
        Ok(NormalKafka { link: KafkaLink::login(target).await?, topic: topic.to_owned() })
    }

    /// Writes, and checks what it reads.
    pub async fn round(&mut self) -> Result<()> {
        let record = batch::Record { value: Some(fresh_value()), ..Default::default() };
        let mut builder = BatchBuilder::new();
        (0..RECORDS).for_each(|_| builder.push(&record));
        let sent = builder.finish(None);
        let written = self.link.produce(&self.topic, sent.clone()).await?;
        ensure!(written.error_code == Code::NONE, "a write got {written:?}");
        loop {
            let fetched = self.link.fetch(&self.topic, written.base_offset as u64, 1 << 20).await?;
            if let Some(read) = fetched.first() {
                let is_same = read[batch::HEADER_BYTES..] == sent[batch::HEADER_BYTES..];
                ensure!(is_same, "it read something other than it wrote");
                return Ok(());
            }
        }
    }
}
