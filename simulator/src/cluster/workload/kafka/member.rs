//! A member of the Kafka group, whose every answer is checked. It reads no records: to a
//! coordinator, assignments and positions are only bytes and numbers.

use std::time::Duration;

use bytes::Bytes;
use stamplog_proto::kafka::{
    Call, Code, CommitPartition, CommitTopic, FindCoordinatorRequest, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, JoinProtocol, LeaveGroupRequest, LeavingMember,
    MemberAssignment, OffsetCommitRequest, OffsetFetchGroup, OffsetFetchRequest, SyncGroupRequest,
};

use super::client::{Client, PATIENCE};
use super::{Attempt, judge};
use crate::cluster::kafka::Kafka;
use crate::cluster::kafka::group::Caller;
use crate::cluster::positions::Tick;
use crate::cluster::stage::Stage;
use crate::cluster::workload::TOPIC;

const REBALANCE_TIMEOUT: Duration = Duration::from_secs(2);

const AWAY: [Code; 2] = [Code::NOT_COORDINATOR, Code::COORDINATOR_NOT_AVAILABLE];
/// These say for certain that a request had no effect.
const REFUSED: [Code; 4] = [
    Code::REBALANCE_IN_PROGRESS,
    Code::ILLEGAL_GENERATION,
    Code::UNKNOWN_MEMBER_ID,
    Code::FENCED_INSTANCE_ID,
];

pub(in crate::cluster) struct Member {
    pub(super) client: Client,
    /// The name chooses the coordinator, and so its first primary.
    group: String,
    instance: Option<String>,
    pub(super) session_timeout_ms: i32,
    coordinator: Option<String>,
    pub(super) caller: Caller,
    /// `None` until it has joined and synced.
    pub(super) partitions: Option<Vec<u32>>,
    /// The last generation that it was told is over.
    ended: Option<i32>,
}

fn tick(stage: &Stage) -> Tick {
    stage.positions.borrow_mut().tick()
}

/// Like the promises of the other groups, these may break over the budget if a loss is reported.
fn check<T: Default>(stage: &Stage, note: impl FnOnce(&mut Kafka) -> Result<T, String>) -> T {
    let result = note(&mut stage.kafka.borrow_mut());
    result.map_err(|why| stage.check_positions(|_| Err(why))).unwrap_or_default()
}

impl Member {
    pub(in crate::cluster) fn new(stage: &Stage, purpose: u64, instance: Option<String>) -> Self {
        let (client, group) =
            (Client::new(stage, purpose), format!("mail-{}", stage.plan.seed % 8));
        let (coordinator, caller, partitions, ended) = Default::default();
        let session_timeout_ms = 5000;
        Self { client, group, instance, session_timeout_ms, coordinator, caller, partitions, ended }
    }

    /// Joins if it must, and then sends a heartbeat and commits its partitions.
    pub(in crate::cluster) async fn work(&mut self, stage: &Stage) -> Attempt {
        if self.partitions.is_none() {
            self.join(stage).await?;
            self.fetch(stage).await?;
        }
        let (caller, is_calm) = (self.caller.clone(), stage.written.is_cancelled());
        let partitions = self.partitions.clone().unwrap_or_default();
        let beat = self.heartbeat(stage).await;
        // It commits once more before it joins again.
        if beat.is_ok() || beat == Err(Code::REBALANCE_IN_PROGRESS) {
            self.commit(stage, &caller, &partitions).await?;
        }
        if beat.is_ok() && is_calm {
            stage.kafka.borrow_mut().group.on_working(&caller);
        }
        beat
    }

    async fn call<C: Call>(&mut self, stage: &Stage, request: &C) -> Attempt<C::Response> {
        let address = match self.coordinator.take() {
            Some(address) => address,
            None => self.find_coordinator(stage).await?,
        };
        let response =
            self.client.call(&address, request, PATIENCE + 2 * REBALANCE_TIMEOUT).await?;
        self.coordinator = Some(address);
        Ok(response)
    }

