//! `stamplog user`, `token` and `certs`, and what the other commands do when they are refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stamplog_tests::{Outcome, Process, Signal, wait_until};

use crate::support::{Fixture, array, files_containing};

/// Well under the 30 s for which a request is retried.
const QUICK: Duration = Duration::from_secs(15);

fn url_of(cluster: &Fixture, credentials: &str) -> String {
    cluster.url().replace("://", &format!("://{credentials}@"))
}

/// Runs a command as `USER:PASSWORD` or `TOKEN`, with one line as its input.
#[track_caller]
fn run_as(cluster: &Fixture, credentials: &str, arguments: &str) -> Outcome {
    let mut command = cluster.command(arguments);
    let began = Instant::now();
    let outcome = Process::run(command.env("STAMPLOG_URL", url_of(cluster, credentials)), b"hi\n");
    assert!(began.elapsed() < QUICK, "`{arguments}` took {:?}", began.elapsed());
    let secret = credentials.rsplit(':').next().unwrap();
    assert!(!outcome.stderr.contains(secret) && !outcome.text().contains(secret), "{arguments}");
    outcome
}

#[track_caller]
fn assert_logs_in(cluster: &Fixture, credentials: &str, user: &str) {
    assert_eq!(
        run_as(cluster, credentials, "user describe --json").succeeds().json()["name"],
        user
    );
}

#[track_caller]
fn assert_shut_out(cluster: &Fixture, credentials: &str) {
    run_as(cluster, credentials, "user describe").exits(1, &["wrong"]);
}

/// Makes a user without a password, and gives its token.
#[track_caller]
fn user_with(cluster: &Fixture, name: &str, grants: &[&str]) -> String {
    cluster.run(&format!("user create {name} --no-password")).succeeds();
    for grant in grants {
        cluster.run(&format!("user grant {name} {grant}")).succeeds();
    }
    cluster.run(&format!("token create test --user {name}")).succeeds().text().trim_end().into()
}

