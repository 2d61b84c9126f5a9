//! Stamplog's gRPC definitions and record batch format.
//!
//! - [`v1`] is the client API, and [`peer`] the protocol between nodes.
//! - [`batch`] is the one format that records have on the wire and on disk.
//! - [`kafka`] is the part of Kafka's protocol that a node serves.
//! - [`keys`] maps keys to partitions.
//! - [`name`] holds the rules for the names of streams and topics.
//! - [`limits`] bounds the repeated fields of the messages that a node receives.
//! - [`direct`] sends and receives the calls that hold batches without copying them.

pub mod batch;
mod codec;
pub mod direct;
pub mod kafka;
pub mod keys;
pub mod limits;
pub mod name;
mod status;

/// Nested like the protobuf packages, because generated code refers to others by relative path.
#[allow(missing_docs, clippy::large_enum_variant)]
mod generated {
    /// The client API: the package `stamplog.v1`.
    pub mod v1 {
        tonic::include_proto!("stamplog.v1");
    }

    pub(crate) mod peer {
        /// The protocol between nodes: the package `stamplog.peer.v1`.
        pub mod v1 {
            tonic::include_proto!("stamplog.peer.v1");
        }
    }
}

pub use generated::peer::v1 as peer;
pub use generated::v1;

/// The client API as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const CLIENT_DESCRIPTOR: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/client_descriptor.bin"));

/// The same for all packages, which a test holds to their released shape.
pub const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptor.bin"));

/// How much larger than `max_record_bytes` a batch, or a `ProduceRequest`, may be.
pub const MESSAGE_ALLOWANCE_BYTES: usize = 1 << 20;
