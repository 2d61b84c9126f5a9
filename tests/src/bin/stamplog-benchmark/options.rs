//! What to measure, and how.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::builder::PossibleValuesParser;
use clap::value_parser;
use stamplog_client::parse_duration;

use crate::system::System;
use crate::system::kafka::JAVA_FLAGS;
use crate::workload::{WORKLOADS, Workload};

pub(crate) const DEFAULT_OUT: &str = "target/benchmark";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A release build of `stamplog`
    #[arg(long, value_name = "FILE")]
    pub(crate) stamplog: PathBuf,
    /// A folder with the jars of Kafka's server
    #[arg(long, value_name = "DIR")]
    pub(crate) kafka: Option<PathBuf>,
    /// A folder with a release build of `iggy-server`
    #[arg(long, value_name = "DIR")]
    pub(crate) iggy: Option<PathBuf>,
    /// Only these workloads
    #[arg(short, long, value_name = "NAME,…", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|it| it.name)))]
    workloads: Vec<String>,
    /// Only these systems
    #[arg(short, long, value_name = "NAME,…", value_delimiter = ',')]
    systems: Vec<System>,
    /// How many times each system runs each workload
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub(crate) rounds: u32,
    /// How long a run is measured
    #[arg(long, default_value = "3s", value_parser = parse_duration)]
    pub(crate) duration: Duration,
    /// How long a cluster is left alone before it counts as idle
    #[arg(long, value_name = "DURATION", default_value = "12s", value_parser = parse_duration)]
    pub(crate) rest: Duration,
    /// The longest that Kafka is warmed up, if its speed keeps rising
    #[arg(long, value_name = "DURATION", default_value = "6m", value_parser = parse_duration)]
    pub(crate) warm_up: Duration,
    /// The MB/s that readers follow [default: half of Kafka's bulk rate in the results, or 100]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(crate) follow_rate: Option<u32>,
    /// The folder of the results. Those that it has of other workloads and systems are kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    pub(crate) out: PathBuf,
    /// A folder on the disk to measure
    #[arg(long, default_value = ".")]
    pub(crate) dir: PathBuf,
    /// How many GiB of memory to touch and free before a run that writes much
    #[arg(long, value_name = "N", default_value_t = 6)]
    pub(crate) touch_gib: u16,
    /// Further flags for Stamplog's nodes
    #[arg(long, value_name = "FLAGS", default_value = "", allow_hyphen_values = true)]
    pub(crate) node_flags: String,
    /// A further setting for Kafka's brokers
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) kafka_setting: Vec<String>,
    /// The flags of Kafka's JVMs
    #[arg(long, value_name = "FLAGS", default_value = JAVA_FLAGS)]
    #[arg(allow_hyphen_values = true)]
    pub(crate) java_flags: String,
    /// Divide stored data and large numbers of partitions by this, to try the benchmark itself
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    pub(crate) shrink: u32,
}

impl Options {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let iggy = self.iggy.iter().map(|folder| folder.join("iggy-server"));
        for file in iggy.chain([self.stamplog.clone()]) {
            ensure!(file.is_file(), "{} is not a file; build it first", file.display());
        }
        for folder in self.kafka.iter().chain([&self.dir]) {
            ensure!(folder.is_dir(), "{} is not a folder", folder.display());
        }
        for system in &self.systems {
            ensure!(self.has(*system), "--systems names {system}; give --{system} DIR too");
        }
        ensure!(!self.duration.is_zero(), "--duration must be above zero");
        ensure!(
            self.workloads().any(|workload| !self.systems(workload).is_empty()),
            "none of these systems runs any of these workloads"
        );
        Ok(())
    }

    pub(crate) fn workloads(&self) -> impl Iterator<Item = &'static Workload> {
        let names = &self.workloads;
        WORKLOADS.iter().filter(move |it| names.is_empty() || names.iter().any(|n| n == it.name))
    }

    /// Those that take turns at `workload`.
    pub(crate) fn systems(&self, workload: &Workload) -> Vec<System> {
        let is_chosen = |system| self.systems.is_empty() || self.systems.contains(&system);
        let runs = |&system: &System| is_chosen(system) && workload.suits(system);
        System::ALL.into_iter().filter(runs).filter(|&system| self.has(system)).collect()
    }

    /// How long a run goes on before it is measured.
    pub(crate) fn lead_in(&self) -> Duration {
        self.duration / 6
    }

    /// `count` partitions, or fewer with `--shrink`.
    pub(crate) fn partitions(&self, count: u32) -> u32 {
        (count / self.shrink).max(count.min(4))
    }

    /// The flags that change what a figure of `system` means. Results of several calls share a
    /// table, which has to say so.
    pub(crate) fn remarks(&self, system: System) -> Vec<String> {
        let (is_ours, is_kafka) = (system.title().starts_with("Stamplog"), system == System::Kafka);
        let remarks = [
            (self.shrink > 1, format!("--shrink {}", self.shrink)),
            (is_ours && !self.node_flags.is_empty(), self.node_flags.clone()),
            (is_kafka && self.java_flags != JAVA_FLAGS, self.java_flags.clone()),
            (is_kafka && !self.kafka_setting.is_empty(), self.kafka_setting.join(" ")),
        ];
        remarks.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
    }

    fn has(&self, system: System) -> bool {
        match system {
            System::Kafka => self.kafka.is_some(),
            System::Iggy => self.iggy.is_some(),
            _ => true,
        }
    }
}