fn names(list: &Value) -> Vec<&str> {
    array(list).iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[test]
fn a_password_is_generated_or_read_and_is_stored_nowhere() {
    let mut cluster = Fixture::healthy(1);
    let created = cluster.run("user create ann").succeeds();
    let generated = created.text().split_once("The password of the user ann is: ").unwrap().1;
    let ann = format!("ann:{}", generated.trim_end());
    assert_logs_in(&cluster, &ann, "ann");
    assert_eq!(cluster.run("user create ann").exits(1, &["exists"]).text(), "");

    fs::write(cluster.folder().join("secret"), "\u{feff}from a file/ä\r\n").unwrap();
    let bob = cluster.json("user create bob@example.com --password-file secret --no-scram");
    assert_eq!((&bob["has_password"], &bob["scram"]), (&json!(true), &json!(false)));
    assert_eq!(bob.get("password"), None);
    assert_logs_in(&cluster, "bob%40example.com:from%20a%20file%2F%C3%A4", "bob@example.com");

    let changed = run_as(&cluster, &ann, "user password --json").succeeds().json();
    assert_shut_out(&cluster, &ann);
    assert_logs_in(&cluster, &format!("ann:{}", changed["password"].as_str().unwrap()), "ann");

    let mut command = cluster.command("user password ann");
    let outcome = Process::run(command.env("STAMPLOG_NEW_PASSWORD", "from-a-variable"), b"");
    assert!(!outcome.succeeds().text().contains("from-a-variable"));
    assert_logs_in(&cluster, "ann:from-a-variable", "ann");
    Process::run(command.args(["--password-file", "-"]), b"from-the-input\n").succeeds();
    assert_logs_in(&cluster, "ann:from-the-input", "ann");

    assert_eq!(cluster.json("user password ann --no-password")["has_password"], false);
    assert_shut_out(&cluster, "ann:from-the-input");

    let log = cluster.terminate(0).succeeds().stderr;
    let entries = cluster.run("inspect node-0 --entries --records").succeeds();
    assert!(entries.text().contains("create user ann") && !entries.text().contains("argon2"));
    for secret in [generated.trim_end(), "from a file", "from-a-variable", "from-the-input"] {
        assert!(!log.contains(secret) && files_containing(&cluster.data_dir(0), secret).is_empty());
    }
}

#[test]
fn a_user_is_altered_granted_rights_and_deleted() {
    let cluster = Fixture::healthy(1);
    cluster.run("stream create shop").succeeds();
    assert_eq!(cluster.json("user create root --admin")["admin"], true);
    cluster.run("user create ann --no-password --write-rate 1MiB --read-rate 2MB/s").succeeds();
    let ann = cluster.json("user alter ann --home shop --read-rate OFF");
    let expected = json!({
        "name": "ann", "id": ann["id"], "admin": false, "has_password": false, "scram": false,
        "home_stream": "shop", "write_rate": 1 << 20, "read_rate": null, "permissions": [],
    });
    assert_eq!(ann, expected);

    let in_shop = format!("--url {}/shop", cluster.url());
    let grant = "user grant ann Read,write --topic orders-* --topic default/notes";
    cluster.run(&format!("{grant} {in_shop}")).succeeds();
    cluster.run(&format!("{grant} {in_shop}")).succeeds();
    cluster.run("user grant ann describe --cluster --stream shop --group shop/a/b").succeeds();
    cluster.run("user grant ann read,write --transaction * --group g").succeeds();
    cluster.run("user revoke ann write --topic shop/orders-* --topic notes").succeeds();
    cluster.run("user revoke ann read --topic shop/orders-1").exits(1, &["shop/orders-1"]);
    let described = cluster.run("user describe ann").succeeds();
    let mut lines: Vec<_> = described.text().lines().collect();
    lines.sort();
    let expected = [
        "  describe on group shop/a/b",
        "  describe on stream shop",
        "  describe on the cluster",
        "  read on group default/g",
        "  read on topic default/notes",
        "  read on topic shop/orders-*",
        "  write on transactional id default/*",
        "ann: tokens only, home stream shop, writes at most 1 MiB/s",
    ];
    assert_eq!(lines, expected);
    let by_prefix = json!({
        "right": "read", "scope": "topic", "stream": "shop", "name": "orders-", "prefix": true,
    });
    assert!(array(&cluster.json("user describe ann")["permissions"]).contains(&by_prefix));

    assert_eq!(names(&cluster.json("user list")), ["ann", "root"]);
    assert!(cluster.run("user list").succeeds().text().contains("administrator"));
    cluster.run("user delete root").exits(1, &["administrator"]);
    assert_eq!(cluster.json("user delete ann")["deleted"], true);
    cluster.run("user describe ann").exits(1, &["ann"]);
}

#[test]
fn a_token_is_shown_once_and_logs_in_until_it_ends() {
    let cluster = Fixture::healthy(1);
    let first = user_with(&cluster, "ann", &[]);
    assert!(first.starts_with("slt_") && first.len() == 47, "only the token is printed");
    assert_logs_in(&cluster, &first, "ann");
    assert_logs_in(&cluster, &format!("ann:{first}"), "ann");
    run_as(&cluster, &first, "token create test").exits(1, &["test"]);

    let week = run_as(&cluster, &first, "token create week --expires 7d --json").succeeds().json();
    let lifetime = week["expire_time"].as_i64().unwrap() - week["create_time"].as_i64().unwrap();
    assert_eq!(lifetime, 7 * 24 * 3600 * 1000);
    let second = week["token"].as_str().unwrap();
    let listed = run_as(&cluster, second, "token list --json").succeeds().json();
    assert_eq!(names(&listed), ["test", "week"]);
    assert_eq!(listed, cluster.json("token list --user ann"));

    run_as(&cluster, second, &format!("token revoke {second}")).exits(1, &["the token's name"]);
    run_as(&cluster, second, "token revoke week").succeeds();
    assert_shut_out(&cluster, second);
    run_as(&cluster, &first, "token revoke week").exits(1, &["week"]);

    let brief = run_as(&cluster, &first, "token create brief --expires 1ms").succeeds();
    let list = || run_as(&cluster, &first, "token list").succeeds();
    wait_until("the token to expire", || list().text().contains("(expired)"));
    run_as(&cluster, brief.text().trim_end(), "user describe").exits(1, &["expired"]);
}

#[test]
fn wrong_usage_is_found_before_connecting_and_names_the_remedy() {
    let cluster = Fixture::idle(1);
    fs::write(cluster.folder().join("short"), "hunter2\n").unwrap();
    for (arguments, words) in [
        ("user create a/b", &["user name"][..]),
        ("user create ann --password hunter22", &["--password-file"]),
        ("user create ann --password=hunter22", &["--password-file"]),
        ("user create ann --password-file hunter22", &["--password-file", "cannot read"]),
        ("user create ann --password-file short", &["too short", "8 to 1024 bytes"]),
        ("user password ann --password-file -", &["too short"]),
        ("user password ann --password-file short --no-password", &["cannot be used with"]),
        ("user alter ann", &["nothing to alter", "--home"]),
        ("user alter ann --write-rate 0", &["--write-rate", "`off`"]),
        ("user grant ann read", &["--cluster", "--topic"]),
        ("user grant ann read,fly --cluster", &["fly", "manage"]),
        ("user grant ann read --stream sh*", &["--cluster"]),
        ("user grant ann read --topic a*b", &["--topic", "'*'"]),
        ("user grant ann read --group shop/", &["--group", "empty"]),
        ("user grant ann write --topic a --group a", &["--group has no right write", "read"]),
        ("user grant ann read,write --transaction a", &["--transaction has no right read"]),
        ("token create ci --expires 0s", &["--expires", "above zero"]),
        ("token create ci --expires 7", &["--expires", "unit"]),
        ("certs tls", &["HOST"]),
        ("certs tls ../outside", &["neither a host name"]),
        ("certs tls ca", &["the CA's"]),
        ("certs tls a:7400", &["port"]),
        ("certs tls a,b A,c", &["twice"]),
        ("certs tls a --days 0", &["--days"]),
    ] {
        assert!(!cluster.run(arguments).exits(2, words).stderr.contains("hunter2"), "{arguments}");
    }
    assert_eq!(fs::read_dir(cluster.folder()).unwrap().count(), 1);
}

#[test]
fn a_command_needs_only_the_rights_of_its_job() {
    let cluster = Fixture::healthy(1);
    cluster.create("orders");
    let writer = user_with(&cluster, "writer", &["write --topic orders --transaction produce-*"]);
    run_as(&cluster, &writer, "produce orders --expect-offset 0").succeeds();
    run_as(&cluster, &writer, "produce orders --transaction").succeeds();
    run_as(&cluster, &writer, "bench --topic orders --duration 50ms --rate 100").succeeds();

    let reader = user_with(&cluster, "reader", &["read --topic orders --group billing*"]);
    for flags in ["", "-g billing", "--consumer billing-2", "-g billing-3 --auto-commit"] {
        let outcome = run_as(&cluster, &reader, &format!("consume orders -n 2 {flags}")).succeeds();
        assert_eq!((outcome.text(), outcome.stderr.as_str()), ("hi\nhi\n", ""), "{flags}");
    }

    let monitor = user_with(&cluster, "monitor", &["describe --cluster"]);
    run_as(&cluster, &monitor, "cluster status --wait 1m").succeeds();
    let tester = user_with(&cluster, "tester", &["manage --topic bench-*"]);
    run_as(&cluster, &tester, "bench --duration 50ms --rate 100 --consumers 1").succeeds();
    assert_eq!(names(&cluster.json("topic list")), ["orders"]);
}

#[test]
fn a_refused_command_fails_at_once_and_says_why() {
    let cluster = Fixture::healthy(1);
    cluster.create("orders");
    cluster.create("news");
    let ann = user_with(&cluster, "ann", &["write --topic orders", "read --topic news"]);
    let stranger = format!("slt_{}", "A".repeat(43));
    for (arguments, lacking) in [
        ("cluster status --wait 1m", "describe"),
        ("produce news", "write"),
        ("produce orders --transaction", "write"),
        ("consume orders", "read"),
        ("consume news -g billing", "billing"),
        ("consume news --consumer billing", "billing"),
        ("bench --duration 1m", "create"),
        ("bench --duration 1m --topic news", "write"),
        ("bench --duration 1m --topic orders --rate 10 --consumers 1", "read"),
        ("user create bob", "manage"),
    ] {
        run_as(&cluster, &ann, arguments).exits(1, &["ann", lacking]);
        run_as(&cluster, &stranger, arguments).exits(1, &["token"]);
    }
    let status = run_as(&cluster, &ann, "cluster status").exits(1, &[]);
    assert!(status.text().contains("refuses"), "{}", status.text());

    cluster.produce("news", "first\n");
    let mut command = cluster.command("consume news");
    let mut follower = Process::spawn(command.env("STAMPLOG_URL", url_of(&cluster, &ann)));
    wait_until("the first record", || follower.lines_printed() == 1);
    cluster.run("token revoke test --user ann").succeeds();
    follower.wait().exits(1, &["token"]);
}

#[test]
fn certificates_serve_a_cluster_and_are_renewed_under_the_same_ca() {
    let mut cluster = Fixture::idle(2);
    let folder = cluster.folder().join("our tls");
    let certs = |cluster: &Fixture, arguments: &str| {
        Process::run(cluster.command("certs").arg(&folder).args(arguments.split(' ')), b"")
    };
    let read = |name: &str| fs::read(folder.join(name)).unwrap();
    let made = certs(&cluster, "Node-0,127.0.0.1 ::1 --json").succeeds().json();
    assert_eq!(made["ca_created"], true);
    assert_eq!(made["hosts"][0]["names"], json!(["node-0", "127.0.0.1"]));

    let before = ["ca.pem", "ca.key", "node-0.key"].map(read);
    fs::set_permissions(folder.join("node-0.key"), PermissionsExt::from_mode(0o644)).unwrap();
    let again = certs(&cluster, "127.0.0.1,localhost node-0,127.0.0.1 --days 1").succeeds();
    assert_eq!(["ca.pem", "ca.key"].map(read), before[..2]);
    assert_ne!(read("node-0.key"), before[2]);
    let files: Vec<_> = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(files.len(), 8, "{files:?}");
    for key in files.iter().filter(|path| path.extension().unwrap() == "key") {
        assert_eq!(fs::metadata(key).unwrap().permissions().mode() & 0o777, 0o600, "{key:?}");
    }

    // The nodes and the client get just what was printed. The nodes prove themselves to each other.
    let printed = |flag: &'static str| {
        let lines = again.text().lines().filter(move |line| line.trim_start().starts_with(flag));
        lines.map(|line| line.split('\'').map(str::trim).filter(|word| !word.is_empty()))
    };
    for (node, flags) in printed("--tls-cert").enumerate() {
        let mut command = cluster.node_command(node, &cluster.data_dir(node));
        cluster.start_as(node, command.args(flags));
    }
    let url = printed("--url").next().unwrap().nth(1).unwrap();
    let url = url.replace("127.0.0.1", &cluster.ports().client(0));
    cluster.run(&format!("cluster status --wait 1m --url {url}")).succeeds();
}

