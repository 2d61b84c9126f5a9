//! What each request of the client API needs. A listener cannot pass on one that has no rule.
//!
//! Records are checked where they move, by `write` and `fetch`, since a stream or a wait may outlast
//! a permission.

use std::collections::BTreeSet;

use stamplog_proto::name::{self, DEFAULT_STREAM, NameError, TopicName};
use stamplog_proto::v1::Right::{self, Create, Describe, Manage, Read, Write};
use stamplog_proto::v1::{
    self, AutoCommit, Error, ErrorCode, Session, Transaction, locate_request,
};

use super::Permit;
use crate::machine::{Catalog, Object};

type Verdict = Result<(), Error>;

pub(crate) trait Rule {
    /// An operator needs it while there is no controller. It then goes by the users last known.
    const IS_FOR_OUTAGES: bool;

    fn check(&self, judge: &Judge) -> Verdict;
}

macro_rules! rules {
    ($outages:literal; $($($request:ident)|+ => $check:expr;)*) => {$($(
        impl Rule for v1::$request {
            const IS_FOR_OUTAGES: bool = $outages;

            fn check(&self, judge: &Judge) -> Verdict {
                let check: fn(&Self, &Judge) -> Verdict = $check;
                check(self, judge)
            }
        }
    )+)*};
}

rules! {
    true;
    ClusterStatusRequest => |_, judge| judge.cluster(Describe);
    PlanRecoveryRequest | RecoverRequest => |_, judge| judge.cluster(Manage);
    DescribeTopicRequest => |it, judge| judge.topic(Describe, &it.topic, DEFAULT_STREAM);
}

rules! {
    false;
    ListMovesRequest => |_, judge| judge.cluster(Describe);
    RebalanceRequest | DecommissionRequest => |_, judge| judge.cluster(Manage);
    CreateStreamRequest => |it, judge| judge.stream(Create, &it.stream);
    DeleteStreamRequest => |it, judge| judge.stream(Manage, &it.stream);
    DescribeStreamRequest | ListGroupsRequest | ListTransactionsRequest =>
        |it, judge| judge.stream(Describe, &it.stream);
    ListStreamsRequest | ListUsersRequest => |_, _| Ok(());
    ListTopicsRequest =>
        |it, judge| if it.all_streams { Ok(()) } else { judge.stream(Describe, &it.stream) };

    CreateTopicRequest => |it, judge| judge.topic(Create, &it.topic, DEFAULT_STREAM);
    // It can read any topic that the store has, of any cluster.
    RestoreTopicRequest => |_, judge| judge.cluster(Manage);
    AlterTopicRequest | DeleteTopicRequest | ScaleTopicRequest =>
        |it, judge| judge.topic(Manage, &it.topic, DEFAULT_STREAM);
    TruncateRequest => |it, judge| judge.topic_with_id(Manage, it.topic_id);
    GetOffsetsRequest => |it, judge| judge.topic_with_id(Describe, it.topic_id);
    LocateRequest => |it, judge| match &it.topic {
        Some(locate_request::Topic::Name(name)) => judge.topic(Describe, name, DEFAULT_STREAM),
        Some(locate_request::Topic::Id(id)) => judge.topic_with_id(Describe, *id),
        None => Ok(()),
    };

    AppendRequest => |it, judge| judge.topic(Write, &it.topic, DEFAULT_STREAM);
    FetchRequest =>
        |it, judge| judge.topic_with_id(Read, it.topic_id).and(judge.auto_commit(&it.auto_commit));
    ReadRequest => |it, judge| {
        judge.topic(Read, &it.topic, DEFAULT_STREAM).and(judge.auto_commit(&it.auto_commit))
    };

    JoinRequest => |it, judge| judge.reader(&it.group, &it.topics);
    AttachRequest => |it, judge| judge.reader(&it.consumer, [&it.topic]);
    HeartbeatRequest | LeaveRequest | ConfirmCheckpointRequest =>
        |it, judge| judge.session(&it.session);
    CommitRequest => |it, judge| judge.commit(it);
    // A member can store any position in a topic that it reads, so it may seek there too.
    SeekGroupRequest => |it, judge| match it.topic.is_empty() {
        true => judge.group(Manage, &it.group),
        false => judge.group(Manage, &it.group).and(judge.seen_by(&it.group, &it.topic))
            .or_else(|_| judge.reader(&it.group, [&it.topic])),
    };
    GetPositionsRequest =>
        |it, judge| judge.group(Describe, &it.group).and(judge.seen_by(&it.group, &it.topic));
    DescribeGroupRequest | ListCheckpointsRequest => |it, judge| judge.group(Describe, &it.group);
    DeleteGroupRequest | NamedCheckpoint => |it, judge| judge.group(Manage, &it.group);
    CheckpointGroupRequest =>
        |it, judge| it.checkpoint.iter().try_for_each(|named| named.check(judge));

    OpenProducerRequest => |it, judge| {
        let parsed = name::parse_transactional_id(&it.transactional_id, DEFAULT_STREAM);
        let (stream, name) = parsed.map_err(misnamed)?;
        judge.permit.check(Write, Object::transaction(stream, name))
    };
    EndTransactionRequest => |it, judge| {
        judge.transaction(&it.transaction)?;
        it.positions.iter().try_for_each(|commit| judge.commit(commit))
    };
    CloseProducerRequest => |it, judge| judge.transaction(&it.transaction);

    CreateUserRequest | DeleteUserRequest => |_, judge| judge.cluster(Manage);
    DescribeUserRequest | CreateTokenRequest | ListTokensRequest | RevokeTokenRequest =>
        |it, judge| judge.own(&it.user);
    // A stolen token can be revoked, which would not undo a password that it had set.
    AlterUserRequest => |it, judge| {
        let rest = Self { user: String::new(), password: None, no_scram: false, request_id: 0, ..it.clone() };
        match rest == Self::default() && judge.permit.token().is_none() {
            true => judge.own(&it.user),
            false => judge.cluster(Manage),
        }
    };
}

