//! Turns the results into tables and a chart.

mod chart;
mod table;
mod targets;

use std::fs;
use std::io::Write;
use std::path::Path;

use crate::results::{Figures, Results};
use crate::system::System;
use crate::workload::{Kind, Workload};

/// A figure's name in the results, and its heading.
type Column = (&'static str, &'static str);

const SPEED: Column = ("mb_per_s", "MB/s");
const P50: Column = ("p50_ms", "p50 ms");
const P99: Column = ("p99_ms", "p99 ms");
const SERVERS: Column = ("server_cpu_s_per_gb", "Servers' CPU s/GB");
const GENERATOR: Column = ("generator_cpu_s_per_gb", "Generator's CPU s/GB");
const MEMORY: Column = ("memory_mib", "Memory MiB");
const WRITE: Column = ("write_s", "Write s");
const RESTART: Column = ("restart_s", "Restart s");

/// Workloads that have the same figures. The first column is the one that systems are compared by.
struct Section {
    title: &'static str,
    columns: &'static [Column],
    has: fn(Kind) -> bool,
}

const SECTIONS: [Section; 6] = [
    Section {
        title: "Writes",
        columns: &[
            SPEED,
            P50,
            P99,
            SERVERS,
            MEMORY,
            GENERATOR,
            ("records_per_s", "Records/s"),
            ("compiler_percent", "Compiling %"),
        ],
        has: |kind| matches!(kind, Kind::Write { .. }),
    },
    Section {
        title: "Replay",
        columns: &[SPEED, SERVERS, MEMORY, GENERATOR],
        has: |kind| matches!(kind, Kind::Replay),
    },
    Section {
        title: "From producer to reader",
        columns: &[
            P99,
            P50,
            ("mb_per_s", "Written MB/s"),
            MEMORY,
            ("replay_mb_per_s", "Replayed MB/s"),
            ("disk_mb_per_s", "From disk MB/s"),
        ],
        has: |kind| matches!(kind, Kind::Follow { .. }),
    },
    Section {
        title: "Failover",
        columns: &[("pause_s", "Pause s"), ("sweep_ms", "Usual sweep ms")],
        has: |kind| matches!(kind, Kind::Failover { .. }),
    },
    Section {
        title: "Many partitions at rest",
        columns: &[
            ("cpu_percent", "% of a core"),
            MEMORY,
            ("create_s", "Create s"),
            WRITE,
            RESTART,
        ],
        has: |kind| matches!(kind, Kind::Idle { .. }),
    },
    Section {
        title: "Ten times the data",
        columns: &[WRITE, ("replay_s", "Replay s"), RESTART, MEMORY],
        has: |kind| matches!(kind, Kind::Data { .. }),
    },
];

impl Section {
    /// Its workloads that have results, each with the systems that have them.
    fn rows(&self, results: &Results) -> Vec<(&'static Workload, Vec<System>)> {
        let row = |workload: &'static Workload| {
            let ran = |&it: &System| results.spread(workload.name, it, self.columns[0].0).is_some();
            (workload, System::ALL.into_iter().filter(ran).collect::<Vec<_>>())
        };
        let workloads = crate::workload::WORKLOADS.iter().filter(|it| (self.has)(it.kind));
        workloads.map(row).filter(|(_, systems)| !systems.is_empty()).collect()
    }
}

/// Writes the files into `folder`, and prints the tables.
pub(crate) fn publish(results: &Results, folder: &Path) -> anyhow::Result<()> {
    let tables = table::all(results);
    fs::write(folder.join("table.md"), &tables)?;
    fs::write(folder.join("chart.svg"), chart::draw(results))?;
    // Whoever closed the pipe has the files.
    let _ = std::io::stdout().write_all(tables.as_bytes());
    Ok(())
}

/// The figures of one run.
pub(crate) fn line(workload: &Workload, figures: &Figures) -> String {
    let columns = SECTIONS.iter().filter(|it| (it.has)(workload.kind)).flat_map(|it| it.columns);
    let show = |(name, title): &Column| Some(format!("{title} {}", number(*figures.get(*name)?)));
    columns.filter_map(show).collect::<Vec<_>>().join(", ")
}

/// With three significant digits or all whole ones, and commas between thousands.
fn number(value: f64) -> String {
    if value < 999.5 {
        let decimals = [99.95, 9.995, 0.9995].iter().filter(|&&bound| value < bound).count();
        return format!("{value:.decimals$}");
    }
    let digits = format!("{value:.0}");
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}
