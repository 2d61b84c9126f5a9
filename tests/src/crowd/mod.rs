//! Clients that cost a node memory, and the normal ones that it must serve beside them.
//!
//! All of them reach only the node that a [`Target`] has started.

mod bombs;
mod grpc;
mod kafka;
mod normal;
mod nuisance;

use anyhow::Result;
use stamplog_client::{Client, Codec, ProducerOptions, ReaderOptions, Record, TopicSettings};

pub use bombs::bombs;
pub use grpc::{GrpcLink, message_head};
pub use kafka::{KafkaLink, produce_head};
pub use normal::{NormalKafka, NormalNative};
pub use nuisance::Nuisance;

use crate::{Cluster, wait_until};

const USER: &str = "crowd";
const ADMIN_PASSWORD: &str = "password-of-admin";

/// The size of a large fetch, which is the most that the gRPC API serves.
const FETCH_BYTES: usize = 16 << 20;
/// A topic's records of 1 MiB each, among which large fetches start at different offsets.
const BACKLOG_RECORDS: u64 = 64;

/// A node with `auth`, and the token of a user who may do anything in the stream `default`.
#[derive(Clone)]
pub struct Target {
    /// Where it listens for gRPC.
    pub grpc: String,
    /// Where it listens for Kafka's clients.
    pub kafka: String,
    /// The user's token.
    pub token: String,
}

/// A topic of one partition.
#[derive(Clone)]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// Its id.
    pub id: u64,
}

impl Target {
    /// Starts the only node of `cluster` with these further flags.
    #[track_caller]
    pub fn start(cluster: &mut Cluster, flags: &str) -> Target {
        let (grpc, kafka) = (cluster.ports().client(0), cluster.ports().kafka(0));
        cluster.start_with(0, &format!("--admin-password {ADMIN_PASSWORD} {flags}"));
        let url = format!("--url stamplog://admin:{ADMIN_PASSWORD}@{grpc}");
        wait_until("a healthy node", || {
            assert!(cluster.process(0).is_running(), "the node has exited");
            cluster.run(&format!("cluster status --wait 2s {url}")).status.success()
        });
        let run = |arguments: String| cluster.run(&format!("{arguments} {url}")).succeeds();
        run(format!("user create {USER} --no-password"));
        run(format!("user grant {USER} manage --stream default"));
        let token = run(format!("token create only --user {USER}")).text().trim().to_owned();
        Target { grpc, kafka, token }
    }

    /// A connection string with the token.
    pub fn url(&self) -> String {
        format!("stamplog://{}@{}", self.token, self.grpc)
    }

    /// Creates a topic, and waits until it has a primary.
    pub async fn create(&self, name: &str) -> Result<Topic> {
        let client = Client::connect(&self.url()).await?;
        let id = client.create_topic(name, TopicSettings::default()).await?.id;
        let options = ReaderOptions::default().until_end(true);
        client.reader(name, options).await?.next().await?;
        Ok(Topic { name: name.to_owned(), id })
    }

    /// Creates a topic with enough in it for large fetches.
    pub async fn create_backlog(&self, name: &str, codec: Codec) -> Result<Topic> {
        let topic = self.create(name).await?;
        let client = Client::connect(&self.url()).await?;
        let producer = client.producer(name, ProducerOptions::default().compression(codec)).await?;
        let record = Record::new(vec![b'x'; 1 << 20]);
        for _ in 0..BACKLOG_RECORDS {
            producer.send(record.clone()).await?;
        }
        producer.flush().await?;
        Ok(topic)
    }
}
