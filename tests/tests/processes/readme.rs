//! The README's commands, as they are written.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs};

use stamplog_tests::{Process, Signal, wait_until};

use crate::support::{Fixture, array, binary};

/// Gives the binary under test for those that cargo would build, and moves `dev` to free ports.
const CARGO: &str = r#"#!/bin/sh
case "$*" in
  "run --release -- dev") exec "$BINARY" dev --port-offset "$OFFSET" ;;
  "install --locked --path node") ln -s "$BINARY" bin/stamplog ;;
  "test --workspace") echo "that is this run" ;;
  *) echo "the test does not know: cargo $*" >&2; exit 1 ;;
esac
"#;

fn shell(cluster: &Fixture, script: &str) -> Command {
    let bin = cluster.folder().join("bin");
    let mut shell = Command::new("bash");
    shell.args(["-eo", "pipefail", "-c", script]).current_dir(cluster.folder()).env_clear();
    shell.env("PATH", format!("{}:{}", bin.display(), env::var("PATH").unwrap()));
    shell.env("BINARY", std::path::absolute(binary()).unwrap());
    shell.env("OFFSET", cluster.ports().dev_offset().to_string());
    shell.env("STAMPLOG_URL", format!("stamplog://{}", cluster.ports().client(0)));
    shell
}

#[test]
fn its_commands_work() {
    let cluster = Fixture::idle(3);
    let cargo = cluster.folder().join("bin/cargo");
    fs::create_dir(cargo.parent().unwrap()).unwrap();
    fs::write(&cargo, CARGO).unwrap();
    fs::set_permissions(&cargo, fs::Permissions::from_mode(0o755)).unwrap();

    let readme =
        include_str!("../../../README.md").replace("127.0.0.1:7600", &cluster.ports().http(0));
    let blocks = readme.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let script: String = blocks.collect();
    let (first, others) = script.split_once('\n').unwrap();
    let mut dev = Process::spawn(&mut shell(&cluster, &format!("exec {first}")));
    wait_until("the cluster", || {
        assert!(dev.is_running(), "`{first}` has exited");
        dev.lines_printed() > 0
    });
    let printed = Process::run(&mut shell(&cluster, others), b"").succeeds();
    dev.signal(Signal::INT);
    dev.finish().succeeds();

    // As JSON, in the group, and over HTTP.
    assert_eq!(printed.text().matches("shipped").count(), 3, "{}", printed.text());
    assert!(printed.text().contains("healthy"));
}

/// What the stand-in for cargo takes for granted.
#[test]
fn the_one_default_binary_is_stamplog_in_node() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["metadata", "--no-deps", "--offline", "--format-version", "1"])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let metadata = Process::run(&mut cargo, b"").succeeds().json();
    let defaults = array(&metadata["workspace_default_members"]);
    let packages = array(&metadata["packages"]).iter().filter(|it| defaults.contains(&it["id"]));
    let targets = packages.flat_map(|it| array(&it["targets"]));
    let binaries: Vec<_> = targets.filter(|it| it["kind"][0] == "bin").collect();
    assert_eq!((binaries.len(), &binaries[0]["name"]), (1, &"stamplog".into()));
    assert!(binaries[0]["src_path"].as_str().unwrap().contains("/node/src/"));
}
