//! The calls of a group's members and of a lone consumer's readers.

use stamplog_proto::name;
use stamplog_proto::peer::coordinator_call::Call;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::{
    AttachAction, CommitAction, CoordinatorAnswer, CoordinatorHeartbeat, GroupKey, JoinAction,
    LeaveAction, TopicShape,
};
use stamplog_proto::v1::{
    Assignment, AttachRequest, AttachResponse, CommitRequest, Error, ErrorCode, GroupKind,
    HeartbeatRequest, JoinRequest, JoinResponse, PartitionCommit, RefusedCommit, Session,
};

use super::serve::heartbeat_wait;
use super::{invalid, misnamed, shape};
use crate::broker::Broker;
use crate::machine::{Key, coordinator_of, unknown_member};

/// With a failover at the worst moment, a dead member is removed after this, the failover, and
/// two thirds of this. That is to stay under 10 s.
pub(super) const DEFAULT_SESSION_TIMEOUT_MS: u32 = 5000;
const DEFAULT_RELEASE_TIMEOUT_MS: u32 = 30_000;

impl Broker {
    pub(crate) async fn join(&self, request: JoinRequest) -> Result<JoinResponse, Error> {
        let named = self.group_named(&request.group, GroupKind::Group.into()).await?;
        let topics = request.topics.iter().map(|name| Ok(shape(named.topic(name)?)));
        let or = |given, default| if given == 0 { default } else { given };
        let session_timeout_ms = or(request.session_timeout_ms, DEFAULT_SESSION_TIMEOUT_MS);
        let release_timeout_ms = or(request.release_timeout_ms, DEFAULT_RELEASE_TIMEOUT_MS);
        let join = JoinAction {
            topics: topics.collect::<Result<_, Error>>()?,
            session_timeout_ms,
            release_timeout_ms,
            client_name: request.client_name,
        };
        let session = session(&named.key, request.member_id);
        let answer = self.command(named.key, request.member_id, Action::Join(join)).await?;
        Ok(JoinResponse {
            session: Some(session),
            assignment: answer.assignment,
            session_timeout_ms,
            release_timeout_ms,
            heartbeat_wait_ms: heartbeat_wait(session_timeout_ms).as_millis() as u32,
        })
    }

    /// Gives the member's assignment, if it is later than the request's version.
    pub(crate) async fn heartbeat(
        &self,
        request: HeartbeatRequest,
    ) -> Result<Option<Assignment>, Error> {
        let (key, member) = open(request.session.as_ref())?;
        if key.lone {
            return Err(invalid("a lone consumer sends no heartbeats"));
        }
        let (wire, version) = (key.to_wire(), request.version);
        let coordinator = coordinator_of(&wire);
        let heartbeat = CoordinatorHeartbeat { key: Some(wire), member, version, at_once: false };
        let answer = self.ask(coordinator, Call::Heartbeat(heartbeat)).await?;
        Ok(answer.ok_or_else(|| unknown_member(&key, member))?.assignment)
    }

    pub(crate) async fn leave(&self, session: Option<&Session>) -> Result<(), Error> {
        let (key, member) = open(session)?;
        self.command(key.to_wire(), member, Action::Leave(LeaveAction {})).await.map(drop)
    }

    pub(crate) async fn attach(&self, request: AttachRequest) -> Result<AttachResponse, Error> {
        let named = self.group_named(&request.consumer, GroupKind::LoneConsumer.into()).await?;
        let whole = request.whole_topic || request.partitions.is_empty();
        let topic = TopicShape { whole, ..shape(named.topic(&request.topic)?) };
        let mut partitions = request.partitions;
        if partitions.is_empty() {
            partitions.extend(0..topic.partitions);
        }
        let session = session(&named.key, request.member_id);
        let attach = Action::Attach(AttachAction { topic: Some(topic), partitions });
        let answer = self.command(named.key, request.member_id, attach).await?;
        // The consumer may have been deleted since the first attempt.
        let assignment =
            answer.assignment.unwrap_or(Assignment { version: 1, ..Assignment::default() });
        Ok(AttachResponse { session: Some(session), assignment: Some(assignment) })
    }

    pub(crate) async fn commit(&self, request: CommitRequest) -> Result<Vec<RefusedCommit>, Error> {
        let CommitRequest { session, sequence, partitions } = request;
        let answer = self.store(session.as_ref(), sequence, partitions.clone()).await?;
        let refused = answer.fenced.iter().filter_map(|&index| partitions.get(index as usize));
        let refusal = |&PartitionCommit { topic_id, partition, .. }| RefusedCommit {
            topic_id,
            partition,
            error: Some(fenced(partition)),
        };
        Ok(refused.map(refusal).collect())
    }

    pub(super) async fn store(
        &self,
        session: Option<&Session>,
        sequence: u64,
        partitions: Vec<PartitionCommit>,
    ) -> Result<CoordinatorAnswer, Error> {
        let (key, member) = open(session)?;
        let commit = Action::Commit(CommitAction { sequence, partitions, transaction: None });
        self.command(key.to_wire(), member, commit).await
    }
}

pub(super) fn fenced(partition: u32) -> Error {
    let why = format!(
        "the position in partition {partition} was not stored, because this reader no longer owns \
         it: another has taken it over, or there was a seek or a deletion"
    );
    Error::new(ErrorCode::Fenced, why)
}

fn session(key: &GroupKey, member_id: u64) -> Session {
    let Key { stream_id, name, lone } = Key::from_wire(key);
    Session { stream_id, name, lone, member_id }
}

/// The group and the member of a session.
pub(in crate::broker) fn open(session: Option<&Session>) -> Result<(Key, u64), Error> {
    let missing = || invalid("the request has no session; pass on that of Join or Attach");
    let &Session { stream_id, ref name, lone, member_id } = session.ok_or_else(missing)?;
    name::check_group(name).map_err(misnamed)?;
    Ok((Key { stream_id, name: name.clone(), lone }, member_id))
}