pub(crate) struct Judge<'a> {
    pub(super) permit: &'a Permit,
    pub(super) catalog: &'a Catalog,
}

impl Judge<'_> {
    fn cluster(&self, right: Right) -> Verdict {
        self.permit.check(right, Object::CLUSTER)
    }

    /// The caller's own affair, or an administrator's.
    fn own(&self, user: &str) -> Verdict {
        let is_own = user.is_empty() || self.permit.user().is_some_and(|it| it.name == user);
        if is_own { Ok(()) } else { self.cluster(Manage) }
    }

    fn stream(&self, right: Right, name: &str) -> Verdict {
        self.permit
            .check(right, Object::stream(if name.is_empty() { DEFAULT_STREAM } else { name }))
    }

    fn topic(&self, right: Right, name: &str, default_stream: &str) -> Verdict {
        let name = TopicName::parse(name, default_stream).map_err(misnamed)?;
        self.permit.check(right, Object::topic(name.stream(), name.topic()))
    }

    fn topic_with_id(&self, right: Right, id: u64) -> Verdict {
        self.permit.check_topic(right, id, self.catalog)
    }

    fn group(&self, right: Right, name: &str) -> Verdict {
        let (stream, name) = name::parse_group(name, DEFAULT_STREAM).map_err(misnamed)?;
        self.permit.check(right, Object::group(stream, name))
    }

    fn reader<'a>(&self, group: &str, topics: impl IntoIterator<Item = &'a String>) -> Verdict {
        self.group(Read, group)?;
        topics.into_iter().try_for_each(|topic| self.topic(Read, topic, stream_of(group)))
    }

    /// A topic that a request may name beside a group.
    fn seen_by(&self, group: &str, topic: &str) -> Verdict {
        if topic.is_empty() { Ok(()) } else { self.topic(Describe, topic, stream_of(group)) }
    }

    fn session(&self, session: &Option<Session>) -> Verdict {
        // The broker refuses a request without one.
        let Some(Session { stream_id, name, .. }) = session else { return Ok(()) };
        self.within(*stream_id, Read, |stream| Object::group(stream, name))
    }

    fn auto_commit(&self, auto: &Option<AutoCommit>) -> Verdict {
        auto.iter().try_for_each(|auto| self.session(&auto.session))
    }

    fn commit(&self, commit: &v1::CommitRequest) -> Verdict {
        self.session(&commit.session)?;
        let ids: BTreeSet<_> = commit.partitions.iter().map(|it| it.topic_id).collect();
        let mut existing = ids.into_iter().filter(|&id| !self.catalog.is_deleted(id));
        existing.try_for_each(|id| self.topic_with_id(Read, id))
    }

    fn transaction(&self, transaction: &Option<Transaction>) -> Verdict {
        let Some(Transaction { stream_id, name, .. }) = transaction else { return Ok(()) };
        self.within(*stream_id, Write, |stream| Object::transaction(stream, name))
    }

    /// For a request that names a stream by its id. Only one who may see the stream learns its name.
    fn within<'a>(
        &'a self,
        id: u64,
        right: Right,
        object: impl Fn(&'a str) -> Object<'a>,
    ) -> Verdict {
        let stream = &self.catalog.stream_with_id(id)?.name;
        match self.permit.allows(Describe, Object::stream(stream)) {
            true => self.permit.check(right, object(stream)),
            false => {
                Err(self.permit.denial(right, format_args!("anything in the stream with id {id}")))
            }
        }
    }
}

fn stream_of(group: &str) -> &str {
    group.split_once('/').map_or(DEFAULT_STREAM, |(stream, _)| stream)
}

fn misnamed(error: NameError) -> Error {
    Error::new(ErrorCode::InvalidArgument, error.to_string())
}
