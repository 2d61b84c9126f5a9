//! Users outlast restarts, snapshots and the loss of the quorum.

use serde_json::json;
use stamplog_proto::v1::*;
use stamplog_tests::{Login, Mechanism, wait_for, wait_until};

use super::support::*;
use crate::support::{Fixture, files_containing};

/// Without the password, so that a lost administrator is not made again.
fn restart_flags() -> String {
    format!("--auth --cluster-secret {CLUSTER_SECRET} --snapshot-size 1KiB")
}

#[test]
fn users_survive_a_snapshot_a_restart_and_the_loss_of_the_quorum() {
    let (mut cluster, admin) = Fixture::secure(3, "--snapshot-size 1KiB");
    cluster.create("orders");
    cluster.produce("orders", "kept\n");
    cluster.wait_healthy();
    cluster.terminate(2);

    let ann = user_with_password("annabel", &["read topic ord*", "describe stream shop"]);
    let ann = CreateUserRequest { home_stream: "shop".into(), read_rate: 1 << 30, ..ann };
    let ann = admin.add_user(ann);
    let lasting =
        CreateTokenRequest { lifetime_ms: Some(1 << 30), ..token_of("annabel", "second") };
    let lasting = admin.add_token(&lasting);
    admin.run("Users/RevokeToken", &revocation_of("annabel"));
    let listing = ListTokensRequest { user: ann.name.clone() };
    let tokens: ListTokensResponse = admin.call("Users/ListTokens", &listing);
    let before = admin.describe_user("annabel");
    wait_until("snapshots to replace her entries", || {
        cluster.run("topic alter orders --retention-time 7d").succeeds();
        let holders = |node| files_containing(&cluster.data_dir(node), "annabel");
        !(0..2).flat_map(holders).any(|path| path.extension().is_some_and(|it| it == "log"))
    });

    // Node 2 has her only from another's snapshot, and the others from their own.
    (0..2).for_each(|node| cluster.kill(node));
    cluster.start_all(&restart_flags());
    for node in cluster.nodes() {
        let grpc = cluster.grpc(node, &format!("annabel:{PASSWORD}"));
        assert_eq!(grpc.describe_user(""), before);
        assert_eq!(
            grpc.with(&lasting).call::<ListTokensResponse>("Users/ListTokens", &listing),
            tokens
        );
        assert_eq!(grpc.with(&ann.token).login_refusal(), UNKNOWN);
        for secret in [PASSWORD, &lasting] {
            let login = Login::new(Mechanism::ScramSha512, "annabel", secret);
            login.run(&mut cluster.kafka(node)).unwrap();
        }
    }

    cluster.kill_all();
    cluster.start_with(0, &restart_flags());
    assert_only_an_administrator_recovers(&mut cluster, &lasting);
    cluster.log_in(&lasting);
    cluster.assert_holds("orders", "kept\n");
}

/// A restart knows only the commit number that was last saved, which may be from before the
/// administrator was made.
#[test]
fn the_administrator_of_a_cluster_that_was_just_founded_can_recover_it() {
    let (mut cluster, admin) = Fixture::secure(3, "");
    let ann = admin.add_user(user("ann", &[]));
    cluster.wait_healthy();
    cluster.kill_all();
    cluster.start_with(0, &secure_flags());
    assert_only_an_administrator_recovers(&mut cluster, &ann.token);
    cluster.create("later");
}

fn assert_only_an_administrator_recovers(cluster: &mut Fixture, ordinary: &str) {
    cluster.log_in(&format!("admin:{ADMIN_PASSWORD}"));
    let plan = wait_for("a plan", || {
        let plan = cluster.run("cluster recover --dry-run --json");
        assert!(!plan.stderr.contains("password"), "{}", plan.stderr);
        plan.status.success().then(|| plan.json())
    });
    assert_eq!(plan["lost_nodes"], json!([1, 2]));
    let status = cluster.run("cluster status --json").exits(1, &[]).json();
    assert_eq!((&status["healthy"], &status["nodes"][0]["up"]), (&json!(false), &json!(true)));

    for login in ["", "admin:not-the-password", ordinary] {
        let caller = cluster.grpc(0, login);
        for refusal in [
            caller.refusal("Stamplog/ClusterStatus", &ClusterStatusRequest {}),
            caller.refusal("Stamplog/PlanRecovery", &PlanRecoveryRequest {}),
        ] {
            let refusals = [UNKNOWN, DENIED, Some(ErrorCode::Unavailable)];
            assert!(refusals.contains(&refusal), "{login}: {refusal:?}");
        }
    }
    cluster.run("cluster recover --yes --uncommitted keep").succeeds();
}
