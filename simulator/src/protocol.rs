//! The protocol level: one group's real replicas, logs and journals, with no runtime and no sockets.
//!
//! One agenda of timed events moves everything. `node` drives each replica as a shard does,
//! `nemesis` injects faults, `clients` write and read, `check` judges, and `ending` heals.

mod agenda;
mod check;
mod clients;
mod ending;
mod nemesis;
mod network;
mod node;
mod operator;
mod paths;
mod plan;
mod trace;
mod world;

use std::panic::{self, AssertUnwindSafe};

use self::trace::Detail;
use self::world::World;
use crate::{Level, Options, Report};

pub(crate) const LEVEL: Level =
    Level { name: "protocol", run, paths: || paths::ALL.to_vec(), needs_process: false };

fn run(seed: u64, options: &Options) -> Report {
    if options.trace {
        return run_with(seed, options, Detail::Everything);
    }
    // Most seeds pass, and a timeline would cost them more than the run itself.
    let report = run_with(seed, options, Detail::Nothing);
    if report.ok {
        return report;
    }
    Report { timeline: run_with(seed, options, Detail::Story).timeline, ..report }
}

fn run_with(seed: u64, options: &Options, detail: Detail) -> Report {
    let mut world = World::new(seed, options, detail);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| world.live()));
    let mut report = world.into_report(seed);
    if let Err(panic) = outcome {
        report.on_panic(&*panic);
    }
    report.ok = report.violations.is_empty();
    report
}
