//! What the tests share: a cluster that waits its turn, sample data, and questions to ask.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Condvar, Mutex};
use std::{env, fs};

use serde_json::Value;
use stamplog_tests::{Cluster, Process, files_under, wait_for};

/// Nodes that starve each other of processor time miss heartbeats, and hold elections that no
/// test asked for.
const MAX_CLUSTERS: usize = 2;

static CLUSTERS: Mutex<usize> = Mutex::new(0);
static CLUSTER_ENDED: Condvar = Condvar::new();

pub(crate) struct Turn(usize);

impl Turn {
    pub(crate) fn wait() -> Turn {
        Turn::take(1)
    }

    /// For a test that keeps the machine busy by itself.
    pub(crate) fn wait_until_alone() -> Turn {
        Turn::take(MAX_CLUSTERS)
    }

    fn take(share: usize) -> Turn {
        let is_full = |clusters: &mut usize| *clusters + share > MAX_CLUSTERS;
        *CLUSTER_ENDED.wait_while(CLUSTERS.lock().unwrap(), is_full).unwrap() += share;
        Turn(share)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *CLUSTERS.lock().unwrap() -= self.0;
        CLUSTER_ENDED.notify_all();
    }
}

/// A [`Cluster`] of the binary under test. A test holds only one, or two tests could each wait
/// for the other's turn to end.
pub(crate) struct Fixture {
    cluster: Cluster,
    _turn: Turn,
}

impl Deref for Fixture {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Fixture {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Fixture {
    /// A cluster whose nodes have not been started.
    pub(crate) fn idle(nodes: usize) -> Fixture {
        let turn = Turn::wait();
        Fixture { cluster: Cluster::new(&binary(), nodes, &env::temp_dir()), _turn: turn }
    }

    #[track_caller]
    pub(crate) fn healthy(nodes: usize) -> Fixture {
        let mut fixture = Fixture::idle(nodes);
        fixture.start_all("");
        fixture
    }

    #[track_caller]
    pub(crate) fn create(&self, topic_and_flags: &str) {
        self.run(&format!("topic create {topic_and_flags}")).succeeds();
    }

    /// For raw requests, which do not try again while a new partition has no primary.
    #[track_caller]
    pub(crate) fn create_led(&self, topic_and_flags: &str) {
        self.create(topic_and_flags);
        self.partitions(topic_and_flags.split(' ').next().expect("a topic"), "primary");
    }

    #[track_caller]
    pub(crate) fn produce(&self, topic_and_flags: &str, input: impl AsRef<[u8]>) {
        self.feed(&format!("produce {topic_and_flags}"), input).succeeds();
    }

    /// Starts one of the client's examples, which `cargo test --workspace` builds.
    #[track_caller]
    pub(crate) fn example(&self, name_and_arguments: &str) -> Process {
        let mut words = name_and_arguments.split_whitespace();
        let built = Path::new(env!("CARGO_BIN_EXE_stamplog-under-test")).with_file_name("examples");
        let path = built.join(words.next().expect("a name"));
        assert!(path.exists(), "no {path:?}; run `cargo build --workspace --examples`");
        let mut command = Command::new(path);
        command.args(words).env("STAMPLOG_URL", self.url()).current_dir(self.folder());
        Process::spawn(&mut command)
    }

    /// What `consume --until-end` prints.
    #[track_caller]
    pub(crate) fn consume(&self, topic_and_flags: &str) -> String {
        self.run(&format!("consume {topic_and_flags} --until-end")).succeeds().text().to_owned()
    }

    /// Asserts that a topic holds exactly these lines, without printing them all if it does not.
    #[track_caller]
    pub(crate) fn assert_holds(&self, topic_and_flags: &str, expected: &str) {
        let found = self.consume(topic_and_flags);
        for (number, (found, expected)) in (1..).zip(found.lines().zip(expected.lines())) {
            assert_eq!(found, expected, "line {number} of {topic_and_flags}");
        }
        assert_eq!(found.lines().count(), expected.lines().count(), "lines in {topic_and_flags}");
        assert!(found == expected, "the line ends of {topic_and_flags} differ");
    }

    /// One numeric field of each partition, once all have a primary to report it.
    #[track_caller]
    pub(crate) fn partitions(&self, topic: &str, field: &str) -> Vec<usize> {
        wait_for("every partition to have a primary", || {
            let description = self.json(&format!("topic describe {topic}"));
            array(&description["partitions"]).iter().map(|state| number(&state[field])).collect()
        })
    }

    /// The primary of partition 0.
    #[track_caller]
    pub(crate) fn primary(&self, topic: &str) -> usize {
        self.partitions(topic, "primary")[0]
    }
}

pub(crate) fn binary() -> PathBuf {
    let built = env!("CARGO_BIN_EXE_stamplog-under-test");
    env::var_os("TEST_BINARY").map_or_else(|| built.into(), PathBuf::from)
}

#[track_caller]
pub(crate) fn array(value: &Value) -> &[Value] {
    value.as_array().expect("an array")
}

pub(crate) fn number(value: &Value) -> Option<usize> {
    value.as_u64()?.try_into().ok()
}

/// Lines of varied length, some empty, the others all different.
pub(crate) fn text(numbers: std::ops::Range<usize>) -> String {
    let line = |number| match number % 50 {
        49 => "\n".to_owned(),
        _ => format!("line {number}:{}\n", " größe".repeat(number * 7 % 31)),
    };
    numbers.map(line).collect()
}

/// The files under `folder` that contain `marker`. A file that is deleted meanwhile has none.
pub(crate) fn files_containing(folder: &Path, marker: &str) -> Vec<PathBuf> {
    let contains = |bytes: Vec<u8>| position(&bytes, marker).is_some();
    files_under(folder).filter(|path| fs::read(path).is_ok_and(contains)).collect()
}

pub(crate) fn position(bytes: &[u8], marker: &str) -> Option<usize> {
    memchr::memmem::find(bytes, marker.as_bytes())
}
