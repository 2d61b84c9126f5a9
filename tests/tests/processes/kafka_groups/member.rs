//! A consumer of the topic `t`, which does one step when it is told to.

use bytes::Bytes;
use stamplog_proto::kafka::*;
use stamplog_tests::{Cluster, Kafka, Sent, wait_for, wait_until};

/// Longer than any test.
const FOR_EVER_MS: i32 = 600_000;

pub(crate) struct Member<'a> {
    cluster: &'a Cluster,
    group: String,
    instance: Option<String>,
    pub(super) kafka: Kafka,
    pub(super) id: String,
    pub(super) generation: i32,
    pub(super) session_timeout_ms: i32,
}

pub(super) fn subscription() -> Bytes {
    Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff")
}

pub(super) fn assigning(partitions: &[i32]) -> Bytes {
    let count = [partitions.len() as i32];
    let numbers = count.iter().chain(partitions).chain(&[-1]).flat_map(|it| it.to_be_bytes());
    subscription()[..9].iter().copied().chain(numbers).collect()
}

pub(super) fn commit_code(response: &OffsetCommitResponse) -> Code {
    response.topics[0].partitions[0].error_code
}

pub(super) fn is_elsewhere(code: Code) -> bool {
    matches!(code, Code::NOT_COORDINATOR | Code::COORDINATOR_NOT_AVAILABLE)
}

/// As the first running node has it.
pub(super) fn coordinator(cluster: &Cluster, group: &str) -> usize {
    let node = cluster.nodes().find(|&node| cluster.is_started(node)).unwrap();
    let request = FindCoordinatorRequest { keys: vec![group.into()], ..Default::default() };
    wait_for("a coordinator", || {
        let found = cluster.kafka(node).try_call(&request)?.coordinators.remove(0);
        let node = usize::try_from(found.node_id).ok().filter(|&node| cluster.is_started(node))?;
        assert_eq!(format!("{}:{}", found.host, found.port), cluster.ports().kafka(node));
        Some(node)
    })
}

fn connect(cluster: &Cluster, group: &str) -> Kafka {
    cluster.kafka(coordinator(cluster, group))
}

impl<'a> Member<'a> {
    pub(crate) fn new(cluster: &'a Cluster, group: &str) -> Self {
        Self::resume(cluster, group, (String::new(), -1))
    }

    pub(super) fn of_instance(cluster: &'a Cluster, group: &str, instance: &str) -> Self {
        Self { instance: Some(instance.into()), ..Self::new(cluster, group) }
    }

    pub(super) fn resume(
        cluster: &'a Cluster,
        group: &str,
        (id, generation): (String, i32),
    ) -> Self {
        let (kafka, group) = (connect(cluster, group), group.into());
        Self {
            cluster,
            group,
            instance: None,
            kafka,
            id,
            generation,
            session_timeout_ms: FOR_EVER_MS,
        }
    }

    /// Follows the coordinator, as every client does.
    fn call<C: Call>(&mut self, request: &C, code: impl Fn(&C::Response) -> Code) -> C::Response {
        wait_for("the coordinator's answer", || {
            let response = self.kafka.call(request);
            if is_elsewhere(code(&response)) {
                self.kafka = connect(self.cluster, &self.group);
                return None;
            }
            Some(response)
        })
    }

    pub(super) fn join_request(&self) -> JoinGroupRequest {
        JoinGroupRequest {
            group_id: self.group.clone(),
            session_timeout_ms: self.session_timeout_ms,
            rebalance_timeout_ms: FOR_EVER_MS,
            member_id: self.id.clone(),
            instance_id: self.instance.clone(),
            protocol_type: "consumer".into(),
            protocols: vec![JoinProtocol { name: "range".into(), metadata: subscription() }],
            reason: None,
        }
    }

    pub(super) fn begin_join(&mut self) -> Sent<JoinGroupRequest> {
        if self.id.is_empty() && self.instance.is_none() {
            // The id is good for one session, which may be too short for a busy machine.
            let request =
                JoinGroupRequest { session_timeout_ms: FOR_EVER_MS, ..self.join_request() };
            let invited = self.kafka.call(&request);
            assert_eq!(invited.error_code, Code::MEMBER_ID_REQUIRED);
            self.id = invited.member_id;
        }
        self.kafka.send(9, &self.join_request())
    }

    pub(super) fn end_join(&mut self, sent: Sent<JoinGroupRequest>) -> JoinGroupResponse {
        let joined = self.kafka.receive(sent);
        assert_eq!(joined.error_code, Code::NONE);
        (self.id, self.generation) = (joined.member_id.clone(), joined.generation);
        joined
    }

