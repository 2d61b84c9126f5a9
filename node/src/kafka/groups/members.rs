//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use stamplog_proto::kafka::{
    Code, Head, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse,
    JoinProtocol, JoinedMember, LeaveGroupRequest, LeaveGroupResponse, LeftMember,
    MemberAssignment, SyncGroupRequest, SyncGroupResponse,
};
use stamplog_proto::peer::{KafkaAssignment, KafkaCaller, KafkaMember, KafkaProtocol};
use stamplog_proto::v1::Right;

use super::{code, code_of};
use crate::broker::kafka_groups::{Generation, Joining};
use crate::kafka::Session;
use crate::machine::Denial;

impl Session {
    pub(in crate::kafka) async fn join_group(
        &self,
        head: &Head,
        request: JoinGroupRequest,
    ) -> JoinGroupResponse {
        let positive = |ms: i32| u32::try_from(ms).ok().filter(|&ms| ms > 0);
        let session_timeout_ms = positive(request.session_timeout_ms).unwrap_or(0);
        let protocol = |JoinProtocol { name, metadata }| KafkaProtocol { name, metadata };
        let member = KafkaMember {
            member_id: request.member_id.clone(),
            instance_id: request.instance_id,
            client_id: head.client_id.clone(),
            client_host: self.peer.to_string(),
            session_timeout_ms,
            rebalance_timeout_ms: positive(request.rebalance_timeout_ms)
                .unwrap_or(session_timeout_ms),
            protocols: request.protocols.into_iter().map(protocol).collect(),
            ..KafkaMember::default()
        };
        let joining = Joining {
            member,
            protocol_type: request.protocol_type.clone(),
            fetches_id: head.version >= 4,
            can_skip_assignment: head.version >= 9,
        };
        let group = self.group(Right::Read, &request.group_id);
        match async { self.broker.kafka_join(group?, joining).await }.await {
            Ok(Generation { number, protocol, leader, member_id, members, skips_assignment }) => {
                let member = |(member_id, instance_id, metadata)| JoinedMember {
                    member_id,
                    instance_id,
                    metadata,
                };
                JoinGroupResponse {
                    generation: number,
                    protocol_type: Some(request.protocol_type),
                    protocol: Some(protocol),
                    leader,
                    skip_assignment: skips_assignment,
                    member_id,
                    members: members.into_iter().map(member).collect(),
                    ..JoinGroupResponse::default()
                }
            }
            Err(denial) => JoinGroupResponse {
                error_code: code(&denial, Code::GROUP_MAX_SIZE_REACHED),
                protocol: (head.version < 7).then(String::new),
                member_id: match denial {
                    Denial::MemberIdRequired(id) => id,
                    _ => request.member_id,
                },
                ..JoinGroupResponse::default()
            },
        }
    }

    pub(in crate::kafka) async fn sync_group(
        &self,
        _: &Head,
        request: SyncGroupRequest,
    ) -> SyncGroupResponse {
        let SyncGroupRequest { member_id, instance_id, generation, .. } = request;
        let caller = KafkaCaller { member_id, instance_id, generation };
        let each =
            |MemberAssignment { member_id, assignment }| KafkaAssignment { member_id, assignment };
        let assignments = request.assignments.into_iter().map(each).collect();
        let (group, expected) =
            (self.group(Right::Read, &request.group_id), [request.protocol_type, request.protocol]);
        match async { self.broker.kafka_sync(group?, caller, expected, assignments).await }.await {
            Ok((agreed, assignment)) => {
                let [protocol_type, protocol] = agreed.map(Some);
                SyncGroupResponse { protocol_type, protocol, assignment, ..Default::default() }
            }
            Err(denial) => {
                let error_code = code(&denial, Code::MESSAGE_TOO_LARGE);
                SyncGroupResponse { error_code, ..SyncGroupResponse::default() }
            }
        }
    }

    pub(in crate::kafka) async fn heartbeat(
        &self,
        _: &Head,
        request: HeartbeatRequest,
    ) -> HeartbeatResponse {
        let HeartbeatRequest { group_id, member_id, instance_id, generation } = request;
        let caller = KafkaCaller { member_id, instance_id, generation };
        let group = self.group(Right::Read, &group_id);
        let result = async { self.broker.kafka_heartbeat(group?, &caller).await }.await;
        HeartbeatResponse { throttle_time_ms: 0, error_code: code_of(&result) }
    }

    pub(in crate::kafka) async fn leave_group(
        &self,
        head: &Head,
        request: LeaveGroupRequest,
    ) -> LeaveGroupResponse {
        let left =
            |member_id, instance_id| LeftMember { member_id, instance_id, error_code: Code::NONE };
        let mut members: Vec<_> = match head.version {
            ..=2 => vec![left(request.member_id, None)],
            _ => request.members.into_iter().map(|it| left(it.member_id, it.instance_id)).collect(),
        };
        let callers =
            members.iter().cloned().map(|LeftMember { member_id, instance_id, .. }| KafkaCaller {
                member_id,
                instance_id,
                ..KafkaCaller::default()
            });
        let (group, callers) = (self.group(Right::Read, &request.group_id), callers.collect());
        let result = async { self.broker.kafka_leave(group?, callers).await }.await;
        let mut error_code = code_of(&result);
        match result {
            Ok(denied) => {
                for (index, denial) in denied {
                    members[index].error_code = code(&denial, Code::INVALID_REQUEST);
                }
                if head.version <= 2 {
                    error_code = members[0].error_code;
                }
            }
            Err(_) => members.clear(),
        }
        LeaveGroupResponse { throttle_time_ms: 0, error_code, members }
    }
}
