//! The scripts that complete commands in a shell.

use std::io;
use std::process::Command;

use stamplog_tests::{Outcome, Process};

use crate::support::binary;

fn completions(shell: &str) -> Outcome {
    Process::run(Command::new(binary()).args(["completions", shell]), b"")
}

/// What a real bash offers for the last word of `line`.
fn offers(line: &str) -> Vec<String> {
    const TAB: &str = r#"
        source <("$0" completions bash)
        [[ $(complete -p stamplog) =~ -F\ ([^ ]+) ]] || exit
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        "${BASH_REMATCH[1]}" stamplog "${@: -1}" "${@: -2:1}"
        echo "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    bash.args(["-c", TAB]).arg(binary()).args(line.split(' '));
    Process::run(&mut bash, b"").succeeds().text().split_whitespace().map(String::from).collect()
}

#[test]
fn bash_completes_commands_flags_and_settings() {
    assert_eq!(offers("stamplog cl"), ["cluster"]);
    assert_eq!(offers("stamplog cluster reb"), ["rebalance"]);
    assert_eq!(offers("stamplog topic create orders --dur"), ["--durability"]);
    assert_eq!(offers("stamplog node --jo"), ["--join"]);
}

#[test]
fn each_shell_gets_its_own_script() {
    for (shell, registration) in [
        ("ZSH", "#compdef stamplog"),
        ("fish", "complete -c stamplog"),
        ("elvish", "arg-completer[stamplog]"),
        ("powershell", "Register-ArgumentCompleter"),
    ] {
        let script = completions(shell).succeeds();
        assert!(script.text().contains(registration), "{shell}");
        assert!(script.text().contains("decommission"), "{shell}");
    }
    completions("csh").exits(2, &["csh", "bash", "zsh"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(binary());
    let process = Process::spawn_into(command.args(["completions", "bash"]), writer);
    assert_eq!(process.finish().succeeds().stderr, "");
}
