//! ListGroups, DescribeGroups and DeleteGroups.

use std::collections::BTreeSet;

use bytes::Bytes;
use stamplog_proto::kafka::{
    Code, DeleteGroupsRequest, DeleteGroupsResponse, DeletedGroup, DescribeGroupsRequest,
    DescribeGroupsResponse, DescribedGroup, DescribedMember, Head, ListGroupsRequest,
    ListGroupsResponse, ListedGroup,
};
use stamplog_proto::peer::{KafkaMember, KafkaPhase};

use super::code_of;
use crate::broker::kafka_groups::Report;
use crate::kafka::Session;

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
        let [states, types] = [request.states, request.types]
            .map(|words| BTreeSet::from_iter(words.iter().map(|word| word.trim().to_lowercase())));
        let allows = |filter: &BTreeSet<_>, word: &str| {
            filter.is_empty() || filter.contains(&word.to_lowercase())
        };
        let groups = reports.into_iter().map(|(group_id, report)| ListedGroup {
            group_id,
            state: state(&report),
            protocol_type: report.protocol_type,
            group_type: GROUP_TYPE.into(),
        });
        let groups = groups.filter(|it| allows(&states, &it.state) && allows(&types, GROUP_TYPE));
        ListGroupsResponse { groups: groups.collect(), ..ListGroupsResponse::default() }
    }

    pub(in crate::kafka) async fn describe_groups(
        &self,
        _: &Head,
        request: DescribeGroupsRequest,
    ) -> DescribeGroupsResponse {
        let mut groups = Vec::new();
        for group_id in distinct(request.groups) {
            let found = self.broker.kafka_describe(&self.stream, &group_id).await;
            let mut group =
                DescribedGroup { error_code: code_of(&found), group_id, ..Default::default() };
            match found {
                Ok(Some(report)) => {
                    group.state = state(&report);
                    (group.protocol_type, group.protocol) = (report.protocol_type, report.protocol);
                    group.members = report.members.into_iter().map(described).collect();
                }
                Ok(None) => group.state = "Dead".into(),
                Err(_) => {}
            }
            if request.include_authorized_operations {
                group.authorized_operations = GROUP_OPERATIONS;
            }
            groups.push(group);
        }
        DescribeGroupsResponse { throttle_time_ms: 0, groups }
    }

    pub(in crate::kafka) async fn delete_groups(
        &self,
        _: &Head,
        request: DeleteGroupsRequest,
    ) -> DeleteGroupsResponse {
        let mut results = Vec::new();
        for group_id in distinct(request.groups) {
            let result = self.broker.kafka_delete_group(&self.stream, &group_id).await;
            results.push(DeletedGroup { group_id, error_code: code_of(&result) });
        }
        DeleteGroupsResponse { throttle_time_ms: 0, results }
    }
}

/// Keeps their order. A small request must not get a large group many times over.
fn distinct(mut groups: Vec<String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    groups.retain(|group| seen.insert(group.clone()));
    groups
}

fn state(report: &Report) -> String {
    String::from(match report.phase {
        None => "Empty",
        Some(KafkaPhase::Joining) => "PreparingRebalance",
        Some(KafkaPhase::Syncing) => "CompletingRebalance",
        Some(KafkaPhase::Stable) => "Stable",
    })
}

fn described((member, metadata): (KafkaMember, Bytes)) -> DescribedMember {
    let KafkaMember { member_id, instance_id, client_id, client_host, assignment, .. } = member;
    // Kafka shows an address as Java prints it.
    let client_host = format!("/{client_host}");
    DescribedMember { member_id, instance_id, client_id, client_host, metadata, assignment }
}
