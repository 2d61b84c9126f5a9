//! One `stamplog node` process of a development cluster.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use super::layout::Layout;
use crate::cli::output::{join, shell_word};

/// Settings that say which node a process is. The others, such as the log level, are inherited.
const WITHHELD_VARIABLES: [&str; 4] =
    ["STAMPLOG_CONFIG", "STAMPLOG_PEER_LISTEN", "STAMPLOG_ADVERTISE", "STAMPLOG_HTTP_ADVERTISE"];

/// Settings that would keep `dev`, and the commands that it prints, from reaching its nodes.
const SECURITY_VARIABLES: [&str; 10] = [
    "STAMPLOG_AUTH",
    "STAMPLOG_ADMIN_PASSWORD",
    "STAMPLOG_ADMIN_PASSWORD_FILE",
    "STAMPLOG_RESET_ADMIN",
    "STAMPLOG_CLUSTER_SECRET",
    "STAMPLOG_CLUSTER_SECRET_FILE",
    "STAMPLOG_TLS_CERT",
    "STAMPLOG_TLS_KEY",
    "STAMPLOG_TLS_CA",
    "STAMPLOG_INSECURE",
];

const SHOWN_LOG_BYTES: u64 = 16 * 1024;
const SHOWN_LOG_LINES: usize = 10;

/// The security settings that are in the environment, and that the nodes do not get.
pub(super) fn ignored_variables() -> Vec<&'static str> {
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    SECURITY_VARIABLES.into_iter().filter(is_set).collect()
}

/// Dropping it kills the node, if that still runs.
pub(super) struct NodeProcess {
    pub(super) id: u16,
    /// A shell command that starts this node by hand.
    pub(super) command: String,
    log: PathBuf,
    /// The log's length before this run.
    log_start: u64,
    child: Child,
}

impl NodeProcess {
    pub(super) fn spawn(layout: &Layout, id: u16) -> io::Result<NodeProcess> {
        let (program, arguments) = (std::env::current_exe()?, layout.arguments(id));
        let log = layout.log(id);
        let log_file = File::options().create(true).append(true).open(&log)?;
        let log_start = log_file.metadata()?.len();

        let mut command = Command::new(&program);
        for variable in WITHHELD_VARIABLES.into_iter().chain(SECURITY_VARIABLES) {
            command.env_remove(variable);
        }
        // The pipe closes however this process ends. In a process group of its own, the node does
        // not get the terminal's Ctrl-C, so its end is never taken for a failure.
        command.args(&arguments).arg("--stop-with-stdin").stdin(Stdio::piped()).process_group(0);
        let child = command.stdout(Stdio::null()).stderr(log_file).spawn()?;

        // The command may well be run in the shell that has these variables.
        let prefix = match ignored_variables().as_slice() {
            [] => String::new(),
            names => format!("env -u {} ", names.join(" -u ")),
        };
        let words = [program.into_os_string()].into_iter().chain(arguments);
        let command = prefix + &join(words.map(|word| shell_word(&word)), " ");
        Ok(NodeProcess { id, command, log, log_start, child })
    }

    pub(super) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn ask_to_stop(&mut self) {
        self.child.stdin = None;
    }

    pub(super) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Names the log, and shows how it ends in this run.
    pub(super) fn log_tail(&self) -> String {
        let path = self.log.display();
        match self.read_log() {
            Ok(text) if text.is_empty() => format!("it wrote nothing to {path}"),
            Ok(text) => {
                let lines: Vec<_> = text.lines().collect();
                let tail = &lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..];
                format!("{path} ends with:\n  {}", tail.join("\n  "))
            }
            Err(error) => format!("cannot read {path}: {error}"),
        }
    }

    fn read_log(&self) -> io::Result<String> {
        let mut file = File::open(&self.log)?;
        let start = file.metadata()?.len().saturating_sub(SHOWN_LOG_BYTES).max(self.log_start);
        file.seek(SeekFrom::Start(start))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for NodeProcess {
    fn drop(&mut self) {
        // Both fail only if there is no process left to end.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