    async fn find_coordinator(&mut self, stage: &Stage) -> Attempt<String> {
        let request =
            FindCoordinatorRequest { keys: vec![self.group.clone()], ..Default::default() };
        let found = self.client.call_any(stage, &request).await?.coordinators.remove(0);
        judge(stage, "FindCoordinator", found.error_code, &[Code::COORDINATOR_NOT_AVAILABLE])?;
        Ok(format!("{}:{}", found.host, found.port))
    }

    /// Judges a code, and prepares for what it asks the member to do.
    fn heed(&mut self, stage: &Stage, api: &str, code: Code) -> Attempt {
        let refusals = &REFUSED[..if self.instance.is_some() { 4 } else { 3 }];
        if AWAY.contains(&code) {
            self.coordinator = None;
        } else if REFUSED.contains(&code) {
            self.partitions = None;
        }
        match code {
            Code::UNKNOWN_MEMBER_ID => {
                tracing::debug!("a Kafka member has lost its place");
                self.caller.id.clear();
            }
            Code::FENCED_INSTANCE_ID => tracing::debug!("a Kafka member's instance is fenced"),
            _ => {}
        }
        judge(stage, api, code, &[&AWAY, refusals].concat())
    }

    async fn join(&mut self, stage: &Stage) -> Attempt {
        let (asked, is_new) = (tick(stage), self.caller.id.is_empty());
        let request = JoinGroupRequest {
            group_id: self.group.clone(),
            session_timeout_ms: self.session_timeout_ms,
            rebalance_timeout_ms: REBALANCE_TIMEOUT.as_millis() as i32,
            member_id: self.caller.id.clone(),
            instance_id: self.instance.clone(),
            protocol_type: "simulated".into(),
            protocols: vec![JoinProtocol { name: "rotating".into(), metadata: Bytes::new() }],
            reason: None,
        };
        let joined = self.call(stage, &request).await?;
        if is_new && joined.error_code == Code::MEMBER_ID_REQUIRED {
            self.caller.id = joined.member_id;
            return Err(joined.error_code);
        }
        self.heed(stage, "JoinGroup", joined.error_code)?;
        self.caller = Caller { id: joined.member_id.clone(), generation: joined.generation };
        tracing::debug!("{:?} has joined under {}", self.caller, joined.leader);
        let (span, ended) = ((asked, tick(stage)), self.ended.take());
        check(stage, |it| it.group.on_joined(span, &self.caller, &joined.leader, ended));
        self.sync(stage, joined).await
    }

    async fn sync(&mut self, stage: &Stage, joined: JoinGroupResponse) -> Attempt {
        let JoinGroupResponse { generation, member_id, protocol_type, protocol, .. } = joined;
        let mut assignments = Vec::new();
        if joined.skip_assignment {
            tracing::debug!("a static Kafka leader is back, and the assignments stand");
        } else if joined.leader == member_id {
            let ids = Vec::from_iter(joined.members.into_iter().map(|it| it.member_id));
            let all =
                stage.kafka.borrow_mut().group.propose(generation, &ids, stage.plan.partitions);
            let each = |(member_id, text): (_, String)| MemberAssignment {
                member_id,
                assignment: text.into(),
            };
            assignments.extend(ids.into_iter().zip(all).map(each));
        }
        let (group_id, instance_id) = (self.group.clone(), self.instance.clone());
        let request = SyncGroupRequest {
            group_id,
            generation,
            member_id,
            instance_id,
            protocol_type,
            protocol,
            assignments,
        };
        let synced = self.call(stage, &request).await?;
        self.note_end(synced.error_code);
        self.heed(stage, "SyncGroup", synced.error_code)?;
        let text = String::from_utf8_lossy(&synced.assignment);
        self.partitions = Some(check(stage, |it| it.group.on_synced(&self.caller, &text)));
        Ok(())
    }

    fn note_end(&mut self, code: Code) {
        if matches!(code, Code::REBALANCE_IN_PROGRESS | Code::ILLEGAL_GENERATION) {
            tracing::debug!("a Kafka member is told to join again");
            self.ended = Some(self.caller.generation);
        }
    }

