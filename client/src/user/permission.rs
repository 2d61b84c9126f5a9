//! What a user may do, and to what.

use std::fmt;
use std::str::FromStr;

use stamplog_proto::v1;

use crate::{Error, ErrorKind};

/// What a [`Permission`] allows. Each includes `Describe`, and `Manage` includes all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Right {
    /// To see it in listings, with its settings, offsets and state.
    Describe,
    /// To read a topic, or to join a group and store its positions.
    Read,
    /// To write to a topic, or to use a transactional id.
    Write,
    /// To create a stream or a topic.
    Create,
    /// To alter, truncate and delete. On the cluster, it makes an administrator.
    Manage,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Right {
    type Err = Error;

    /// Reads a name in any letter case.
    fn from_str(text: &str) -> Result<Self, Error> {
        [Self::Describe, Self::Read, Self::Write, Self::Create, Self::Manage]
            .into_iter()
            .find(|right| right.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| Error::invalid("a right is describe, read, write, create or manage"))
    }
}

/// The kind of thing that a [`Permission`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// The cluster, and all that is in it.
    Cluster,
    /// A stream, and all that is in it.
    Stream,
    /// A topic.
    Topic,
    /// A group or a lone consumer.
    Group,
    /// A transactional id.
    Transaction,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A right on something. It goes by names, which need not exist.
///
/// ```
/// # use stamplog_client::{Permission, Right};
/// let permission = Permission::topic(Right::Read, "shop", "orders-").prefix();
/// assert_eq!(permission.to_string(), "read on topic shop/orders-*");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Permission {
    /// What it allows.
    pub right: Right,
    /// The kind of thing that it is for.
    pub scope: Scope,
    /// Empty for the cluster.
    pub stream: String,
    /// The name within the stream. Empty for the cluster and for a stream.
    pub name: String,
    /// Whether it holds for all names that start with `name`.
    pub prefix: bool,
}

impl Permission {
    /// A right on everything.
    pub fn cluster(right: Right) -> Self {
        Self::new(right, Scope::Cluster, "", "")
    }

    /// A right on a stream, and on all its topics, groups and transactional ids.
    pub fn stream(right: Right, stream: impl Into<String>) -> Self {
        Self::new(right, Scope::Stream, stream, "")
    }

    /// A right on a topic.
    pub fn topic(right: Right, stream: impl Into<String>, name: impl Into<String>) -> Self {
        Self::new(right, Scope::Topic, stream, name)
    }

    /// `Describe`, `Read` or `Manage` on a group or a lone consumer.
    pub fn group(right: Right, stream: impl Into<String>, name: impl Into<String>) -> Self {
        Self::new(right, Scope::Group, stream, name)
    }

    /// `Describe`, `Write` or `Manage` on a transactional id.
    pub fn transaction(right: Right, stream: impl Into<String>, name: impl Into<String>) -> Self {
        Self::new(right, Scope::Transaction, stream, name)
    }

    /// Extends it to all topics, groups or transactional ids of its stream whose names start with
    /// its own, which may then be empty. Streams cannot be named by a prefix.
    pub fn prefix(self) -> Self {
        Self { prefix: true, ..self }
    }

    fn new(right: Right, scope: Scope, stream: impl Into<String>, name: impl Into<String>) -> Self {
        Self { right, scope, stream: stream.into(), name: name.into(), prefix: false }
    }

    pub(super) fn from_answer(answer: v1::Permission) -> Result<Self, Error> {
        let unknown = |what| {
            Error::new(ErrorKind::Damaged, format!("the node's answer has an unknown {what}"))
        };
        let right = match answer.right() {
            v1::Right::Describe => Right::Describe,
            v1::Right::Read => Right::Read,
            v1::Right::Write => Right::Write,
            v1::Right::Create => Right::Create,
            v1::Right::Manage => Right::Manage,
            v1::Right::Unspecified => return Err(unknown("right")),
        };
        let scope = match answer.scope() {
            v1::Scope::Cluster => Scope::Cluster,
            v1::Scope::Stream => Scope::Stream,
            v1::Scope::Topic => Scope::Topic,
            v1::Scope::Group => Scope::Group,
            v1::Scope::Transaction => Scope::Transaction,
            v1::Scope::Unspecified => return Err(unknown("scope")),
        };
        Ok(Self { right, scope, stream: answer.stream, name: answer.name, prefix: answer.prefix })
    }

    pub(super) fn into_request(self) -> v1::Permission {
        let right = match self.right {
            Right::Describe => v1::Right::Describe,
            Right::Read => v1::Right::Read,
            Right::Write => v1::Right::Write,
            Right::Create => v1::Right::Create,
            Right::Manage => v1::Right::Manage,
        };
        let scope = match self.scope {
            Scope::Cluster => v1::Scope::Cluster,
            Scope::Stream => v1::Scope::Stream,
            Scope::Topic => v1::Scope::Topic,
            Scope::Group => v1::Scope::Group,
            Scope::Transaction => v1::Scope::Transaction,
        };
        let Self { stream, name, prefix, .. } = self;
        v1::Permission { right: right.into(), scope: scope.into(), stream, name, prefix }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { right, scope, stream, name, prefix } = self;
        let star = if *prefix { "*" } else { "" };
        match scope {
            Scope::Cluster => write!(f, "{right} on the cluster"),
            Scope::Stream => write!(f, "{right} on stream {stream}"),
            Scope::Transaction => write!(f, "{right} on transactional id {stream}/{name}{star}"),
            Scope::Topic | Scope::Group => write!(f, "{right} on {scope} {stream}/{name}{star}"),
        }
    }
}
