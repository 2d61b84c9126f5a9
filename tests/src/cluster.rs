//! A cluster of `stamplog node` processes, and the faults that a test can give it.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Http, Kafka, Outcome, PATIENCE, Ports, Process, Signal, wait_until};

/// Nodes on reserved ports, with their data in a temporary folder.
///
/// Commands are given as one string that is split at spaces. They run in [`Cluster::folder`].
pub struct Cluster {
    // The processes come first, so that they end before their folder and ports are given up.
    running: Vec<Option<Process>>,
    /// Kept for their logs.
    ended: Vec<(usize, Process)>,
    binary: PathBuf,
    folder: TempDir,
    ports: Ports,
    /// Where one node reaches another, if not at its peer port.
    routes: BTreeMap<(usize, usize), String>,
    /// The nodes that are started with `--join`, each with the member that it names.
    joins: BTreeMap<usize, usize>,
    /// How many nodes `--peers` lists.
    founders: usize,
    /// The parts of [`Cluster::url`] before and after the addresses.
    login: String,
    options: String,
}

impl Cluster {
    /// Lays out a cluster of `nodes` in a new folder under `parent`, and starts none of them.
    pub fn new(binary: &Path, nodes: usize, parent: &Path) -> Cluster {
        let absolute = |path| std::path::absolute(path).expect("find the working directory");
        Cluster {
            running: (0..nodes).map(|_| None).collect(),
            ended: Vec::new(),
            binary: absolute(binary),
            folder: TempDir::with_prefix_in("stamplog-", absolute(parent))
                .expect("create a folder"),
            ports: Ports::reserve(),
            routes: BTreeMap::new(),
            joins: BTreeMap::new(),
            founders: nodes,
            login: String::new(),
            options: String::new(),
        }
    }

    /// The ids of all nodes.
    pub fn nodes(&self) -> std::ops::Range<usize> {
        0..self.running.len()
    }

    /// The folder that holds the data directories, and whatever files a test needs.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The data directory of `node`.
    pub fn data_dir(&self, node: usize) -> PathBuf {
        self.folder().join(format!("node-{node}"))
    }

    /// The ports of the nodes.
    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    /// A connection string that names every node.
    pub fn url(&self) -> String {
        self.url_as(&self.login)
    }

    /// The same with another login: `USER:PASSWORD`, a token, or nothing.
    pub fn url_as(&self, login: &str) -> String {
        let addresses: Vec<_> = self.nodes().map(|node| self.ports.client(node)).collect();
        let at = if login.is_empty() { "" } else { "@" };
        format!("stamplog://{login}{at}{}{}", addresses.join(","), self.options)
    }

    /// From now on, [`Cluster::url`] and all commands have this login.
    pub fn log_in(&mut self, login: &str) {
        self.login = login.to_owned();
    }

    /// From now on, [`Cluster::url`] and all commands use TLS, and trust this CA.
    pub fn trust(&mut self, ca: &Path) {
        self.options = format!("?ca={}", ca.display());
    }

    /// A connection to the Kafka listener of `node`.
    #[track_caller]
    pub fn kafka(&self, node: usize) -> Kafka {
        Kafka::connect(&self.ports.kafka(node))
    }

    /// A client of the HTTP listener of `node`, with no login.
    pub fn http(&self, node: usize) -> Http {
        Http::new(&self.ports.http(node))
    }

