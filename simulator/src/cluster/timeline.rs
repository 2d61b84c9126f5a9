//! One log of a run: its faults, the nodes' own logs, and what the clients were told.

mod listener;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use stamplog_storage::GroupId;

pub(super) use self::listener::quietly;
use self::listener::{Heard, Listener};
use super::paths;
use crate::{Counters, TraceHash};

/// How much of its end a failed run shows without `--trace`.
const DIGEST_LINES: usize = 150;
/// These follow from the faults, and would bury the rest.
const CHATTER: [&str; 5] = ["a node is", "waiting:", "stopping", "stopped", "cannot accept"];

/// A node has just reached a rare path, which a fault may be waiting for.
#[derive(Clone, Copy)]
pub(super) struct Cue {
    pub(super) path: &'static str,
    pub(super) node: usize,
    /// The other node that it concerns.
    pub(super) backup: Option<usize>,
}

#[derive(Default)]
pub(super) struct Record {
    pub(super) now: Duration,
    lines: Vec<(Duration, Heard)>,
    pub(super) cues: Vec<Cue>,
    pub(super) paths: Counters,
    pub(super) view_changes: usize,
    /// The node that led each view of each group.
    leaders: BTreeMap<String, BTreeMap<u64, usize>>,
    /// The groups and nodes of the replicas that are asleep.
    sleepers: BTreeSet<(String, usize)>,
    /// Groups with a view that was led twice, and how. Only a quorum that has lost its disks may cause that.
    pub(super) repeated_views: Vec<(String, String)>,
    /// What the nodes reported of each other. No correct node gives cause for it.
    pub(super) violations: Vec<String>,
}

impl Record {
    fn add(&mut self, heard: Heard) {
        if let Some(path) = heard.acknowledged.is_none().then(|| paths::of(&heard.text)).flatten() {
            *self.paths.entry(path.into()).or_default() += 1;
            self.note_sleep(path, &heard);
            self.cues.extend(heard.node().map(|node| Cue { path, node, backup: heard.backup }));
        }
        if let (Some(view), Some(group), Some(node)) = (heard.led_view, &heard.group, heard.node())
        {
            self.view_changes += usize::from(view > 0);
            if let Some(first) = self.leaders.entry(group.clone()).or_default().insert(view, node) {
                self.repeated_views.push((group.clone(), format!(
                    "view {view} of group {group} had a primary on node {first}, and has another on node {node}"
                )));
            }
        }
        self.violations
            .extend(heard.is_violation.then(|| format!("{}: {}", heard.host, heard.text)));
        self.lines.push((self.now, heard));
    }

    fn note_sleep(&mut self, path: &str, heard: &Heard) {
        let Some(node) = heard.node() else { return };
        let replica = (heard.group.clone().unwrap_or_default(), node);
        match path {
            paths::ASLEEP => _ = self.sleepers.insert(replica),
            paths::WOKEN | paths::WOKEN_TO_ELECT => _ = self.sleepers.remove(&replica),
            paths::STARTED => self.sleepers.retain(|(_, other)| *other != node),
            _ => {}
        }
    }

    /// How many replicas of `group` were last known to be asleep.
    pub(super) fn sleepers(&self, group: GroupId) -> usize {
        let group = group.to_string();
        self.sleepers.iter().filter(|(other, _)| *other == group).count()
    }

    /// The latest view of `group` that has had a primary, and its node.
    pub(super) fn leader(&self, group: GroupId) -> Option<(u64, usize)> {
        self.leaders.get(&group.to_string())?.last_key_value().map(|(&view, &node)| (view, node))
    }

    /// How many views of `group` have had a primary.
    pub(super) fn reigns(&self, group: GroupId) -> usize {
        self.leaders.get(&group.to_string()).map_or(0, BTreeMap::len)
    }

    pub(super) fn hash(&self, hash: &mut TraceHash) {
        for (at, heard) in &self.lines {
            hash.add(&at.as_millis().to_le_bytes());
            hash.add(heard.host.as_bytes());
            hash.add(heard.text.as_bytes());
        }
    }

    /// Every event.
    pub(super) fn trace(&self) -> Vec<String> {
        self.lines.iter().map(|(at, heard)| line(*at, heard.host, &heard.text)).collect()
    }

    /// The faults, and what became of `groups`. Acknowledgements are summed up.
    pub(super) fn digest(&self, groups: impl Iterator<Item = GroupId>) -> Vec<String> {
        let shown: Vec<_> = groups.map(|group| group.to_string()).collect();
        let (mut lines, mut acknowledged, mut last) = (Vec::new(), Acknowledged::default(), "");
        for (at, heard) in &self.lines {
            if let Some(place) = heard.acknowledged {
                acknowledged.add(*at, place);
            } else if (heard.is_news || heard.led_view.is_some())
                && heard.group.as_ref().is_none_or(|group| shown.contains(group))
                && !CHATTER.iter().any(|words| heard.text.starts_with(words))
                && heard.text != last
            {
                lines.extend(std::mem::take(&mut acknowledged).line());
                lines.push(line(*at, heard.host, &heard.text));
                last = &heard.text;
            }
        }
        lines.extend(acknowledged.line());
        if let Some(hidden) = lines.len().checked_sub(DIGEST_LINES).filter(|hidden| *hidden > 1) {
            lines.splice(..hidden, [format!("({hidden} earlier lines; --trace shows all)")]);
        }
        lines
    }
}

fn line(at: Duration, host: &str, text: &str) -> String {
    format!("{:7.3} {host:8} {text}", at.as_secs_f64())
}

#[derive(Default)]
struct Acknowledged {
    at: Duration,
    count: usize,
    last_offsets: BTreeMap<u64, u64>,
}

impl Acknowledged {
    fn add(&mut self, at: Duration, (partition, offset): (u64, u64)) {
        (self.at, self.count) = (at, self.count + 1);
        self.last_offsets.insert(partition, offset);
    }

    fn line(self) -> Option<String> {
        let places: Vec<_> =
            self.last_offsets.iter().map(|(p, offset)| format!("{p}@{offset}")).collect();
        let text = format!("{} acknowledged, up to {}", self.count, places.join(", "));
        (self.count > 0).then(|| line(self.at, "clients", &text))
    }
}

#[derive(Clone, Default)]
pub(super) struct Timeline(Arc<Mutex<Record>>);

impl Timeline {
    /// Collects all that this thread logs while `run` runs.
    pub(super) fn listen<T>(&self, run: impl FnOnce() -> T) -> T {
        tracing::subscriber::with_default(Listener::new(self.clone()), run)
    }

    pub(super) fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap()
    }
}