#[test]
fn a_ca_that_is_half_there_or_not_ours_is_left_alone() {
    let cluster = Fixture::idle(1);
    cluster.run("certs whole a").succeeds();
    cluster.run("certs other a").succeeds();
    fs::write(cluster.folder().join("junk"), "neither key nor certificate").unwrap();
    let folder = cluster.folder().join("tls");
    for (cert, key, cause) in [
        (Some("whole/ca.pem"), None, "but no"),
        (None, Some("whole/ca.key"), "but no"),
        (Some("whole/ca.pem"), Some("other/ca.key"), "belong together"),
        (Some("whole/a.pem"), Some("whole/a.key"), "not a CA"),
        (Some("junk"), Some("whole/ca.key"), "not a CA"),
        (Some("whole/ca.pem"), Some("junk"), "not a CA"),
    ] {
        fs::create_dir(&folder).unwrap();
        let files = [(cert, "ca.pem"), (key, "ca.key")].map(|(from, to)| Some((from?, to)));
        let files = files.iter().flatten();
        let files = files.map(|(from, to)| (cluster.folder().join(from), folder.join(to)));
        files.clone().for_each(|(from, to)| _ = fs::copy(from, to).unwrap());
        cluster.run("certs tls a").exits(1, &[cause, "empty folder"]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), files.clone().count());
        files.for_each(|(from, to)| assert_eq!(fs::read(from).unwrap(), fs::read(to).unwrap()));
        fs::remove_dir_all(&folder).unwrap();
    }
}

