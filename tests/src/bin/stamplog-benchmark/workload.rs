//! The workloads, in the order in which they run.

use crate::system::System;

pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Idle { partitions: u32 },
    Write { shape: Shape, persisted: bool },
    Replay,
    Follow { beside_replay: bool },
    Data { megabytes: u64 },
    Failover { partitions: u32, fault: Fault },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    Kill,
    /// After the topic has been left to rest.
    KillAsleep,
    Stop,
}

/// Each producer has one batch in flight.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) batch: Batch,
    pub(crate) producers: u32,
    pub(crate) partitions: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Batch {
    pub(crate) records: u64,
    pub(crate) record_bytes: usize,
}

impl Batch {
    /// Of the values alone, which is all that any figure counts.
    pub(crate) fn bytes(self) -> usize {
        self.records as usize * self.record_bytes
    }

    /// A value that does not compress.
    pub(crate) fn value(self) -> Vec<u8> {
        rand::random_iter().take(self.record_bytes).collect()
    }

    pub(crate) fn megabytes(self, records: u64) -> f64 {
        records as f64 * self.record_bytes as f64 / 1e6
    }
}

const fn shape(record_bytes: usize, records: u64, producers: u32, partitions: u32) -> Shape {
    Shape { batch: Batch { records, record_bytes }, producers, partitions }
}

pub(crate) const BULK: Shape = shape(1024, 256, 4, 4);
pub(crate) const SMALL: Shape = shape(100, 1000, 4, 4);
pub(crate) const SINGLE: Shape = shape(1024, 1, 1, 1);
pub(crate) const MANY: Shape = shape(1024, 16, 16, 256);

/// Kafka's one cluster sets the order: it idles before any load has grown its heaps, and loses its
/// warm processes last.
#[rustfmt::skip]
pub(crate) const WORKLOADS: &[Workload] = &{
    use Kind::*;
    const fn row(name: &'static str, title: &'static str, kind: Kind) -> Workload {
        Workload { name, title, kind }
    }
    [
        row("idle", "Idle, 1,000 partitions", Idle { partitions: 1000 }),
        row("idle-10x", "Idle, 10,000 partitions", Idle { partitions: 10_000 }),
        row("bulk", "Bulk, replicated", Write { shape: BULK, persisted: false }),
        row("bulk-persisted", "Bulk, persisted", Write { shape: BULK, persisted: true }),
        row("small", "Small records, replicated", Write { shape: SMALL, persisted: false }),
        row("single", "One at a time, replicated", Write { shape: SINGLE, persisted: false }),
        row("single-persisted", "One at a time, persisted", Write { shape: SINGLE, persisted: true }),
        row("many", "256 partitions, replicated", Write { shape: MANY, persisted: false }),
        row("many-persisted", "256 partitions, persisted", Write { shape: MANY, persisted: true }),
        row("replay", "Replay from the page cache", Replay),
        row("follow", "Readers following", Follow { beside_replay: false }),
        row("follow-replay", "Following, beside a replay from disk", Follow { beside_replay: true }),
        row("data", "200 MB of data", Data { megabytes: 200 }),
        row("data-10x", "2 GB of data", Data { megabytes: 2000 }),
        row("kill", "kill -9, 1 partition", Failover { partitions: 1, fault: Fault::Kill }),
        row("kill-1000", "kill -9, 1,000 partitions", Failover { partitions: 1000, fault: Fault::Kill }),
        row("kill-asleep", "kill -9, 1,000 sleeping partitions", Failover { partitions: 1000, fault: Fault::KillAsleep }),
        row("stop", "SIGSTOP, 1 partition", Failover { partitions: 1, fault: Fault::Stop }),
    ]
};

impl Workload {
    pub(crate) fn suits(&self, system: System) -> bool {
        match (system, self.kind) {
            (System::Stamplog, _) => true,
            (System::Relay, kind) => matches!(kind, Kind::Write { .. }),
            (System::StamplogNosync, kind) => matches!(kind, Kind::Write { persisted: false, .. }),
            (_, Kind::Data { .. }) | (System::StamplogKafka, Kind::Idle { .. }) => false,
            (_, Kind::Failover { fault: Fault::KillAsleep, .. }) => false,
            (_, Kind::Idle { partitions }) => partitions <= 1000,
            _ => true,
        }
    }

    /// Whether a JVM must have compiled its hot paths for the figure to be fair.
    pub(crate) fn needs_warmth(&self) -> bool {
        matches!(self.kind, Kind::Write { .. } | Kind::Replay | Kind::Follow { .. })
    }
}