    pub(super) fn join(&mut self) -> JoinGroupResponse {
        let sent = self.begin_join();
        self.end_join(sent)
    }

    pub(super) fn sync_request(&self, assignments: &[(&str, &[i32])]) -> SyncGroupRequest {
        let each = |&(id, partitions): &(&str, _)| MemberAssignment {
            member_id: id.into(),
            assignment: assigning(partitions),
        };
        SyncGroupRequest {
            group_id: self.group.clone(),
            generation: self.generation,
            member_id: self.id.clone(),
            instance_id: self.instance.clone(),
            protocol_type: Some("consumer".into()),
            protocol: Some("range".into()),
            assignments: assignments.iter().map(each).collect(),
        }
    }

    pub(super) fn sync(&mut self, assignments: &[(&str, &[i32])]) -> Result<Bytes, Code> {
        let synced = self.call(&self.sync_request(assignments), |it| it.error_code);
        (synced.error_code == Code::NONE).then_some(synced.assignment).ok_or(synced.error_code)
    }

    /// Does what it is asked to, until it is in a stable group of this size.
    pub(crate) fn settle_among(&mut self, size: usize) {
        wait_until("a stable group", || {
            let group = self.describe();
            if self.heartbeat() == Code::NONE && group.state == "Stable" {
                return group.members.len() == size;
            }
            let joined = self.call(&self.join_request(), |it| it.error_code);
            let is_forgotten = joined.error_code == Code::UNKNOWN_MEMBER_ID;
            self.id = if is_forgotten { String::new() } else { joined.member_id };
            self.generation = joined.generation;
            let shares = joined.members.iter().zip([&[0][..], &[1]]);
            _ = self.sync(&shares.map(|(it, share)| (&*it.member_id, share)).collect::<Vec<_>>());
            false
        });
    }

    pub(super) fn heartbeat(&mut self) -> Code {
        let SyncGroupRequest { group_id, generation, member_id, instance_id, .. } =
            self.sync_request(&[]);
        let request = HeartbeatRequest { group_id, generation, member_id, instance_id };
        self.call(&request, |it| it.error_code).error_code
    }

    pub(super) fn await_rebalance(&mut self) {
        wait_until("a rebalance", || self.heartbeat() == Code::REBALANCE_IN_PROGRESS);
    }

    pub(super) fn leave(&mut self) -> Code {
        let (member_id, instance_id) = (self.id.clone(), self.instance.clone());
        let members = vec![LeavingMember { member_id, instance_id, reason: None }];
        let request =
            LeaveGroupRequest { group_id: self.group.clone(), members, ..Default::default() };
        self.call(&request, |it| it.error_code).members[0].error_code
    }

    pub(super) fn commit_request(&self, index: i32, offset: i64) -> OffsetCommitRequest {
        let partitions = vec![CommitPartition { index, offset, ..Default::default() }];
        OffsetCommitRequest {
            group_id: self.group.clone(),
            generation: self.generation,
            member_id: self.id.clone(),
            instance_id: self.instance.clone(),
            retention_time_ms: -1,
            topics: vec![CommitTopic { name: "t".into(), partitions }],
        }
    }

    pub(crate) fn commit(&mut self, index: i32, offset: i64) -> Code {
        commit_code(&self.call(&self.commit_request(index, offset), commit_code))
    }

    /// All of the group's, as partitions and offsets.
    pub(super) fn positions(&mut self) -> Vec<(i32, i64)> {
        let groups = vec![OffsetFetchGroup { group_id: self.group.clone(), topics: None }];
        let request = OffsetFetchRequest { groups, ..Default::default() };
        let group = self.call(&request, |it| it.groups[0].error_code).groups.remove(0);
        assert_eq!(group.error_code, Code::NONE);
        group.topics.iter().flat_map(|it| &it.partitions).map(|it| (it.index, it.offset)).collect()
    }

    pub(super) fn describe(&mut self) -> DescribedGroup {
        let request =
            DescribeGroupsRequest { groups: vec![self.group.clone()], ..Default::default() };
        self.call(&request, |it| it.groups[0].error_code).groups.remove(0)
    }

    pub(super) fn delete(&mut self) -> Code {
        let request = DeleteGroupsRequest { groups: vec![self.group.clone()] };
        self.call(&request, |it| it.results[0].error_code).results[0].error_code
    }
}