    async fn heartbeat(&mut self, stage: &Stage) -> Attempt {
        let Caller { id: member_id, generation } = self.caller.clone();
        let (group_id, instance_id) = (self.group.clone(), self.instance.clone());
        let request = HeartbeatRequest { group_id, generation, member_id, instance_id };
        let code = self.call(stage, &request).await?.error_code;
        self.note_end(code);
        self.heed(stage, "Heartbeat", code)
    }

    /// Commits as `caller`, which it may have ceased to be.
    pub(super) async fn commit(
        &mut self,
        stage: &Stage,
        caller: &Caller,
        partitions: &[u32],
    ) -> Attempt {
        if partitions.is_empty() {
            return Ok(());
        }
        let (now, Caller { id: member_id, generation }) = (tick(stage), caller.clone());
        let is_fenced = stage.kafka.borrow().group.is_fenced(caller, now);
        let send =
            |&p: &u32| stage.kafka.borrow_mut().commits.on_sent(now, p, generation, is_fenced);
        let numbers = Vec::from_iter(partitions.iter().map(send));
        let each = |(&partition, &number): (&u32, &usize)| CommitPartition {
            index: partition as i32,
            offset: number as i64,
            leader_epoch: number as i32,
            metadata: Some(number.to_string()),
        };
        let partitions = partitions.iter().zip(&numbers).map(each).collect();
        let request = OffsetCommitRequest {
            group_id: self.group.clone(),
            generation,
            member_id,
            instance_id: self.instance.clone(),
            topics: vec![CommitTopic { name: TOPIC.into(), partitions }],
            ..OffsetCommitRequest::default()
        };
        let answers = self.call(stage, &request).await?.topics.remove(0).partitions;
        assert_eq!(answers.len(), numbers.len(), "each partition has an answer");
        for (answer, number) in answers.iter().zip(numbers) {
            match answer.error_code {
                Code::NONE => check(stage, |it| it.commits.on_stored(tick(stage), number)),
                code if REFUSED.contains(&code) => {
                    tracing::debug!("a Kafka commit is refused with {code:?}");
                    check(stage, |it| it.commits.on_refused(number));
                }
                _ => tracing::debug!("a Kafka commit is in doubt"),
            }
        }
        match answers[0].error_code {
            Code::ILLEGAL_GENERATION if generation < self.caller.generation => Ok(()),
            code => self.heed(stage, "OffsetCommit", code),
        }
    }

    /// Asks for all positions, which needs no membership.
    pub(in crate::cluster) async fn fetch(&mut self, stage: &Stage) -> Attempt {
        let groups = vec![OffsetFetchGroup { group_id: self.group.clone(), topics: None }];
        let (asked, request) = (tick(stage), OffsetFetchRequest { groups, ..Default::default() });
        let found = self.call(stage, &request).await?.groups.remove(0);
        self.coordinator.take_if(|_| found.error_code != Code::NONE);
        judge(stage, "OffsetFetch", found.error_code, &AWAY)?;
        for partition in 0..stage.plan.partitions {
            let mut listed = found.topics.iter().flat_map(|topic| &topic.partitions);
            let own = listed.find(|it| it.index == partition as i32);
            if let Some(it) = own
                && (i64::from(it.leader_epoch), &it.metadata)
                    != (it.offset, &Some(it.offset.to_string()))
            {
                stage
                    .violate(format!("OffsetFetch gives {it:?}, which is not as it was committed"));
            }
            let (span, position) = ((asked, tick(stage)), own.map(|it| it.offset as usize));
            check(stage, |it| it.commits.on_fetched(span, partition, position));
        }
        Ok(())
    }

    pub(super) async fn leave(&mut self, stage: &Stage) -> Attempt {
        let (member_id, instance_id) = (self.caller.id.clone(), self.instance.clone());
        let members = vec![LeavingMember { member_id, instance_id, reason: None }];
        let request =
            LeaveGroupRequest { group_id: self.group.clone(), members, ..Default::default() };
        let left = self.call(stage, &request).await?;
        self.heed(stage, "LeaveGroup", left.error_code)?;
        self.heed(stage, "LeaveGroup", left.members[0].error_code)
    }
}
