//! No secret is ever printed, or stored as it was given.

use std::fs;

use base64::prelude::*;
use stamplog_tests::{Login, Mechanism, Outcome, Process};

use super::support::*;
use crate::support::{Fixture, files_containing};

const WRONG: &str = "a-mistyped-password";

fn printed(outcome: &Outcome) -> String {
    format!("{}{}", String::from_utf8_lossy(&outcome.stdout), outcome.stderr)
}

#[track_caller]
fn assert_silent(text: &str, secrets: &[String]) {
    for secret in secrets {
        assert_eq!(text.lines().find(|line| line.contains(secret)), None, "{secret} is shown");
    }
}

#[test]
fn no_secret_is_in_a_log_an_error_the_help_or_the_data() {
    let (mut cluster, admin) = Fixture::secure(1, "--log-level trace");
    let ann = admin.add_user(user_with_password("annabel", &[]));
    let revoked = admin.add_user(user("bob", &[])).token;
    admin.run("Users/RevokeToken", &revocation_of("bob"));
    let mut secrets =
        [ADMIN_PASSWORD, CLUSTER_SECRET, PASSWORD, WRONG, &ann.token[4..], &revoked[4..]]
            .map(String::from)
            .to_vec();

    let mut shown = String::new();
    let password = format!("annabel:{PASSWORD}");
    // The last two have a secret where the name belongs.
    let misplaced = [format!("{revoked}:"), format!("{}:{WRONG}", ann.token)];
    for login in
        [&password, &format!("annabel:{WRONG}"), &ann.token, &revoked].into_iter().chain(&misplaced)
    {
        let outcome = cluster.run(&format!("topic create x --url {}", cluster.url_as(login)));
        assert!(!outcome.status.success());
        shown += &printed(&outcome);
        secrets.push(BASE64_STANDARD_NO_PAD.encode(login));
    }
    for (mechanism, user) in Mechanism::ALL.into_iter().zip(["bob", "carl", &ann.token]) {
        Login::new(mechanism, "annabel", PASSWORD).run(&mut cluster.kafka(0)).unwrap();
        shown += &format!("{:?}", Login::new(mechanism, user, WRONG).run(&mut cluster.kafka(0)));
    }
    for command in ["user list", "user describe annabel", "token list --user annabel"] {
        shown += &printed(&cluster.run(command).succeeds());
        shown += &cluster.json(command).to_string();
    }
    let url = cluster.url_as(&password);
    for wrong_url in
        [format!("{url}?nonsense=1"), format!("{url}:x"), url.replace("stamplog:", "x:")]
    {
        shown += &printed(&cluster.run(&format!("topic list --url {wrong_url}")).exits(2, &[]));
    }

    shown += &printed(&cluster.terminate(0).succeeds());
    shown += &printed(&cluster.run(&format!("topic list --url {url}")).exits(1, &[]));
    for flags in ["", "--json", "--entries", "--entries --json", "--records"] {
        shown += &printed(&cluster.run(&format!("inspect node-0 {flags}")).succeeds());
    }
    shown += &help_and_refused_settings(&cluster, &url);
    assert!(!shown.contains("$argon2"), "a hash is shown");
    assert_silent(&shown, &secrets);

    assert!(!files_containing(&cluster.data_dir(0), "annabel").is_empty());
    for secret in &secrets {
        assert!(files_containing(&cluster.data_dir(0), secret).is_empty(), "{secret} is stored");
    }
}

fn help_and_refused_settings(cluster: &Fixture, url: &str) -> String {
    let run = |arguments: &str| {
        let mut command = cluster.command(arguments);
        command.env("STAMPLOG_URL", url).env("STAMPLOG_NEW_PASSWORD", PASSWORD);
        command.env("STAMPLOG_ADMIN_PASSWORD", ADMIN_PASSWORD);
        Process::run(command.env("STAMPLOG_CLUSTER_SECRET", CLUSTER_SECRET), b"")
    };
    let commands = ["", "node", "dev", "produce", "topic list", "user create", "user password"];
    let mut shown = commands.map(|it| printed(&run(&format!("{it} --help")).succeeds())).concat();

    for file in [
        format!("admin-password = {WRONG}\n"),
        format!("admin-password = \"{WRONG}\n"),
        format!("admin-password = [\"{WRONG}\"]\n"),
        format!("admin-pasword = \"{WRONG}\"\n"),
        "cluster-secret = \"too-brief\"\n".to_owned(),
    ] {
        fs::write(cluster.folder().join("node.toml"), file).unwrap();
        let mut command = cluster.node_command(0, &cluster.data_dir(0));
        shown +=
            &printed(&Process::run(command.args(["--config", "node.toml"]), b"").exits(2, &[]));
    }
    assert!(!shown.contains("too-brief"), "{shown}");
    shown
}
