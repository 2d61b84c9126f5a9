//! The messages of transactions, and of their administration.

use super::{Code, OffsetTopic, OffsetTopicResult};

messages! {
    struct AddPartitionsToTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<OffsetTopic>,
    }
    struct AddPartitionsToTxnResponse { throttle_time_ms: i32, topics: Vec<OffsetTopicResult> }

    struct AddOffsetsToTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        group_id: String,
    }
    struct TxnResponse { throttle_time_ms: i32, error_code: Code }

    struct EndTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
    }

    struct TxnOffsetCommitRequest {
        transactional_id: String,
        group_id: String,
        producer_id: i64,
        producer_epoch: i16,
        generation: i32 [3..] = -1,
        member_id: String [3..],
        instance_id: Option<String> [3..],
        topics: Vec<TxnCommitTopic>,
    }
    struct TxnCommitTopic { name: String, partitions: Vec<TxnCommitPartition> }
    struct TxnCommitPartition {
        index: i32,
        offset: i64,
        leader_epoch: i32 [2..] = -1,
        metadata: Option<String>,
    }
    struct TxnOffsetCommitResponse { throttle_time_ms: i32, topics: Vec<OffsetTopicResult> }

    struct ListTransactionsRequest {
        /// None for all, like `producer_ids`.
        states: Vec<String>,
        producer_ids: Vec<i64>,
        /// Only those that have been open for longer, unless it is negative.
        duration_ms: i64 [1..] = -1,
    }
    struct ListTransactionsResponse {
        throttle_time_ms: i32,
        error_code: Code,
        unknown_states: Vec<String>,
        transactions: Vec<ListedTransaction>,
    }
    struct ListedTransaction { transactional_id: String, producer_id: i64, state: String }

    struct DescribeTransactionsRequest { transactional_ids: Vec<String> }
    struct DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transactions: Vec<DescribedTransaction>,
    }
    struct DescribedTransaction {
        error_code: Code,
        transactional_id: String,
        state: String,
        timeout_ms: i32,
        start_time_ms: i64 = -1,
        producer_id: i64 = -1,
        producer_epoch: i16 = -1,
        topics: Vec<OffsetTopic>,
    }

    struct DescribeProducersRequest { topics: Vec<OffsetTopic> }
    struct DescribeProducersResponse { throttle_time_ms: i32, topics: Vec<TopicProducers> }
    struct TopicProducers { name: String, partitions: Vec<PartitionProducers> }
    struct PartitionProducers {
        index: i32,
        error_code: Code,
        error_message: Option<String>,
        producers: Vec<DescribedProducer>,
    }
    struct DescribedProducer {
        producer_id: i64,
        producer_epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: i64 = -1,
        coordinator_epoch: i32,
        transaction_start_offset: i64 = -1,
    }
}