#[test]
fn dev_needs_no_set_up_whatever_the_environment_says() {
    let cluster = Fixture::idle(1);
    let offset = cluster.ports().dev_offset();
    let mut command = cluster.command(&format!("dev --nodes 1 --json --port-offset {offset}"));
    command.env("STAMPLOG_AUTH", "true").env("STAMPLOG_ADMIN_PASSWORD", "not-for-dev");
    for name in ["ADMIN_PASSWORD_FILE", "CLUSTER_SECRET_FILE", "TLS_CERT", "TLS_KEY", "TLS_CA"] {
        command.env(format!("STAMPLOG_{name}"), "absent");
    }
    let mut dev = Process::spawn(&mut command);
    wait_until("the report", || {
        assert!(dev.is_running(), "dev has exited");
        dev.lines_printed() > 0
    });
    assert_eq!(cluster.json("user list"), json!([]));
    assert_logs_in(&cluster, &user_with(&cluster, "ann", &[]), "ann");

    dev.signal(Signal::TERM);
    let outcome = dev.finish().exits(0, &["ignoring STAMPLOG_AUTH", "STAMPLOG_TLS_CA"]);
    assert!(!outcome.stderr.contains("not-for-dev"));
    let by_hand = outcome.json()["nodes"][0]["command"].to_string();
    assert!(by_hand.contains("env -u STAMPLOG_AUTH -u STAMPLOG_ADMIN_PASSWORD"), "{by_hand}");
}
