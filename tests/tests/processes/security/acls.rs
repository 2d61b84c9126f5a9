//! Kafka's access control lists, as another view of permissions.

use stamplog_proto::kafka::*;
use stamplog_proto::v1::{CreateUserRequest, Permission, Right, Scope};
use stamplog_tests::Kafka;

use super::grpc::Grpc;
use super::support::{codes, permission, permissions, user};
use crate::kafka_support::{batch_of, outcome, record, write};
use crate::support::Fixture;

const ANY: i8 = 1;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

/// The ACL that stands for a permission, in Kafka's numbers.
pub(super) fn acl(user: &str, text: &str) -> Acl {
    let permission = permission(text);
    let (resource_name, pattern_type) = match (&*permission.name, permission.prefix) {
        ("", false) => ("kafka-cluster", LITERAL),
        ("", true) => ("*", LITERAL),
        (name, false) => (name, LITERAL),
        (name, true) => (name, PREFIXED),
    };
    Acl {
        resource_type: match permission.scope() {
            Scope::Topic => 2,
            Scope::Group => 3,
            Scope::Cluster => 4,
            Scope::Transaction => 5,
            other => panic!("Kafka has no {other:?}"),
        },
        resource_name: resource_name.into(),
        pattern_type,
        principal: format!("User:{user}"),
        host: "*".into(),
        operation: match permission.right() {
            Right::Manage => 2,
            Right::Read => 3,
            Right::Write => 4,
            Right::Create => 5,
            _ => 8,
        },
        permission_type: ALLOW,
    }
}

pub(super) fn any_acl() -> AclFilter {
    let (resource_type, pattern_type, operation, permission_type) = (ANY, ANY, ANY, ANY);
    AclFilter { resource_type, pattern_type, operation, permission_type, ..Default::default() }
}

fn of_ann() -> AclFilter {
    AclFilter { principal: Some("User:ann".into()), ..any_acl() }
}

fn sorted<T: std::fmt::Debug>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    let mut texts: Vec<_> = items.into_iter().map(|item| format!("{item:?}")).collect();
    texts.sort();
    texts
}

#[track_caller]
fn assert_listed(kafka: &mut Kafka, filter: &AclFilter, expected: &[&str]) {
    let answer = kafka.call(filter);
    assert_eq!(answer.error_code, Code::NONE);
    let listed = answer.resources.iter().flat_map(|resource| {
        resource.acls.iter().map(|entry| Acl {
            resource_type: resource.resource_type,
            resource_name: resource.resource_name.clone(),
            pattern_type: resource.pattern_type,
            principal: entry.principal.clone(),
            host: entry.host.clone(),
            operation: entry.operation,
            permission_type: entry.permission_type,
        })
    });
    assert_eq!(sorted(listed), sorted(expected.iter().map(|text| acl("ann", text))));
}

#[track_caller]
fn assert_held(admin: &Grpc, expected: impl IntoIterator<Item = Permission>) {
    assert_eq!(sorted(admin.describe_user("ann").permissions), sorted(expected));
}

#[test]
fn acls_are_permissions_in_their_users_home_stream() {
    let (cluster, admin) = Fixture::secure(1, "");
    admin.add_stream("shop");
    admin.add_topic("shop/orders");
    let unlisted = ["create stream shop", "read topic other/orders"];
    let ann = CreateUserRequest { home_stream: "shop".into(), ..user("ann", &unlisted) };
    let mut ann = cluster.kafka_as(0, &admin.add_user(ann));
    let kafka = &mut cluster.kafka_as(0, &admin.add_user(user("root", &["manage cluster"])));
    let mut produce = || outcome(&ann.call(&write("orders", batch_of(&[record("x", 1)], None)))).0;
    assert_eq!(produce(), Code::TOPIC_AUTHORIZATION_FAILED);

    let granted = [
        "write topic shop/orders",
        "read topic shop/ord*",
        "describe topic shop/*",
        "create topic shop/new-*",
        "manage group shop/billing",
        "write transaction shop/pay-*",
    ];
    let request = CreateAclsRequest { acls: granted.map(|text| acl("ann", text)).into() };
    for _ in 0..2 {
        assert_eq!(kafka.call(&request).results, vec![CreatedAcl::default(); granted.len()]);
    }
    assert_eq!(produce(), Code::NONE);
    assert_held(&admin, permissions(&[&unlisted[..], &granted].concat()));

    let named = |pattern_type, name: &str| AclFilter {
        resource_type: 2,
        pattern_type,
        resource_name: Some(name.into()),
        ..of_ann()
    };
    assert_listed(kafka, &of_ann(), &granted);
    assert_listed(kafka, &named(LITERAL, "orders"), &granted[..1]);
    assert_listed(kafka, &named(PREFIXED, "ord"), &granted[1..2]);
    assert_listed(kafka, &named(MATCH, "orders"), &granted[..3]);
    assert_listed(kafka, &AclFilter { operation: 4, ..of_ann() }, &[granted[0], granted[5]]);
    assert_listed(kafka, &AclFilter { permission_type: DENY, ..of_ann() }, &[]);
    assert_listed(kafka, &AclFilter { host: Some("127.0.0.1".into()), ..of_ann() }, &[]);

    what_cannot_be_expressed_is_refused(kafka);
    assert_listed(kafka, &of_ann(), &granted);

    let mut delete = |filter| kafka.call(&DeleteAclsRequest { filters: vec![filter] });
    let deleted = delete(named(LITERAL, "orders"));
    assert!(codes(&deleted).is_empty(), "{deleted:?}");
    assert!(deleted.results[0].acls.iter().map(|acl| &acl.resource_name).eq(["orders"]));
    assert_eq!(produce(), Code::TOPIC_AUTHORIZATION_FAILED);
    assert_eq!(delete(of_ann()).results[0].acls.len(), granted.len() - 1);
    assert_held(&admin, permissions(&unlisted));

    kafka.call(&CreateAclsRequest { acls: vec![acl("ann", "manage cluster")] });
    assert_listed(kafka, &of_ann(), &["manage cluster"]);
    assert_eq!(produce(), Code::NONE);

    let everything = kafka.call(&DeleteAclsRequest { filters: vec![any_acl()] });
    assert!(!codes(&everything).is_empty(), "the last administrator stays: {everything:?}");
}

fn what_cannot_be_expressed_is_refused(kafka: &mut Kafka) {
    let sound = || acl("ann", "read topic other");
    let acls = vec![
        Acl { permission_type: DENY, ..sound() },
        Acl { host: "127.0.0.1".into(), ..sound() },
        Acl { principal: "Group:ann".into(), ..sound() },
        Acl { principal: "User:*".into(), ..sound() },
        Acl { pattern_type: MATCH, ..sound() },
        // DELETE and ALTER, each of which is less than `manage`.
        Acl { operation: 6, ..sound() },
        Acl { operation: 7, ..sound() },
        // A delegation token.
        Acl { resource_type: 6, ..sound() },
        acl("ann", "read cluster"),
        acl("stranger", "read topic other"),
    ];
    let results = kafka.call(&CreateAclsRequest { acls: acls.clone() }).results;
    assert_eq!(results.len(), acls.len());
    for (acl, result) in acls.iter().zip(results) {
        assert_eq!(result.error_code, Code::INVALID_REQUEST, "{acl:?}");
        assert!(result.error_message.is_some_and(|reason| !reason.is_empty()), "{acl:?}");
    }
}
