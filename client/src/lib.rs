//! The Rust client of Stamplog, a replicated message log. It runs on tokio.
//!
//! A [`Client`] administers topics, and opens a [`Producer`], a [`Reader`] or a [`Consumer`].
//! All follow failovers by themselves. An [`Error`] means that retrying has not helped, and its
//! [kind](ErrorKind) says what is left to do.
//!
//! ```no_run
//! use stamplog_client::{Client, Event, ProducerOptions, ReaderOptions, Record, TopicSettings};
//!
//! # async fn example() -> Result<(), stamplog_client::Error> {
//! let client = Client::connect("stamplog://127.0.0.1:7400").await?;
//! client.create_topic("orders", TopicSettings::default().partitions(4)).await?;
//!
//! let producer = client.producer("orders", ProducerOptions::default()).await?;
//! let delivery = producer.send(Record::new("paid").key("order-17")).await?;
//! let ack = delivery.await?;
//! println!("written to partition {} at offset {}", ack.partition, ack.offset);
//!
//! let mut reader = client.reader("orders", ReaderOptions::default().until_end(true)).await?;
//! while let Some(event) = reader.next().await? {
//!     if let Event::Record(record) = event {
//!         println!("{:?}", record.value);
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Later releases add fields and variants, so a `match` needs a wildcard arm, and a pattern `..`.

#![warn(clippy::exhaustive_enums, clippy::exhaustive_structs)]

mod call;
mod client;
mod connection_string;
mod consumer;
mod elastic;
mod error;
mod group;
mod growth;
mod identity;
mod locate;
mod moment;
mod moves;
mod pool;
mod position;
mod probe;
mod producer;
mod reader;
mod recovery;
mod restore;
mod route;
mod scale;
mod settings;
mod status;
mod stream;
mod synchronizer;
mod tier;
mod time;
mod topic;
mod transaction;
// For the node and the simulator. It shows tonic's and rustls's types, which may change.
#[doc(hidden)]
#[expect(clippy::exhaustive_structs)]
pub mod transport;
mod user;

pub use bytes::Bytes;
pub use stamplog_proto::batch::{Codec, Header, UnknownCodec};
pub use stamplog_proto::v1::ErrorCode;

pub use client::Client;
pub use connection_string::ConnectionString;
pub use consumer::{Consumer, ConsumerEvent, ConsumerOptions, TopicPartition};
pub use elastic::{KeyRange, Phase, Rates, ScaleBy, ScaleEvent, Scaling};
pub use error::{Error, ErrorKind, Overtaken};
pub use group::{
    Checkpoint, GroupDescription, GroupInfo, GroupKind, GroupMember, GroupState, KafkaGroup,
    KafkaMember, PartitionLag, Seek, StoredPosition,
};
pub use moves::{Move, Moves};
pub use position::Position;
pub use producer::{Ack, Delivery, Producer, ProducerOptions, Record, partition_for_key};
pub use reader::{Event, ReadRecord, Reader, ReaderOptions, Reset, Start};
pub use recovery::{RecoveryPlan, StuckLog, Uncommitted};
pub use restore::Restored;
pub use settings::TopicSettings;
pub use status::{ClusterStatus, Loss, NodeStatus};
pub use stream::{StreamDescription, StreamInfo};
pub use synchronizer::{SharedState, Synchronizer};
pub use tier::{TierState, Tiering};
#[doc(hidden)]
pub use time::parse_duration;
pub use topic::{Durability, PartitionState, TopicDescription, TopicInfo};
pub use transaction::{
    Transaction, TransactionInfo, TransactionOptions, TransactionState, TransactionalProducer,
};
pub use user::{NewToken, Permission, Right, Scope, TokenInfo, UserInfo, UserSettings};
