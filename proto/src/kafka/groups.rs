//! The messages of the classic group protocol, of stored offsets, and of groups' administration.

use bytes::Bytes;

use super::Code;

messages! {
    struct FindCoordinatorRequest {
        key: String [0..=3],
        /// 0 for a group, 1 for a transactional id.
        key_type: i8 [1..],
        keys: Vec<String> [4..],
    }
    struct FindCoordinatorResponse {
        throttle_time_ms: i32 [1..],
        error_code: Code [0..=3],
        error_message: Option<String> [1..=3],
        node_id: i32 [0..=3],
        host: String [0..=3],
        port: i32 [0..=3],
        coordinators: Vec<FoundCoordinator> [4..],
    }
    struct FoundCoordinator {
        key: String,
        node_id: i32 = -1,
        host: String,
        port: i32 = -1,
        error_code: Code,
        error_message: Option<String>,
    }

    struct JoinGroupRequest {
        group_id: String,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 [1..] = -1,
        member_id: String,
        instance_id: Option<String> [5..],
        protocol_type: String,
        protocols: Vec<JoinProtocol>,
        reason: Option<String> [8..],
    }
    struct JoinProtocol { name: String, metadata: Bytes }
    struct JoinGroupResponse {
        throttle_time_ms: i32 [2..],
        error_code: Code,
        generation: i32 = -1,
        protocol_type: Option<String> [7..],
        /// Null only from version 7 on.
        protocol: Option<String>,
        leader: String,
        skip_assignment: bool [9..],
        member_id: String,
        members: Vec<JoinedMember>,
    }
    struct JoinedMember { member_id: String, instance_id: Option<String> [5..], metadata: Bytes }

    struct SyncGroupRequest {
        group_id: String,
        generation: i32,
        member_id: String,
        instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol: Option<String> [5..],
        assignments: Vec<MemberAssignment>,
    }
    struct MemberAssignment { member_id: String, assignment: Bytes }
    struct SyncGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: Code,
        protocol_type: Option<String> [5..],
        protocol: Option<String> [5..],
        assignment: Bytes,
    }

    struct HeartbeatRequest {
        group_id: String,
        generation: i32,
        member_id: String,
        instance_id: Option<String> [3..],
    }
    struct HeartbeatResponse { throttle_time_ms: i32 [1..], error_code: Code }

    struct LeaveGroupRequest {
        group_id: String,
        member_id: String [0..=2],
        members: Vec<LeavingMember> [3..],
    }
    struct LeavingMember {
        member_id: String,
        instance_id: Option<String>,
        reason: Option<String> [5..],
    }
    struct LeaveGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: Code,
        members: Vec<LeftMember> [3..],
    }
    struct LeftMember { member_id: String, instance_id: Option<String>, error_code: Code }

    struct OffsetCommitRequest {
        group_id: String,
        /// -1 from a client that is no member.
        generation: i32 = -1,
        member_id: String,
        instance_id: Option<String> [7..],
        retention_time_ms: i64 [2..=4] = -1,
        topics: Vec<CommitTopic>,
    }
    struct CommitTopic { name: String, partitions: Vec<CommitPartition> }
    struct CommitPartition {
        index: i32,
        offset: i64,
        leader_epoch: i32 [6..] = -1,
        metadata: Option<String>,
    }
    struct OffsetCommitResponse { throttle_time_ms: i32 [3..], topics: Vec<OffsetTopicResult> }
    struct OffsetTopicResult { name: String, partitions: Vec<OffsetPartitionResult> }
    struct OffsetPartitionResult { index: i32, error_code: Code }

    struct OffsetFetchRequest {
        group_id: String [0..=7],
        /// Null for all.
        topics: Option<Vec<OffsetTopic>> [0..=7],
        groups: Vec<OffsetFetchGroup> [8..],
        require_stable: bool [7..],
    }
    struct OffsetFetchGroup { group_id: String, topics: Option<Vec<OffsetTopic>> }
    struct OffsetTopic { name: String, partitions: Vec<i32> }
    struct OffsetFetchResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<CommittedTopic> [0..=7],
        error_code: Code [2..=7],
        groups: Vec<CommittedGroup> [8..],
    }
    struct CommittedGroup { group_id: String, topics: Vec<CommittedTopic>, error_code: Code }
    struct CommittedTopic { name: String, partitions: Vec<CommittedPartition> }
    struct CommittedPartition {
        index: i32,
        offset: i64 = -1,
        leader_epoch: i32 [5..] = -1,
        metadata: Option<String> = Some(String::new()),
        error_code: Code,
    }

    struct OffsetDeleteRequest { group_id: String, topics: Vec<OffsetTopic> }
    struct OffsetDeleteResponse {
        error_code: Code,
        throttle_time_ms: i32,
        topics: Vec<OffsetTopicResult>,
    }

    struct ListGroupsRequest {
        /// None for all, like `types`.
        states: Vec<String> [4..],
        types: Vec<String> [5..],
    }
    struct ListGroupsResponse {
        throttle_time_ms: i32 [1..],
        error_code: Code,
        groups: Vec<ListedGroup>,
    }
    struct ListedGroup {
        group_id: String,
        protocol_type: String,
        state: String [4..],
        group_type: String [5..],
    }

    struct DescribeGroupsRequest { groups: Vec<String>, include_authorized_operations: bool [3..] }
    struct DescribeGroupsResponse { throttle_time_ms: i32 [1..], groups: Vec<DescribedGroup> }
    struct DescribedGroup {
        error_code: Code,
        group_id: String,
        state: String,
        protocol_type: String,
        protocol: String,
        members: Vec<DescribedMember>,
        authorized_operations: i32 [3..] = i32::MIN,
    }
    struct DescribedMember {
        member_id: String,
        instance_id: Option<String> [4..],
        client_id: String,
        client_host: String,
        metadata: Bytes,
        assignment: Bytes,
    }

    struct DeleteGroupsRequest { groups: Vec<String> }
    struct DeleteGroupsResponse { throttle_time_ms: i32, results: Vec<DeletedGroup> }
    struct DeletedGroup { group_id: String, error_code: Code }
}
