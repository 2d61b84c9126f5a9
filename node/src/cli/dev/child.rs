//! One `stamplog node` process of a development cluster.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use super::layout::Layout;
use crate::cli::output::join;

/// Settings that say which node a process is. The others, such as the log level, are inherited.
const WITHHELD_VARIABLES: [&str; 3] =
    ["STAMPLOG_CONFIG", "STAMPLOG_PEER_LISTEN", "STAMPLOG_ADVERTISE"];

const SHOWN_LOG_BYTES: u64 = 16 * 1024;
const SHOWN_LOG_LINES: usize = 10;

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
        for variable in WITHHELD_VARIABLES {
            command.env_remove(variable);
        }
        // The pipe closes however this process ends. In a process group of its own, the node does
        // not get the terminal's Ctrl-C, so its end is never taken for a failure.
        command.args(&arguments).arg("--stop-with-stdin").stdin(Stdio::piped()).process_group(0);
        let child = command.stdout(Stdio::null()).stderr(log_file).spawn()?;

        let words = [program.into_os_string()].into_iter().chain(arguments);
        let command = join(words.map(|word| shell_word(&word)), " ");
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

fn shell_word(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,".contains(c)) {
        word.into_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_a_shell_would_change_are_quoted() {
        assert_eq!(shell_word("0=a:1,1=b:1".as_ref()), "0=a:1,1=b:1");
        assert_eq!(shell_word("/Ann's $data".as_ref()), r"'/Ann'\''s $data'");
    }
}
