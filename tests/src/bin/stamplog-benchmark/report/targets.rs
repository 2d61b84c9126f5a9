//! What Stamplog aims for. Most targets are ratios, so that they hold on any machine.

use std::fmt;

use crate::system::System::{self, Iggy, Kafka, Relay, Stamplog, StamplogKafka};
use crate::workload::{Kind, WORKLOADS};
use Bound::{Above, AtLeast, AtMost, Below};

pub(super) struct Target {
    pub(super) workload: &'static str,
    pub(super) system: System,
    pub(super) figure: &'static str,
    pub(super) against: Against,
    pub(super) bound: Bound,
}

/// What the figure is divided by.
#[derive(Clone, Copy)]
pub(super) enum Against {
    Nothing,
    System(System),
    Workload(&'static str),
}

#[derive(Clone, Copy)]
pub(super) enum Bound {
    AtLeast(f64),
    Above(f64),
    AtMost(f64),
    Below(f64),
}

impl Bound {
    pub(super) fn admits(self, value: f64) -> bool {
        match self {
            AtLeast(bound) => value >= bound,
            Above(bound) => value > bound,
            AtMost(bound) => value <= bound,
            Below(bound) => value < bound,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AtLeast(bound) => write!(f, "≥ {bound}"),
            Above(bound) => write!(f, "> {bound}"),
            AtMost(bound) => write!(f, "≤ {bound}"),
            Below(bound) => write!(f, "< {bound}"),
        }
    }
}

pub(super) fn all() -> Vec<Target> {
    let mut all = Vec::new();
    let mut add = |workload, system, figure, against, bound| {
        all.push(Target { workload, system, figure, against, bound });
    };
    let (relay, peers) = (Against::System(Relay), [Kafka, Iggy].map(Against::System));

    for (workload, of_relay, of_peers) in [
        ("bulk", 0.7, 2.0),
        ("bulk-persisted", 0.9, 2.0),
        ("small", 0.6, 2.5),
        ("many", 0.5, 3.0),
        ("many-persisted", 0.5, 4.0),
    ] {
        add(workload, Stamplog, "mb_per_s", relay, AtLeast(of_relay));
        peers.iter().for_each(|&peer| add(workload, Stamplog, "mb_per_s", peer, AtLeast(of_peers)));
    }
    add("single", Stamplog, "p50_ms", relay, AtMost(2.5));
    peers.iter().for_each(|&peer| add("single", Stamplog, "p99_ms", peer, AtMost(0.5)));
    add("single-persisted", Stamplog, "p50_ms", relay, AtMost(1.5));
    peers.iter().for_each(|&peer| add("replay", Stamplog, "mb_per_s", peer, Above(1.0)));

    for workload in WORKLOADS.iter().filter(|it| matches!(it.kind, Kind::Write { .. })) {
        add(workload.name, StamplogKafka, "mb_per_s", Against::System(Kafka), AtLeast(2.0));
    }
    for system in [Stamplog, StamplogKafka] {
        add("follow", system, "p99_ms", Against::System(Kafka), Below(0.5));
        add("follow-replay", system, "p99_ms", Against::Workload("follow"), Below(2.0));
    }

    for (workload, figure, most) in [
        ("kill", "pause_s", 0.25),
        ("kill-1000", "pause_s", 1.0),
        ("kill-asleep", "pause_s", 1.0),
        ("stop", "pause_s", 1.5),
        ("idle", "cpu_percent", 2.0),
        ("idle", "memory_mib", 150.0),
        ("idle-10x", "cpu_percent", 3.0),
        ("idle-10x", "memory_mib", 400.0),
    ] {
        add(workload, Stamplog, figure, Against::Nothing, AtMost(most));
    }
    for (large, small, own) in [("idle-10x", "idle", "create_s"), ("data-10x", "data", "replay_s")]
    {
        for figure in [own, "write_s", "restart_s", "memory_mib"] {
            add(large, Stamplog, figure, Against::Workload(small), AtMost(10.0));
        }
    }
    all
}
