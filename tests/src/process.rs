//! A child process that cannot outlive its handle.

use std::fs;
use std::io::{ErrorKind, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::{Outcome, wait_for};

/// How much of a process's standard error a failing test prints.
const SHOWN_LINES: usize = 60;

/// A running or finished child. Its output goes to files, so it never blocks on a full pipe and
/// can be read at any time.
pub struct Process {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts `command`, with a pipe as its standard input.
    pub fn spawn(command: &mut Command) -> Process {
        Process::start(command, None)
    }

    /// Like [`Process::spawn`], with a standard output of the caller's.
    pub fn spawn_into(command: &mut Command, stdout: impl Into<Stdio>) -> Process {
        Process::start(command, Some(stdout.into()))
    }

    /// Runs `command` to its end with this input.
    #[track_caller]
    pub fn run(command: &mut Command, input: &[u8]) -> Outcome {
        let mut process = Process::spawn(command);
        process.write(input);
        process.finish()
    }

    fn start(command: &mut Command, output: Option<Stdio>) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("create a file"));
        let writer = |file: &NamedTempFile| Stdio::from(file.reopen().expect("open a file"));
        let arguments: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        let description = arguments.join(" ");
        let child = command
            .stdin(Stdio::piped())
            .stdout(output.unwrap_or_else(|| writer(&stdout)))
            .stderr(writer(&stderr))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Process { command: description, child, stdout, stderr }
    }

    /// Writes to its standard input. A process that has stopped reading is no error here: its
    /// exit status tells why.
    pub fn write(&mut self, input: &[u8]) {
        let stdin = self.child.stdin.as_mut().expect("the standard input is open");
        if let Err(error) = stdin.write_all(input) {
            assert_eq!(error.kind(), ErrorKind::BrokenPipe, "writing to `{}`", self.command);
        }
    }

    /// Takes its standard input, for another thread to write.
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("the standard input is open")
    }

    /// What it has written to standard output so far.
    pub fn stdout(&self) -> Vec<u8> {
        fs::read(&self.stdout).expect("read the output")
    }

    /// How many whole lines it has written to standard output so far.
    pub fn lines_printed(&self) -> usize {
        self.stdout().iter().filter(|&&byte| byte == b'\n').count()
    }

    /// What it has written to standard error so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).expect("read the errors")).into_owned()
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// Sends it a signal.
    ///
    /// # Panics
    ///
    /// If it has exited, since its id may be another's by now.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "`{}` has exited:\n{}", self.command, self.stderr());
        kill_process(Pid::from_child(&self.child), signal).expect("send a signal");
    }

    /// Ends it with SIGKILL, unless it has exited.
    pub fn kill(&mut self) {
        // Both fail only if there is no process left to end.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits for it to exit, leaving its standard input open.
    #[track_caller]
    pub fn wait(&mut self) -> Outcome {
        let command = self.command.clone();
        let status = wait_for(&format!("`{command}` to exit"), || self.status());
        Outcome { command, status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Closes its standard input and waits for it to exit.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        self.child.stdin = None;
        self.wait()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("ask for the exit status")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let stderr = self.stderr();
            let lines: Vec<_> = stderr.lines().collect();
            let tail = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n");
            eprintln!("---- process {}: {}\n{tail}", self.id(), self.command);
        }
    }
}
