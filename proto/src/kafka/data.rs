//! The messages that write and read records.

use bytes::Bytes;

use super::{Code, Records};

messages! {
    struct ProduceRequest {
        transactional_id: Option<String>,
        acks: i16,
        timeout_ms: i32,
        topics: Vec<ProduceTopic>,
    }
    struct ProduceTopic { name: String, partitions: Vec<ProducePartition> }
    struct ProducePartition { index: i32, records: Option<Bytes> }

    struct ProduceResponse { topics: Vec<ProducedTopic>, throttle_time_ms: i32 }
    struct ProducedTopic { name: String, partitions: Vec<ProducedPartition> }
    struct ProducedPartition {
        index: i32,
        error_code: Code,
        base_offset: i64 = -1,
        log_append_time_ms: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        record_errors: Vec<RecordError> [8..],
        error_message: Option<String> [8..],
    }
    struct RecordError { batch_index: i32, message: Option<String> }

    struct InitProducerIdRequest {
        transactional_id: Option<String>,
        transaction_timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }
    struct InitProducerIdResponse {
        throttle_time_ms: i32,
        error_code: Code,
        producer_id: i64 = -1,
        producer_epoch: i16 = -1,
    }

    struct FetchRequest {
        replica_id: i32 = -1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        isolation_level: i8,
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics: Vec<ForgottenTopic> [7..],
        rack_id: String [11..],
    }
    struct FetchTopic { name: String, partitions: Vec<FetchPartition> }
    struct FetchPartition {
        index: i32,
        current_leader_epoch: i32 [9..] = -1,
        fetch_offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        log_start_offset: i64 [5..] = -1,
        max_bytes: i32,
    }
    struct ForgottenTopic { name: String, partitions: Vec<i32> }

    struct FetchResponse {
        throttle_time_ms: i32,
        error_code: Code [7..],
        session_id: i32 [7..],
        topics: Vec<FetchedTopic>,
    }
    struct FetchedTopic { name: String, partitions: Vec<FetchedPartition> }
    struct FetchedPartition {
        index: i32,
        error_code: Code,
        high_watermark: i64 = -1,
        last_stable_offset: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        aborted_transactions: Option<Vec<AbortedTransaction>>,
        preferred_read_replica: i32 [11..] = -1,
        records: Option<Records> = Some(Records::default()),
    }
    struct AbortedTransaction { producer_id: i64, first_offset: i64 }

    struct ListOffsetsRequest {
        replica_id: i32 = -1,
        isolation_level: i8 [2..],
        topics: Vec<ListOffsetsTopic>,
    }
    struct ListOffsetsTopic { name: String, partitions: Vec<ListOffsetsPartition> }
    struct ListOffsetsPartition { index: i32, current_leader_epoch: i32 [4..] = -1, timestamp: i64 }

    struct ListOffsetsResponse { throttle_time_ms: i32 [2..], topics: Vec<ListedOffsets> }
    struct ListedOffsets { name: String, partitions: Vec<ListedOffset> }
    struct ListedOffset {
        index: i32,
        error_code: Code,
        timestamp: i64 = -1,
        offset: i64 = -1,
        leader_epoch: i32 [4..] = -1,
    }
}
