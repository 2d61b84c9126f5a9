//! What a permission allows.

use std::fmt;

use stamplog_proto::name::{self, NameError};
use stamplog_proto::v1::{Error, Permission, Right, Scope};

use super::invalid;

/// What a request is about.
#[derive(Clone, Copy)]
pub(crate) struct Object<'a> {
    scope: Scope,
    stream: &'a str,
    name: &'a str,
}

impl<'a> Object<'a> {
    pub(crate) const CLUSTER: Self = Self { scope: Scope::Cluster, stream: "", name: "" };

    pub(crate) fn stream(stream: &'a str) -> Self {
        Self { scope: Scope::Stream, stream, name: "" }
    }

    pub(crate) fn topic(stream: &'a str, name: &'a str) -> Self {
        Self { scope: Scope::Topic, stream, name }
    }

    pub(crate) fn group(stream: &'a str, name: &'a str) -> Self {
        Self { scope: Scope::Group, stream, name }
    }

    pub(crate) fn transaction(stream: &'a str, name: &'a str) -> Self {
        Self { scope: Scope::Transaction, stream, name }
    }

    fn of(permission: &'a Permission) -> Self {
        Self { scope: permission.scope(), stream: &permission.stream, name: &permission.name }
    }
}

/// The names may be any text of a request.
impl fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |text: &str| {
            let shown = text.chars().take(300).map(|c| if name::is_printable(c) { c } else { '?' });
            shown.collect::<String>()
        };
        let (stream, name) = (show(self.stream), show(self.name));
        match self.scope {
            Scope::Unspecified | Scope::Cluster => write!(f, "the cluster"),
            Scope::Stream => write!(f, "stream {stream}"),
            Scope::Topic => write!(f, "topic {stream}/{name}"),
            Scope::Group => write!(f, "group {stream}/{name}"),
            Scope::Transaction => write!(f, "transactional id {stream}/{name}"),
        }
    }
}

pub(crate) fn right_name(right: Right) -> &'static str {
    match right {
        Right::Unspecified => "none",
        Right::Describe => "describe",
        Right::Read => "read",
        Right::Write => "write",
        Right::Create => "create",
        Right::Manage => "manage",
    }
}

pub(crate) fn allows(permission: &Permission, right: Right, object: Object) -> bool {
    let includes = right == Right::Describe || [right, Right::Manage].contains(&permission.right());
    let is_in_stream = object.scope != Scope::Cluster && object.stream == permission.stream;
    let covers = match permission.scope() {
        Scope::Unspecified => false,
        Scope::Cluster => true,
        Scope::Stream => is_in_stream,
        // A stream shows to whoever has anything in it.
        _ if object.scope == Scope::Stream => is_in_stream && right == Right::Describe,
        scope if scope != object.scope || !is_in_stream => false,
        _ if permission.prefix => object.name.starts_with(&permission.name),
        _ => object.name == permission.name,
    };
    includes && covers
}

/// The permission of an administrator.
pub(crate) fn administration() -> Permission {
    Permission { right: Right::Manage.into(), scope: Scope::Cluster.into(), ..Default::default() }
}

pub(super) fn describe(permission: &Permission) -> String {
    let star = if permission.prefix { "*" } else { "" };
    format!("{} on {}{star}", right_name(permission.right()), Object::of(permission))
}

/// Refuses one that could never allow anything, or that says more than it would mean.
pub(crate) fn check_permission(permission: &Permission) -> Result<(), Error> {
    let Permission { stream, name, prefix, .. } = permission;
    let (right, scope) = (permission.right(), permission.scope());
    let flaw = match (scope, right) {
        (Scope::Unspecified, _) | (_, Right::Unspecified) => "a permission has a right and a scope",
        (Scope::Cluster, _) if !stream.is_empty() => "a permission on the cluster names no stream",
        (Scope::Cluster | Scope::Stream, _) if !name.is_empty() || *prefix => {
            "only topics, groups and transactional ids go by a name or a prefix"
        }
        (Scope::Group, Right::Write | Right::Create) => {
            "the rights on a group are describe, read and manage; read lets a user join it"
        }
        (Scope::Transaction, Right::Read | Right::Create) => {
            "the rights on a transactional id are describe, write and manage; write lets a user \
             use it"
        }
        (Scope::Cluster, _) => return Ok(()),
        _ => return check_names(permission).map_err(|error| invalid(error.to_string())),
    };
    Err(invalid(flaw))
}

fn check_names(permission: &Permission) -> Result<(), NameError> {
    let Permission { stream, name, prefix, .. } = permission;
    name::check_stream(stream)?;
    match permission.scope() {
        _ if *prefix && name.is_empty() => Ok(()),
        Scope::Topic => name::TopicName::parse(&format!("{stream}/{name}"), stream).map(drop),
        Scope::Group => name::check_group(name),
        Scope::Transaction => name::check_transactional_id(name),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RIGHTS: [Right; 5] =
        [Right::Describe, Right::Read, Right::Write, Right::Create, Right::Manage];

    fn permission(right: Right, object: Object, prefix: bool) -> Permission {
        let (stream, name) = (object.stream.into(), object.name.into());
        Permission { right: right.into(), scope: object.scope.into(), stream, name, prefix }
    }

    #[test]
    fn every_right_includes_describe_and_only_manage_includes_more() {
        let topic = Object::topic("s", "t");
        for held in RIGHTS {
            let allowed = RIGHTS.map(|it| allows(&permission(held, topic, false), it, topic));
            let expected = RIGHTS.map(|it| it == Right::Describe || it == held);
            assert_eq!(allowed, if held == Right::Manage { [true; 5] } else { expected });
        }
    }

    #[test]
    fn a_permission_reaches_no_further_than_its_scope() {
        let objects = [
            Object::CLUSTER,
            Object::stream("s"),
            Object::topic("s", "a"),
            Object::topic("s", "ab"),
            Object::topic("s", "b"),
            Object::group("s", "a"),
            Object::transaction("s", "a"),
            Object::topic("s2", "a"),
        ];
        let reach = |object, prefix, right| {
            let held = permission(Right::Manage, object, prefix);
            (0..objects.len()).filter(|&at| allows(&held, right, objects[at])).collect::<Vec<_>>()
        };
        assert_eq!(reach(objects[0], false, Right::Manage), [0, 1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(reach(objects[1], false, Right::Describe), [1, 2, 3, 4, 5, 6]);
        assert_eq!(reach(objects[2], false, Right::Manage), [2]);
        assert_eq!(reach(objects[2], true, Right::Manage), [2, 3]);
        assert_eq!(reach(Object::topic("s", ""), true, Right::Manage), [2, 3, 4]);
        assert_eq!(reach(objects[5], true, Right::Describe), [1, 5]);
    }
}
