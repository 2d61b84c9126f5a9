//! Kafka's requests and responses, at the versions that a node serves.
//!
//! No input makes the decoder panic, and it allocates only for what has really arrived. The
//! `kafka-protocol` crate promises neither, and copies the records of a response; so it only
//! judges these definitions in a test.
//!
//! ```
//! use bytes::Buf;
//! use stamplog_proto::kafka::{self, MetadataRequest, Request};
//!
//! let mut frame = kafka::encode_request(12, 7, "example", &MetadataRequest::default());
//! let length = frame.get_u32() as usize;
//! let (head, request) = kafka::decode_request(frame.copy_to_bytes(length))?;
//! assert_eq!(head.correlation_id, 7);
//! assert_eq!(request, Request::Metadata(MetadataRequest::default()));
//! # Ok::<(), kafka::DecodeError>(())
//! ```

#[macro_use]
mod field;

mod admin;
mod api;
mod code;
mod data;
mod discovery;
mod envelope;
mod groups;
mod reader;
mod security;
#[cfg(test)]
mod tests;
mod transactions;
mod writer;

pub use admin::*;
pub use api::{APIS, Api, Call, Request};
pub use code::Code;
pub use data::*;
pub use discovery::*;
pub use envelope::{
    DecodeError, Head, decode_request, decode_response, encode_request, encode_response,
};
pub use field::{Field, Records};
pub use groups::*;
pub use reader::{MAX_ELEMENTS, Malformed, Reader};
pub use security::*;
pub use transactions::*;
pub use writer::{Frame, Writer};
