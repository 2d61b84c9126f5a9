//! Carries an [`Error`] in a gRPC status.

use prost::Message;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Code, Status};

use crate::v1::{Error, ErrorCode};

const TRAILER: &str = "stamplog-error-bin";

/// The message travels twice, percent-encoded and in base64, and gRPC libraries refuse more than
/// 8 KiB of trailers.
const MAX_MESSAGE_BYTES: usize = 1500;
const MAX_FAULT_BYTES: usize = 500;

impl Error {
    /// An error that names no primary.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), ..Self::default() }
    }

    /// The error in a status's trailer. `None` if the status did not come from Stamplog itself,
    /// as when a connection broke.
    pub fn from_status(status: &Status) -> Option<Self> {
        Self::decode(status.metadata().get_bin(TRAILER)?.to_bytes().ok()?).ok()
    }
}

impl From<Error> for Status {
    fn from(mut error: Error) -> Self {
        error.message.truncate(error.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        error.fault.truncate(error.fault.floor_char_boundary(MAX_FAULT_BYTES));
        let mut trailers = MetadataMap::new();
        trailers.insert_bin(TRAILER, MetadataValue::from_bytes(&error.encode_to_vec()));
        Status::with_metadata(grpc_code(error.code()), error.message, trailers)
    }
}

fn grpc_code(code: ErrorCode) -> Code {
    match code {
        ErrorCode::NotPrimary | ErrorCode::Unavailable => Code::Unavailable,
        ErrorCode::DiskFull | ErrorCode::LimitExceeded => Code::ResourceExhausted,
        // Not UNAVAILABLE, which proxies and stubs take as leave to retry.
        ErrorCode::OutcomeUnknown | ErrorCode::Unspecified => Code::Unknown,
        ErrorCode::InvalidArgument | ErrorCode::RecordTooLarge | ErrorCode::CorruptBatch => {
            Code::InvalidArgument
        }
        ErrorCode::UnknownTopic | ErrorCode::UnknownPartition => Code::NotFound,
        ErrorCode::UnknownStream => Code::NotFound,
        ErrorCode::TopicExists | ErrorCode::StreamExists => Code::AlreadyExists,
        ErrorCode::PartitionSealed | ErrorCode::PartitionRemoved => Code::FailedPrecondition,
        ErrorCode::StreamNotEmpty => Code::FailedPrecondition,
        ErrorCode::OffsetOutOfRange => Code::OutOfRange,
        ErrorCode::OutOfOrderSequence | ErrorCode::StaleSequence => Code::FailedPrecondition,
        ErrorCode::UnknownGroup | ErrorCode::UnknownMember => Code::NotFound,
        ErrorCode::Fenced | ErrorCode::GroupInUse => Code::FailedPrecondition,
        ErrorCode::TransactionEnding => Code::Unavailable,
        ErrorCode::OffsetConflict | ErrorCode::CheckpointFailed => Code::Aborted,
        ErrorCode::TransactionAborted => Code::Aborted,
        ErrorCode::UnknownCheckpoint | ErrorCode::UnknownProducer => Code::NotFound,
        ErrorCode::CheckpointExists => Code::AlreadyExists,
        ErrorCode::InvalidTransactionState => Code::FailedPrecondition,
        ErrorCode::Damaged => Code::DataLoss,
        ErrorCode::Unauthenticated => Code::Unauthenticated,
        ErrorCode::PermissionDenied => Code::PermissionDenied,
        ErrorCode::UnknownUser | ErrorCode::UnknownToken => Code::NotFound,
        ErrorCode::UserExists | ErrorCode::TokenExists => Code::AlreadyExists,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1::Node;

    #[test]
    fn an_error_survives_as_a_status() {
        let primary = Some(Node { id: 2, address: "b:7400".into() });
        let error = Error { primary, view: 9, ..Error::new(ErrorCode::NotPrimary, "ask node 2") };
        let status = Status::from(error.clone());
        assert_eq!((status.code(), status.message()), (Code::Unavailable, "ask node 2"));
        assert_eq!(Error::from_status(&status), Some(error));
        assert_eq!(Error::from_status(&Status::unavailable("connection reset")), None);
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let status = Status::from(Error::new(ErrorCode::Damaged, format!("x{}", "é".repeat(9000))));
        assert_eq!(status.message().len(), MAX_MESSAGE_BYTES - 1);
    }
}
