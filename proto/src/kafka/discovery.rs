//! The messages by which a client learns the versions, the nodes, and who leads what.

use super::Code;

/// Stands for the operations that a client did not ask about.
const UNASKED: i32 = i32::MIN;

messages! {
    struct ApiVersionsRequest { software_name: String [3..], software_version: String [3..] }
    struct ApiVersionsResponse {
        error_code: Code,
        apis: Vec<ApiVersion>,
        throttle_time_ms: i32 [1..],
    }
    struct ApiVersion { key: i16, min_version: i16, max_version: i16 }

    struct MetadataRequest {
        /// Null for all. Version 0 has no null, and means all by none.
        topics: Option<Vec<WantedTopic>>,
        allow_auto_topic_creation: bool [4..] = true,
        include_cluster_authorized_operations: bool [8..=10],
        include_topic_authorized_operations: bool [8..],
    }
    struct WantedTopic { id: u128 [10..], name: Option<String> }

    struct MetadataResponse {
        throttle_time_ms: i32 [3..],
        brokers: Vec<MetadataBroker>,
        cluster_id: Option<String> [2..],
        controller_id: i32 [1..] = -1,
        topics: Vec<MetadataTopic>,
        cluster_authorized_operations: i32 [8..=10] = UNASKED,
    }
    struct MetadataBroker { node_id: i32, host: String, port: i32, rack: Option<String> [1..] }
    struct MetadataTopic {
        error_code: Code,
        name: Option<String>,
        id: u128 [10..],
        is_internal: bool [1..],
        partitions: Vec<MetadataPartition>,
        authorized_operations: i32 [8..] = UNASKED,
    }
    struct MetadataPartition {
        error_code: Code,
        index: i32,
        leader_id: i32 = -1,
        leader_epoch: i32 [7..] = -1,
        replicas: Vec<i32>,
        in_sync_replicas: Vec<i32>,
        offline_replicas: Vec<i32> [5..],
    }

    struct DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        endpoint_type: i8 [1..] = 1,
    }
    struct DescribeClusterResponse {
        throttle_time_ms: i32,
        error_code: Code,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = 1,
        cluster_id: String,
        controller_id: i32 = -1,
        brokers: Vec<ClusterBroker>,
        cluster_authorized_operations: i32 = UNASKED,
    }
    struct ClusterBroker {
        node_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
    }

    struct OffsetForLeaderEpochRequest { replica_id: i32 [3..] = -2, topics: Vec<EpochTopic> }
    struct EpochTopic { name: String, partitions: Vec<EpochPartition> }
    struct EpochPartition { index: i32, current_leader_epoch: i32 = -1, leader_epoch: i32 }

    struct OffsetForLeaderEpochResponse { throttle_time_ms: i32, topics: Vec<EpochEnds> }
    struct EpochEnds { name: String, partitions: Vec<EpochEnd> }
    struct EpochEnd { error_code: Code, index: i32, leader_epoch: i32 = -1, end_offset: i64 = -1 }
}
