//! The messages that administer topics and configs.

use super::Code;

messages! {
    struct CreateTopicsRequest {
        topics: Vec<NewTopic>,
        timeout_ms: i32,
        validate_only: bool [1..],
    }
    struct NewTopic {
        name: String,
        partitions: i32 = -1,
        replication_factor: i16 = -1,
        assignments: Vec<NewTopicAssignment>,
        configs: Vec<GivenConfig>,
    }
    struct NewTopicAssignment { index: i32, nodes: Vec<i32> }
    struct GivenConfig { name: String, value: Option<String> }

    struct CreateTopicsResponse { throttle_time_ms: i32 [2..], topics: Vec<CreatedTopic> }
    struct CreatedTopic {
        name: String,
        id: u128 [7..],
        error_code: Code,
        error_message: Option<String> [1..],
        partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<CreatedConfig>> [5..],
    }
    struct CreatedConfig {
        name: String,
        value: Option<String>,
        read_only: bool,
        source: i8,
        is_sensitive: bool,
    }

    struct DeleteTopicsRequest {
        topics: Vec<TopicToDelete> [6..],
        names: Vec<String> [0..=5],
        timeout_ms: i32,
    }
    struct TopicToDelete { name: Option<String>, id: u128 }

    struct DeleteTopicsResponse { throttle_time_ms: i32 [1..], topics: Vec<DeletedTopic> }
    struct DeletedTopic {
        name: Option<String>,
        id: u128 [6..],
        error_code: Code,
        error_message: Option<String> [5..],
    }

    struct CreatePartitionsRequest { topics: Vec<TopicToGrow>, timeout_ms: i32, validate_only: bool }
    struct TopicToGrow { name: String, count: i32, assignments: Option<Vec<AssignedNodes>> }
    struct AssignedNodes { nodes: Vec<i32> }

    struct CreatePartitionsResponse { throttle_time_ms: i32, topics: Vec<GrownTopic> }
    struct GrownTopic { name: String, error_code: Code, error_message: Option<String> }

    struct DeleteRecordsRequest { topics: Vec<TopicToTruncate>, timeout_ms: i32 }
    struct TopicToTruncate { name: String, partitions: Vec<PartitionToTruncate> }
    struct PartitionToTruncate { index: i32, offset: i64 }

    struct DeleteRecordsResponse { throttle_time_ms: i32, topics: Vec<TruncatedTopic> }
    struct TruncatedTopic { name: String, partitions: Vec<TruncatedPartition> }
    struct TruncatedPartition { index: i32, low_watermark: i64, error_code: Code }

    struct DescribeConfigsRequest {
        resources: Vec<WantedConfigs>,
        include_synonyms: bool [1..],
        include_documentation: bool [3..],
    }
    struct WantedConfigs { resource_type: i8, name: String, keys: Option<Vec<String>> }

    struct DescribeConfigsResponse { throttle_time_ms: i32, resources: Vec<DescribedConfigs> }
    struct DescribedConfigs {
        error_code: Code,
        error_message: Option<String>,
        resource_type: i8,
        name: String,
        configs: Vec<DescribedConfig>,
    }
    struct DescribedConfig {
        name: String,
        value: Option<String>,
        read_only: bool,
        is_default: bool [0..=0],
        source: i8 [1..],
        is_sensitive: bool,
        synonyms: Vec<ConfigSynonym> [1..],
        config_type: i8 [3..],
        documentation: Option<String> [3..],
    }
    struct ConfigSynonym { name: String, value: Option<String>, source: i8 }

    struct AlterConfigsRequest { resources: Vec<GivenConfigs>, validate_only: bool }
    struct GivenConfigs { resource_type: i8, name: String, configs: Vec<GivenConfig> }

    struct IncrementalAlterConfigsRequest { resources: Vec<ConfigEdits>, validate_only: bool }
    struct ConfigEdits { resource_type: i8, name: String, configs: Vec<ConfigEdit> }
    struct ConfigEdit { name: String, operation: i8, value: Option<String> }

    /// Answers both kinds of alteration.
    struct AlterConfigsResponse { throttle_time_ms: i32, resources: Vec<AlteredConfigs> }
    struct AlteredConfigs {
        error_code: Code,
        error_message: Option<String>,
        resource_type: i8,
        name: String,
    }

    struct DescribeLogDirsRequest { topics: Option<Vec<NamedPartitions>> }
    struct NamedPartitions { name: String, partitions: Vec<i32> }

    struct DescribeLogDirsResponse { throttle_time_ms: i32, error_code: Code [3..], dirs: Vec<LogDir> }
    struct LogDir {
        error_code: Code,
        path: String,
        topics: Vec<LogDirTopic>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
    }
    struct LogDirTopic { name: String, partitions: Vec<LogDirPartition> }
    struct LogDirPartition { index: i32, bytes: i64, offset_lag: i64, is_future: bool }

    struct ListPartitionReassignmentsRequest { timeout_ms: i32, topics: Option<Vec<NamedPartitions>> }
    struct ListPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        topics: Vec<ReassignedTopic>,
    }
    struct ReassignedTopic { name: String, partitions: Vec<ReassignedPartition> }
    struct ReassignedPartition { index: i32, replicas: Vec<i32>, adding: Vec<i32>, removing: Vec<i32> }
}
