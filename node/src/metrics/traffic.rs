//! Clients' records and bytes, for the node and for each topic.

use std::collections::BTreeMap;
use std::sync::Mutex;

use stamplog_proto::peer::Traffic;

/// More topics than a cluster can have, so that only deleted ones can fill it.
const MAX_TOPICS: usize = 150_000;

#[derive(Default)]
pub(crate) struct Tally(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    total: Traffic,
    topics: BTreeMap<u64, Traffic>,
}

impl Tally {
    pub(crate) fn on_written(&self, topic: u64, records: u64, bytes: usize) {
        self.count(topic, |it| {
            it.written_records += records;
            it.written_bytes += bytes as u64;
        });
    }

    pub(crate) fn on_read(&self, topic: u64, records: u64, bytes: usize) {
        self.count(topic, |it| {
            it.read_records += records;
            it.read_bytes += bytes as u64;
        });
    }

    fn count(&self, topic: u64, add: impl Fn(&mut Traffic)) {
        let mut counts = self.0.lock().unwrap();
        add(&mut counts.total);
        add(counts.topics.entry(topic).or_default());
        // Nobody has asked for so long. To Prometheus a forgotten topic is a counter's reset.
        if counts.topics.len() > MAX_TOPICS {
            counts.topics.pop_first();
        }
    }

    pub(crate) fn total(&self) -> Traffic {
        self.0.lock().unwrap().total
    }

    /// By the topics' ids. It forgets those that are gone.
    pub(crate) fn topics(&self, is_deleted: impl Fn(u64) -> bool) -> Vec<(u64, Traffic)> {
        let all: Vec<_> = self.0.lock().unwrap().topics.iter().map(|(id, it)| (*id, *it)).collect();
        let (gone, kept): (Vec<_>, Vec<_>) = all.into_iter().partition(|(id, _)| is_deleted(*id));
        for (id, _) in gone {
            self.0.lock().unwrap().topics.remove(&id);
        }
        kept
    }
}
