//! The raw figures, as they are kept in `results.json`.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::system::System;

const FILE: &str = "results.json";

/// By name, which ends in the unit.
pub(crate) type Figures = BTreeMap<String, f64>;

pub(crate) fn figures<const N: usize>(pairs: [(&str, f64); N]) -> Figures {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Results {
    /// How often the benchmark has been started on these results.
    pub(crate) calls: u32,
    pub(crate) machine: String,
    pub(crate) versions: BTreeMap<String, String>,
    /// Kafka's figures in each cycle of its last warm-up.
    pub(crate) warm_up: Vec<Figures>,
    pub(crate) runs: Vec<Run>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) workload: String,
    pub(crate) system: System,
    /// For the relay: whether all producers wrote to one file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) shared_file: bool,
    pub(crate) call: u32,
    pub(crate) round: u32,
    /// What set it apart from a run with the default flags.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) remarks: Vec<String>,
    pub(crate) figures: Figures,
    /// A run that failed has no figures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
}

/// One figure over all rounds.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) lowest: f64,
    pub(crate) highest: f64,
}

impl Results {
    /// Those in `folder`, if any.
    pub(crate) fn load(folder: &Path) -> anyhow::Result<Results> {
        let path = folder.join(FILE);
        let results = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Results::default()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        results.with_context(|| format!("cannot read {}", path.display()))
    }

    /// An interruption leaves the old file or the new one.
    pub(crate) fn save(&self, folder: &Path) -> anyhow::Result<()> {
        let draft = folder.join(FILE).with_extension("new");
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(&draft, serde_json::to_string_pretty(self)? + "\n"))
            .and_then(|()| fs::rename(&draft, folder.join(FILE)))
            .with_context(|| format!("cannot write the results to {}", folder.display()))
    }

    /// Which of the relay's layouts is faster depends on the file system, so the better counts.
    pub(crate) fn spread(&self, workload: &str, system: System, figure: &str) -> Option<Spread> {
        let of = |shared_file: bool, figure: &str| {
            let runs = self.runs.iter().filter(|run| {
                (run.workload.as_str(), run.system, run.shared_file)
                    == (workload, system, shared_file)
            });
            Spread::of(runs.filter_map(|run| run.figures.get(figure).copied()).collect())
        };
        let speed = |shared_file| of(shared_file, "mb_per_s").map(|spread| spread.median);
        of(speed(true) > speed(false), figure)
    }

    /// Which start of the benchmark made these runs.
    pub(crate) fn call(&self, workload: &str, system: System) -> Option<u32> {
        let run = self.runs.iter().find(|run| run.workload == workload && run.system == system);
        run.map(|run| run.call)
    }

    pub(crate) fn median(&self, workload: &str, system: System, figure: &str) -> Option<f64> {
        self.spread(workload, system, figure).map(|spread| spread.median)
    }
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Option<Spread> {
        values.sort_by(f64::total_cmp);
        let (&lowest, &highest) = (values.first()?, values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Spread { median, lowest, highest })
    }
}
