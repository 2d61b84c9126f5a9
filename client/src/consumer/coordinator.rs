//! The calls that a consumer makes to its coordinator. Each may be repeated unchanged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use stamplog_proto::name::TopicName;
use stamplog_proto::v1::{self, Assignment, Session};
use tokio::time::Instant;

use super::ConsumerOptions;
use super::state::Commit;
use crate::call::Call;
use crate::time::millis;
use crate::{Client, Error, ErrorCode, ErrorKind};

const MAX_COMMITS: usize = 10_000;

/// A member of a group, or a reader of a lone consumer, as it was admitted.
pub(super) struct Membership {
    pub(super) session: Session,
    pub(super) assignment: Assignment,
    /// When the request that admitted it was sent.
    pub(super) asked: Instant,
    /// Zero, like `heartbeat_wait`, for a lone consumer.
    pub(super) session_timeout: Duration,
    pub(super) heartbeat_wait: Duration,
}

impl Membership {
    fn new(
        session: Option<Session>,
        assignment: Option<Assignment>,
        asked: Instant,
    ) -> Result<Self, Error> {
        let lacking = || Error::new(ErrorKind::Damaged, "the node's answer lacks the session");
        let (session, assignment) = session.zip(assignment).ok_or_else(lacking)?;
        let (session_timeout, heartbeat_wait) = Default::default();
        Ok(Self { session, assignment, asked, session_timeout, heartbeat_wait })
    }
}

pub(super) struct Coordinator {
    pub(super) client: Client,
    /// `STREAM/NAME` of the group or the lone consumer.
    pub(super) name: String,
    /// The last sequence that a commit or an auto-committing fetch has taken.
    pub(super) sequence: Arc<AtomicU64>,
}

impl Coordinator {
    pub(super) async fn join(
        &self,
        topics: Vec<String>,
        options: &ConsumerOptions,
    ) -> Result<Membership, Error> {
        let request = &v1::JoinRequest {
            group: self.name.clone(),
            member_id: self.client.request_id(),
            topics,
            session_timeout_ms: options.session_timeout.map_or(0, millis),
            release_timeout_ms: options.release_timeout.map_or(0, millis),
            client_name: options.member_name.clone(),
        };
        let (asked, answer) = Call::write(format!("could not join {}", self.name))
            .run_groups(&self.client.pool, |mut stub| async move {
                let asked = Instant::now();
                Ok(stub.join(request.clone()).await?.map(|answer| (asked, answer)))
            })
            .await
            .map_err(|error| match error.code() {
                // An attempt whose answer was lost made a member, which has expired since.
                Some(ErrorCode::UnknownMember) => error.with_kind(ErrorKind::Retry),
                _ => harmless(error),
            })?;
        Ok(Membership {
            session_timeout: Duration::from_millis(answer.session_timeout_ms.into()),
            heartbeat_wait: Duration::from_millis(answer.heartbeat_wait_ms.into()),
            ..Membership::new(answer.session, answer.assignment, asked)?
        })
    }

    pub(super) async fn attach(
        &self,
        topic: &TopicName,
        partitions: Vec<u32>,
        whole_topic: bool,
    ) -> Result<Membership, Error> {
        let request = &v1::AttachRequest {
            consumer: self.name.clone(),
            member_id: self.client.request_id(),
            topic: topic.to_string(),
            partitions,
            whole_topic,
        };
        let answer = Call::write(format!("could not get the positions of {}", self.name))
            .run_groups(
                &self.client.pool,
                |mut stub| async move { stub.attach(request.clone()).await },
            )
            .await
            .map_err(harmless)?;
        Membership::new(answer.session, answer.assignment, Instant::now())
    }

    pub(super) async fn leave(&self, session: &Session) -> Result<(), Error> {
        let request = &v1::LeaveRequest { session: Some(session.clone()) };
        Call::write(format!("could not leave {}", self.name))
            .run_groups(
                &self.client.pool,
                |mut stub| async move { stub.leave(request.clone()).await },
            )
            .await?;
        Ok(())
    }

    /// Numbers the requests now, so that they override all that were prepared before them, in
    /// whatever order they arrive.
    pub(super) fn prepare(
        &self,
        sessions: &BTreeMap<u64, Session>,
        commits: &[Commit],
    ) -> Vec<v1::CommitRequest> {
        let mut requests = Vec::new();
        for (id, session) in sessions {
            let own: Vec<_> = commits.iter().filter(|it| it.0 == *id).map(|it| it.1).collect();
            requests.extend(own.chunks(MAX_COMMITS).map(|partitions| v1::CommitRequest {
                session: Some(session.clone()),
                sequence: self.sequence.fetch_add(1, Relaxed) + 1,
                partitions: partitions.to_vec(),
            }));
        }
        requests
    }

    /// Fails with the first refusal, once all the other positions are stored.
    pub(super) async fn commit(&self, requests: &[v1::CommitRequest]) -> Result<(), Error> {
        let what = || format!("could not commit the position of {}", self.name);
        let mut refusal = None;
        for request in requests {
            let answer = Call::write(what())
                .run_groups(&self.client.pool, |mut stub| async move {
                    stub.commit(request.clone()).await
                })
                .await?;
            refusal = refusal.or(answer.refused.into_iter().find_map(|refused| refused.error));
        }
        refusal.map_or(Ok(()), |error| Err(Error::from_node(&error).context(what())))
    }

    /// A commit of partitions that may have been released already.
    pub(super) async fn offer(&self, requests: &[v1::CommitRequest]) -> Result<(), Error> {
        match self.commit(requests).await {
            Err(error) if error.code() == Some(ErrorCode::Fenced) => Ok(()),
            result => result,
        }
    }

    pub(super) async fn confirm(
        &self,
        request: &v1::ConfirmCheckpointRequest,
    ) -> Result<(), Error> {
        Call::write(format!("could not confirm a checkpoint of {}", self.name))
            .run_groups(&self.client.pool, |mut stub| async move {
                stub.confirm_checkpoint(request.clone()).await
            })
            .await?;
        Ok(())
    }

    pub(super) async fn describe(&self) -> Result<v1::DescribeGroupResponse, Error> {
        let kind = v1::GroupKind::Group.into();
        let request = &v1::DescribeGroupRequest { group: self.name.clone(), kind };
        Call::read(format!("could not describe {}", self.name))
            .run_groups(&self.client.pool, |mut stub| async move {
                stub.describe_group(request.clone()).await
            })
            .await
    }
}

/// For a write that the application need not care about: a session that nobody uses expires.
pub(super) fn harmless(error: Error) -> Error {
    if error.is_transient() { error.with_kind(ErrorKind::Retry) } else { error }
}