    /// `stamplog` with these arguments, aimed at this cluster and blind to the caller's settings.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"STAMPLOG_") {
                command.env_remove(name);
            }
        }
        // For a node that is given no port of its own.
        command.env("STAMPLOG_HTTP_LISTEN", "off");
        command.env("STAMPLOG_URL", self.url()).current_dir(self.folder());
        command.args(arguments.split_whitespace());
        command
    }

    /// Starts a command.
    pub fn spawn(&self, arguments: &str) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    /// Runs a command with no input.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Outcome {
        self.feed(arguments, "")
    }

    /// Runs a command with this input.
    #[track_caller]
    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Outcome {
        Process::run(&mut self.command(arguments), input.as_ref())
    }

    /// Runs a command with `--json`, and asserts that it succeeds.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --json")).succeeds().json()
    }

    /// The command that runs `node` on `data_dir`. The node stops if its parent is killed.
    pub fn node_command(&self, node: usize, data_dir: &Path) -> Command {
        let (listen, peer_listen) = (self.ports.client(node), self.ports.peer(node));
        let mut command = self.command(&format!(
            "node --stop-with-stdin --id {node} --listen {listen} --peer-listen {peer_listen}"
        ));
        command.args(["--kafka-listen", &self.ports.kafka(node)]);
        command.args(["--http-listen", &self.ports.http(node)]);
        if let Some(&member) = self.joins.get(&node) {
            command.args(["--join", &self.ports.peer(member)]);
        } else if self.founders > 1 {
            let entry = |peer| match self.routes.get(&(node, peer)) {
                Some(address) => format!("{peer}={address}"),
                None => format!("{peer}={}", self.ports.peer(peer)),
            };
            let peers: Vec<_> = (0..self.founders).map(entry).collect();
            command.args(["--peers", &peers.join(",")]);
        }
        command.arg("--data-dir").arg(data_dir);
        command
    }

    /// From its next start on, `node` joins through `member`. It may be one more than there were.
    pub fn set_join(&mut self, node: usize, member: usize) {
        self.running.resize_with(self.running.len().max(node + 1), || None);
        self.joins.insert(node, member);
    }

    /// Starts `node` with these further flags, and waits until it has joined through `member`.
    #[track_caller]
    pub fn join(&mut self, node: usize, member: usize, flags: &str) {
        self.set_join(node, member);
        self.start_with(node, flags);
        wait_until("the node to join", || {
            assert!(self.process(node).is_running(), "node {node} has exited");
            self.process(node).stderr().contains("serving clients")
        });
    }

    /// From its next start on, `from` dials `address` to reach `to`.
    pub fn route(&mut self, from: usize, to: usize, address: String) {
        self.routes.insert((from, to), address);
    }

    /// Starts `node`, for the first time or again.
    pub fn start(&mut self, node: usize) {
        self.start_with(node, "");
    }

    /// Starts `node` with further flags.
    pub fn start_with(&mut self, node: usize, flags: &str) {
        let mut command = self.node_command(node, &self.data_dir(node));
        self.start_as(node, command.args(flags.split_whitespace()));
    }

    /// Starts `node` by a command that was made from [`Cluster::node_command`].
    pub fn start_as(&mut self, node: usize, command: &mut Command) {
        assert!(!self.is_started(node), "node {node} is running");
        self.running[node] = Some(Process::spawn(command));
    }

    /// Whether `node` was started and not ended. It may have exited by itself.
    pub fn is_started(&self, node: usize) -> bool {
        self.running[node].is_some()
    }

    /// Starts every node with these further flags, and waits until the cluster is healthy.
    #[track_caller]
    pub fn start_all(&mut self, flags: &str) {
        self.nodes().for_each(|node| self.start_with(node, flags));
        self.wait_healthy();
    }

    /// Waits until all nodes are up and caught up. Fails at once if one of them exits.
    #[track_caller]
    pub fn wait_healthy(&mut self) {
        let mut status = self.spawn(&format!("cluster status --wait {}s", PATIENCE.as_secs() - 15));
        wait_until("a healthy cluster", || {
            for (node, process) in self.running.iter_mut().enumerate() {
                assert!(process.as_mut().is_none_or(Process::is_running), "node {node} has exited");
            }
            !status.is_running()
        });
        let outcome = status.finish();
        assert!(outcome.status.success(), "not healthy:\n{}{}", outcome.text(), outcome.stderr);
    }

    /// The process of a node that was started and not ended.
    #[track_caller]
    pub fn process(&mut self, node: usize) -> &mut Process {
        self.running[node].as_mut().expect("the node was started")
    }

    /// `kill -9`.
    #[track_caller]
    pub fn kill(&mut self, node: usize) {
        self.process(node).signal(Signal::KILL);
        self.reap(node);
    }

    /// `kill -9` of every node, before any can react to the end of another.
    #[track_caller]
    pub fn kill_all(&mut self) {
        self.nodes().for_each(|node| self.pause(node));
        self.nodes().for_each(|node| self.kill(node));
    }

    /// Sends SIGTERM and waits for the node to exit.
    #[track_caller]
    pub fn terminate(&mut self, node: usize) -> Outcome {
        self.process(node).signal(Signal::TERM);
        self.reap(node)
    }

    /// SIGSTOP: the node falls silent, and its connections stay open.
    #[track_caller]
    pub fn pause(&mut self, node: usize) {
        self.process(node).signal(Signal::STOP);
    }

    /// SIGCONT.
    #[track_caller]
    pub fn resume(&mut self, node: usize) {
        self.process(node).signal(Signal::CONT);
    }

    /// Deletes the data directory of a node that is down.
    pub fn wipe(&self, node: usize) {
        assert!(self.running[node].is_none(), "node {node} is running");
        fs::remove_dir_all(self.data_dir(node)).expect("delete the data directory");
    }

    /// Kills whichever nodes still run.
    pub fn end_all(&mut self) {
        for (node, mut process) in self.running.iter_mut().map(Option::take).enumerate() {
            process.iter_mut().for_each(Process::kill);
            self.ended.extend(process.map(|process| (node, process)));
        }
    }

    /// Appends the logs of the processes that have ended to `node-N.log` in the folder, and lets
    /// go of them, as a run with many restarts must.
    pub fn file_logs(&mut self) {
        for (node, process) in std::mem::take(&mut self.ended) {
            let path = self.data_dir(node).with_extension("log");
            let file = fs::File::options().create(true).append(true).open(path);
            let text = format!("---- process {}\n{}", process.id(), process.stderr());
            file.and_then(|mut file| file.write_all(text.as_bytes())).expect("write a log");
        }
    }

    /// The logs of all nodes, in this start and in earlier ones.
    pub fn logs(&self) -> String {
        let ended = self.ended.iter().map(|(_, process)| process);
        ended.chain(self.running.iter().flatten()).map(Process::stderr).collect()
    }

    /// Leaves the folder behind when the cluster is dropped.
    pub fn keep_folder(&mut self) {
        self.folder.disable_cleanup(true);
    }

    /// Waits for a node to exit.
    #[track_caller]
    pub fn reap(&mut self, node: usize) -> Outcome {
        let outcome = self.process(node).wait();
        self.ended.extend(self.running[node].take().map(|process| (node, process)));
        outcome
    }
}
