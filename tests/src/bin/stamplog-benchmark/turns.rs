//! Runs the systems in turn, so that all meet the same moods of the machine.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use anyhow::{anyhow, ensure};

use crate::options::Options;
use crate::results::{Figures, Results, Run};
use crate::system::iggy::Iggy;
use crate::system::kafka::Kafka;
use crate::system::stamplog::Stamplog;
use crate::system::{self, System};
use crate::trial::{self, Trial};
use crate::workload::{Kind, Workload};
use crate::{machine, report};

/// In MB/s, where there is no figure of Kafka's to halve.
const FALLBACK_FOLLOW_RATE: f64 = 100.0;

struct Turns<'a> {
    options: &'a Options,
    results: Results,
    /// Every other system gets a new cluster for each run. This one is frozen between its turns.
    kafka: Option<Kafka>,
    is_kafka_flat: bool,
    failures: usize,
}

/// Saves the results after each run. A run that fails is recorded, and the others go on.
pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    options.check()?;
    system::allow_many_files()?;
    let began = Instant::now();
    let mut results = Results::load(&options.out)?;
    results.calls += 1;
    results.machine = machine::describe();
    results.save(&options.out)?;
    let mut turns = Turns { options, results, kafka: None, is_kafka_flat: false, failures: 0 };
    for workload in options.workloads() {
        for round in 1..=options.rounds {
            for system in options.systems(workload) {
                turns.take(workload, system, round)?;
            }
        }
    }
    drop(turns.kafka);
    eprintln!("done in {:.1} minutes", began.elapsed().as_secs_f64() / 60.0);
    report::publish(&turns.results, &options.out)?;
    ensure!(turns.failures == 0, "{} of the runs failed; the table lists them", turns.failures);
    Ok(())
}

impl Turns<'_> {
    fn take(&mut self, workload: &Workload, system: System, round: u32) -> anyhow::Result<()> {
        if round == 1 {
            self.results.runs.retain(|run| run.workload != workload.name || run.system != system);
        }
        let layouts: &[bool] = match (system, workload.kind) {
            (System::Relay, Kind::Write { shape, .. }) if shape.producers > 1 => &[false, true],
            _ => &[false],
        };
        for &shared_file in layouts {
            let began = Instant::now();
            // The test harness reports by panicking.
            let outcome =
                catch_unwind(AssertUnwindSafe(|| self.measure(workload, system, shared_file)))
                    .unwrap_or_else(|panic| {
                        Err(anyhow!(
                            panic.downcast_ref::<String>().cloned().unwrap_or("a panic".into())
                        ))
                    });
            let (figures, error) = match outcome {
                Ok(figures) => (figures, None),
                Err(error) => (Figures::new(), Some(format!("{error:#}"))),
            };
            self.failures += usize::from(error.is_some());
            eprintln!(
                "{}, round {round}, {system}{} ({:.0} s): {}",
                workload.name,
                if shared_file { " with one file" } else { "" },
                began.elapsed().as_secs_f64(),
                error.clone().unwrap_or_else(|| report::line(workload, &figures)),
            );
            let mut remarks = self.options.remarks(system);
            if system == System::Kafka && workload.needs_warmth() && !self.is_kafka_flat {
                remarks.push("its warm-up ended before it was flat".into());
            }
            let workload = workload.name.to_owned();
            self.results.runs.push(Run {
                workload,
                system,
                shared_file,
                call: self.results.calls,
                round,
                remarks,
                figures,
                error,
            });
            self.results.save(&self.options.out)?;
        }
        Ok(())
    }

    fn measure(
        &mut self,
        workload: &Workload,
        system: System,
        shared_file: bool,
    ) -> anyhow::Result<Figures> {
        let options = self.options;
        let kafkas_half = || Some(self.results.median("bulk", System::Kafka, "mb_per_s")? / 2.0);
        let rate = options.follow_rate.map(f64::from).or_else(kafkas_half);
        let trial = Trial { options, follow_mb_per_s: rate.unwrap_or(FALLBACK_FOLLOW_RATE) };
        let versions = &mut self.results.versions;
        match (system, workload.kind) {
            (System::Relay, Kind::Write { shape, persisted }) => {
                trial.relay(shape, persisted, shared_file)
            }
            (System::Relay, _) => unreachable!("the relay only writes"),
            (System::Iggy, kind) => {
                let mut iggy = Iggy::start(options)?;
                versions.insert("Iggy".into(), iggy.version());
                trial.run(&mut iggy, kind)
            }
            (System::Kafka, kind) => {
                // After a failure the cluster is not put back, so the next turn starts a new one.
                let mut kafka = match self.kafka.take() {
                    Some(mut kafka) => kafka.thaw().map(|()| kafka)?,
                    None => Kafka::start(options)?,
                };
                versions.insert("Kafka".into(), kafka.version());
                if workload.needs_warmth() && !kafka.is_warm {
                    (self.results.warm_up, self.is_kafka_flat) =
                        trial::warm_up(&mut kafka, options)?;
                    kafka.is_warm = true;
                }
                let figures = trial.run(&mut kafka, kind)?;
                kafka.freeze()?;
                self.kafka = Some(kafka);
                Ok(figures)
            }
            (_, kind) => {
                let mut stamplog = Stamplog::start(options, system, kind);
                versions.insert("Stamplog".into(), stamplog.version());
                let mut figures = trial.run(&mut stamplog, kind)?;
                if matches!(kind, Kind::Idle { .. } | Kind::Data { .. }) {
                    figures.insert("restart_s".into(), stamplog.time_restart());
                }
                Ok(figures)
            }
        }
    }
}
