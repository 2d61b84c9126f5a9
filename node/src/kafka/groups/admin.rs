//! ListGroups, DescribeGroups and DeleteGroups.

use bytes::Bytes;
use stamplog_proto::kafka::{
    Code, DeleteGroupsRequest, DeleteGroupsResponse, DeletedGroup, DescribeGroupsRequest,
    DescribeGroupsResponse, DescribedGroup, DescribedMember, Head, ListGroupsRequest,
    ListGroupsResponse, ListedGroup,
};
use stamplog_proto::peer::{KafkaMember, KafkaPhase};
use stamplog_proto::v1::Right;
use tokio::task::coop::consume_budget;

use super::code_of;
use crate::kafka::Session;
use crate::kafka::items::{distinct, each};
use crate::machine::{Object, consumer_protocol};

const GROUP_TYPE: &str = "classic";

/// Kafka's bits for reading, deleting and describing, which is all that can be done to a group.
const GROUP_OPERATIONS: i32 = 1 << 3 | 1 << 6 | 1 << 8;

impl Session {
    pub(in crate::kafka) async fn list_groups(
        &self,
        _: &Head,
        request: ListGroupsRequest,
    ) -> ListGroupsResponse {
        let Ok(reports) = self.broker.kafka_groups(&self.stream).await else {
            let error_code = Code::COORDINATOR_NOT_AVAILABLE;
            return ListGroupsResponse { error_code, ..ListGroupsResponse::default() };
        };
        let allows = |filter: &[String], word: &str| {
            filter.is_empty() || filter.iter().any(|it| it.trim().eq_ignore_ascii_case(word))
        };
        let mut phases = vec![None];
        phases.extend([KafkaPhase::Joining, KafkaPhase::Syncing, KafkaPhase::Stable].map(Some));
        phases
            .retain(|&it| allows(&request.states, state(it)) && allows(&request.types, GROUP_TYPE));
        let wanted = reports.into_iter().filter(|(name, report)| {
            phases.contains(&report.phase) && self.group(Right::Describe, name).is_ok()
        });
        let groups = wanted.map(|(group_id, report)| ListedGroup {
            group_id,
            state: state(report.phase).into(),
            protocol_type: report.protocol_type,
            group_type: GROUP_TYPE.into(),
        });
        ListGroupsResponse { groups: groups.collect(), ..ListGroupsResponse::default() }
    }

    pub(in crate::kafka) async fn describe_groups(
        &self,
        _: &Head,
        request: DescribeGroupsRequest,
    ) -> DescribeGroupsResponse {
        let describe = |(group_id, _): (String, bool)| async move {
            let found =
                async { self.broker.kafka_describe(self.group(Right::Describe, &group_id)?).await }
                    .await;
            let mut group =
                DescribedGroup { error_code: code_of(&found), group_id, ..Default::default() };
            match found {
                Ok(Some(report)) => {
                    group.state = state(report.phase).into();
                    (group.protocol_type, group.protocol) = (report.protocol_type, report.protocol);
                    group.members = report.members.into_iter().map(described).collect();
                    if group.protocol_type == consumer_protocol::TYPE {
                        for member in &mut group.members {
                            consume_budget().await;
                            self.hide_topics(member);
                        }
                    }
                }
                Ok(None) => group.state = "Dead".into(),
                Err(_) => {}
            }
            if request.include_authorized_operations {
                group.authorized_operations =
                    self.operations(GROUP_OPERATIONS, Object::group(&self.stream, &group.group_id));
            }
            group
        };
        let groups = each(distinct(request.groups, String::clone).await, describe).await;
        DescribeGroupsResponse { throttle_time_ms: 0, groups }
    }

    /// What has a hidden topic is written anew, without the assignor's data, which may name it too.
    fn hide_topics(&self, member: &mut DescribedMember) {
        let mut topics = consumer_protocol::subscription(&member.metadata).unwrap_or_default();
        if topics.extract_if(.., |name| !self.sees_topic(name)).count() > 0 {
            member.metadata = consumer_protocol::write_subscription(&topics);
        }
        let mut owned = consumer_protocol::assignment(&member.assignment).unwrap_or_default();
        if owned.extract_if(.., |(name, _)| !self.sees_topic(name)).count() > 0 {
            member.assignment = consumer_protocol::write_assignment(&owned);
        }
    }

    pub(in crate::kafka) async fn delete_groups(
        &self,
        _: &Head,
        request: DeleteGroupsRequest,
    ) -> DeleteGroupsResponse {
        let delete = |(group_id, _): (String, bool)| async move {
            let result = async {
                self.broker.kafka_delete_group(self.group(Right::Manage, &group_id)?).await
            }
            .await;
            DeletedGroup { group_id, error_code: code_of(&result) }
        };
        let results = each(distinct(request.groups, String::clone).await, delete).await;
        DeleteGroupsResponse { throttle_time_ms: 0, results }
    }
}

fn state(phase: Option<KafkaPhase>) -> &'static str {
    match phase {
        None => "Empty",
        Some(KafkaPhase::Joining) => "PreparingRebalance",
        Some(KafkaPhase::Syncing) => "CompletingRebalance",
        Some(KafkaPhase::Stable) => "Stable",
    }
}

fn described((member, metadata): (KafkaMember, Bytes)) -> DescribedMember {
    let KafkaMember { member_id, instance_id, client_id, client_host, assignment, .. } = member;
    // Kafka shows an address as Java prints it.
    let client_host = format!("/{client_host}");
    DescribedMember { member_id, instance_id, client_id, client_host, metadata, assignment }
}
