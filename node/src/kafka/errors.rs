//! Our errors as Kafka's codes. A client acts on the code alone, so each is chosen for that action.

use stamplog_proto::kafka::Code;
use stamplog_proto::v1::{Error, ErrorCode};

/// For a request about a partition.
pub(super) fn code(error: &Error) -> Code {
    match error.code() {
        // It is the one code on which every client looks for the primary again.
        ErrorCode::NotPrimary | ErrorCode::Unavailable => Code::NOT_LEADER_OR_FOLLOWER,
        // The connection closes at its next request.
        ErrorCode::Unauthenticated => Code::NOT_LEADER_OR_FOLLOWER,
        ErrorCode::PermissionDenied => Code::TOPIC_AUTHORIZATION_FAILED,
        ErrorCode::OutcomeUnknown => Code::REQUEST_TIMED_OUT,
        ErrorCode::DiskFull | ErrorCode::Damaged => Code::KAFKA_STORAGE_ERROR,
        ErrorCode::InvalidArgument => Code::INVALID_REQUEST,
        ErrorCode::UnknownTopic | ErrorCode::UnknownPartition | ErrorCode::UnknownStream => {
            Code::UNKNOWN_TOPIC_OR_PARTITION
        }
        ErrorCode::TopicExists => Code::TOPIC_ALREADY_EXISTS,
        ErrorCode::RecordTooLarge => Code::MESSAGE_TOO_LARGE,
        ErrorCode::CorruptBatch => Code::CORRUPT_MESSAGE,
        ErrorCode::OffsetOutOfRange => Code::OFFSET_OUT_OF_RANGE,
        ErrorCode::StaleSequence if error.old_epoch => Code::INVALID_PRODUCER_EPOCH,
        // Never DUPLICATE_SEQUENCE_NUMBER, which clients take for an acknowledgement.
        ErrorCode::StaleSequence | ErrorCode::OutOfOrderSequence => {
            Code::OUT_OF_ORDER_SEQUENCE_NUMBER
        }
        ErrorCode::Fenced | ErrorCode::TransactionAborted => Code::INVALID_PRODUCER_EPOCH,
        // It writes while its transaction is ending, or before it has added the partition.
        ErrorCode::TransactionEnding | ErrorCode::InvalidTransactionState => {
            Code::INVALID_TXN_STATE
        }
        ErrorCode::LimitExceeded => Code::POLICY_VIOLATION,
        _ => Code::UNKNOWN_SERVER_ERROR,
    }
}

/// How long a client is to hold back, for its quota.
pub(super) fn throttle_ms(wait: std::time::Duration) -> i32 {
    wait.as_millis().try_into().unwrap_or(i32::MAX)
}
