//! Between ACLs and permissions. One that has no exact counterpart is refused, never widened.

use stamplog_proto::kafka::{Acl, AclFilter};
use stamplog_proto::v1::{Permission, Right, Scope, User};

use crate::kafka::access::{ALL, CREATE, DESCRIBE, READ, WRITE};
use crate::machine::administration;

/// In a filter, for a type or an operation.
const ANY: i8 = 1;

// The types of pattern. The first is for filters alone.
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;

const ALLOW: i8 = 3;
const EVERY: &str = "*";
const PRINCIPAL_TYPE: &str = "User:";
const CLUSTER_NAME: &str = "kafka-cluster";

const SCOPES: [(i8, Scope); 4] =
    [(2, Scope::Topic), (3, Scope::Group), (4, Scope::Cluster), (5, Scope::Transaction)];
const RIGHTS: [(i8, Right); 5] = [
    (ALL, Right::Manage),
    (READ, Right::Read),
    (WRITE, Right::Write),
    (CREATE, Right::Create),
    (DESCRIBE, Right::Describe),
];

pub(super) fn user(acl: &Acl) -> Result<&str, &'static str> {
    let name = acl.principal.strip_prefix(PRINCIPAL_TYPE).filter(|it| !["", EVERY].contains(it));
    name.ok_or("an ACL here is for one user, as in User:NAME")
}

pub(super) fn permission(acl: &Acl, stream: &str) -> Result<Permission, &'static str> {
    if acl.permission_type != ALLOW || acl.host != EVERY {
        return Err("an ACL here allows, and from any host");
    }
    let scope = SCOPES.iter().find(|it| it.0 == acl.resource_type);
    let &(_, scope) =
        scope.ok_or("an ACL here is on a topic, a group, a transactional id or the cluster")?;
    let &(_, right) = RIGHTS.iter().find(|it| it.0 == acl.operation).ok_or(
        "the operations here are Describe (which includes configs), Read, Write (idempotent or not), \
         Create and All",
    )?;
    let (name, prefix) = match (scope, acl.pattern_type, &*acl.resource_name) {
        (Scope::Cluster, LITERAL, CLUSTER_NAME) if right == Right::Manage => {
            return Ok(administration());
        }
        (Scope::Cluster, ..) => {
            return Err(
                "the only ACL on the cluster is All, for an administrator; put others on the topic *",
            );
        }
        (_, LITERAL, EVERY) => ("", true),
        (_, LITERAL, name) => (name, false),
        (_, PREFIXED, name) if !name.is_empty() => (name, true),
        _ => return Err("an ACL's pattern is a literal name, or a prefix that is not empty"),
    };
    Ok(Permission {
        right: right.into(),
        scope: scope.into(),
        stream: stream.into(),
        name: name.into(),
        prefix,
    })
}

/// `None` if no ACL gives just this permission.
pub(super) fn acl(user: &User, given: &Permission) -> Option<Acl> {
    let (resource_name, pattern_type) = match (given.scope(), given.prefix) {
        (Scope::Cluster, _) => (CLUSTER_NAME, LITERAL),
        (_, true) if given.name.is_empty() => (EVERY, LITERAL),
        (_, true) => (&*given.name, PREFIXED),
        (_, false) => (&*given.name, LITERAL),
    };
    let acl = Acl {
        resource_type: SCOPES.iter().find(|it| it.1 == given.scope())?.0,
        resource_name: resource_name.into(),
        pattern_type,
        principal: format!("{PRINCIPAL_TYPE}{}", user.name),
        host: EVERY.into(),
        operation: RIGHTS.iter().find(|it| it.1 == given.right())?.0,
        permission_type: ALLOW,
    };
    permission(&acl, &user.home_stream).is_ok_and(|it| it == *given).then_some(acl)
}

pub(super) fn matches(filter: &AclFilter, acl: &Acl) -> bool {
    let fits = |wanted: i8, actual| wanted == ANY || wanted == actual;
    let is = |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|it| it == actual);
    let has_name = match (filter.pattern_type, &filter.resource_name) {
        (MATCH, None) => true,
        (MATCH, Some(name)) if acl.pattern_type == PREFIXED => name.starts_with(&acl.resource_name),
        (MATCH, Some(name)) => [&**name, EVERY].contains(&&*acl.resource_name),
        (pattern, name) => fits(pattern, acl.pattern_type) && is(name, &acl.resource_name),
    };
    has_name
        && fits(filter.resource_type, acl.resource_type)
        && fits(filter.operation, acl.operation)
        && fits(filter.permission_type, acl.permission_type)
        && is(&filter.principal, &acl.principal)
        && is(&filter.host, &acl.host)
}
