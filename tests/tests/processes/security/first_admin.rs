//! Where the first administrator's password comes from, and how a lost one is replaced.

use std::fs;

use stamplog_proto::v1::{AlterUserRequest, DeleteUserRequest};
use stamplog_tests::wait_for;

use super::support::*;
use crate::support::{Fixture, files_containing};

const ANNOUNCEMENT: &str = "The password of the user admin is: ";

/// In what the running nodes have printed.
fn announced(cluster: &mut Fixture) -> Vec<String> {
    let output: Vec<_> = cluster.nodes().flat_map(|node| cluster.process(node).stdout()).collect();
    let output = String::from_utf8(output).unwrap();
    let passwords = output.split_inclusive('\n').filter_map(|it| it.strip_prefix(ANNOUNCEMENT));
    passwords.filter_map(|it| it.strip_suffix('\n')).map(String::from).collect()
}

#[test]
fn a_generated_password_is_shown_once_by_one_node_and_is_in_no_log() {
    let mut cluster = Fixture::idle(3);
    let flags = format!("--auth --cluster-secret {CLUSTER_SECRET} --log-level trace");
    cluster.nodes().for_each(|node| cluster.start_with(node, &flags));
    let password = wait_for("the password", || announced(&mut cluster).pop());
    assert!(password.len() >= 20, "{password}");
    cluster.log_in(&format!("admin:{password}"));
    cluster.wait_healthy();
    for node in cluster.nodes() {
        let admin = cluster.grpc(node, &format!("admin:{password}"));
        assert_eq!(admin.describe_user("").permissions, permissions(&["manage cluster"]));
        assert_eq!(admin.with("").login_refusal(), UNKNOWN);
    }
    assert_eq!(announced(&mut cluster), [&*password]);

    cluster.kill_all();
    cluster.start_all(&flags);
    cluster.create("orders");
    assert_eq!(announced(&mut cluster), [""; 0]);
    assert!(!cluster.logs().contains(&password));
    assert!(files_containing(cluster.folder(), &password).is_empty());
}

#[test]
fn a_given_password_counts_only_while_there_is_no_administrator_or_for_a_reset() {
    let mut cluster = Fixture::idle(1);
    fs::write(cluster.folder().join("password"), "from-a-file\n").unwrap();
    cluster.log_in("admin:from-a-file");
    cluster.start_all("--admin-password-file password");
    assert_eq!(announced(&mut cluster), [""; 0]);
    let admin = cluster.grpc(0, "admin:from-a-file");
    assert_eq!(admin.with("").login_refusal(), UNKNOWN);

    let demotion =
        AlterUserRequest { revoke: permissions(&["manage cluster"]), ..change_of("admin") };
    let deletion = DeleteUserRequest { user: "admin".into(), request_id: 0 };
    for refused in [
        admin.try_call("Users/AlterUser", &demotion),
        admin.try_call("Users/DeleteUser", &deletion),
    ] {
        let message = refused.unwrap_err().message;
        assert!(message.contains("administrator"), "{message}");
    }
    let root = admin.add_user(user_with_password("root", &["manage cluster"]));
    admin.run("Users/AlterUser", &demotion);

    cluster.log_in(&root.token);
    cluster.terminate(0).succeeds();
    cluster.start_all("--admin-password from-a-flag");
    assert_eq!(cluster.grpc(0, "admin:from-a-flag").login_refusal(), UNKNOWN);
    assert_eq!(cluster.grpc(0, "admin:from-a-file").describe_user("").permissions, []);

    cluster.terminate(0).succeeds();
    let mut command = cluster.node_command(0, &cluster.data_dir(0));
    cluster.start_as(
        0,
        command.arg("--reset-admin").env("STAMPLOG_ADMIN_PASSWORD", "from-a-variable"),
    );
    cluster.wait_healthy();
    let root = cluster.grpc(0, &root.token);
    wait_for("the reset", || root.describe_user("admin").permissions.pop());
    let admin = root.with("admin:from-a-variable");
    assert_eq!(admin.describe_user("").permissions, permissions(&["manage cluster"]));
    assert_eq!(root.with("admin:from-a-file").login_refusal(), UNKNOWN);

    cluster.terminate(0).succeeds();
    for flags in ["--reset-admin", "--admin-password short", "--admin-password-file missing"] {
        cluster.start_with(0, flags);
        cluster.reap(0).exits(2, &["admin-password"]);
    }
}
