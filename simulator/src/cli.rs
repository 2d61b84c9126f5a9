//! The command line.

mod summary;
mod sweep;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Parser};
use stamplog_client::{Durability, parse_duration};
use stamplog_sim::{LEVELS, Level, SCENARIOS, Scenario};

pub(crate) use self::sweep::sweep;

/// Runs Stamplog under simulated faults of the network, the processes and the disks, and checks its
/// promises.
#[derive(Parser)]
#[command(
    version,
    after_help = scenario_list(),
    group = ArgGroup::new("which"),
    group = ArgGroup::new("what").args(["seed", "seeds", "duration", "scenario"]).multiple(true).required(true),
)]
pub(crate) struct Args {
    /// Run one seed, in this process
    #[arg(long, value_name = "N", group = "which")]
    seed: Option<u64>,
    /// Run the seeds from A up to, but not including, B
    #[arg(long, value_name = "A..B", group = "which", value_parser = parse_seeds)]
    seeds: Option<Range<u64>>,
    /// Run random seeds for this long
    #[arg(long, value_name = "D", group = "which", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Run one of the scripts below instead of random faults, by default with seed 0
    #[arg(long, value_name = "NAME", value_parser = parse_scenario(), hide_possible_values = true, ignore_case = true)]
    scenario: Option<Scenario>,
    /// Run real nodes and clients over gRPC, or only the protocol and its storage, far faster
    #[arg(long, default_value = LEVELS[0].name, value_parser = parse_level(), ignore_case = true)]
    level: Level,
    /// Use this durability in every seed: replicated or persisted
    #[arg(long, value_name = "D")]
    durability: Option<Durability>,
    /// Run this many seeds at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Stop after the first seed that fails
    #[arg(long)]
    fail_fast: bool,
    /// With --seeds or --duration, fail a seed of the cluster level that takes longer than this
    #[arg(long, value_name = "D", default_value = "5m", value_parser = parse_duration)]
    seed_timeout: Duration,
    /// Print every event of each seed to standard error
    #[arg(long)]
    trace: bool,
    /// Print a line of JSON for each seed
    #[arg(long)]
    json: bool,
    /// Give Stamplog this bug, for the checkers to catch
    #[cfg(feature = "planted")]
    #[arg(long, value_name = "BUG", value_parser = stamplog_sim::planted::parse_bug())]
    pub(crate) plant: Option<stamplog_sim::planted::Bug>,
    /// Leave it to the parent process to explain a failure
    #[arg(long, hide = true)]
    child: bool,
}

impl Args {
    /// What is wrong with flags that are each well formed.
    pub(crate) fn mistake(&self) -> Option<&'static str> {
        if self.scenario.is_some() && self.level.name != LEVELS[0].name {
            return Some("scenarios run at the cluster level; leave out `--level`");
        }
        let is_zero = self.duration.is_some_and(|duration| duration.is_zero());
        is_zero.then_some("`--duration 0s` would run no seed; give a longer one")
    }

    /// The seed, if just one is to run.
    fn only_seed(&self) -> Option<u64> {
        (self.seeds.is_none() && self.duration.is_none()).then(|| self.seed.unwrap_or(0))
    }

    /// The arguments that run `seed` in the same way.
    fn replay(&self, seed: u64) -> String {
        let what = match &self.scenario {
            Some(scenario) => format!("--scenario {}", scenario.name),
            None => format!("--level {}", self.level.name),
        };
        let durability = self.durability.map(|d| format!(" --durability {d}")).unwrap_or_default();
        #[cfg(feature = "planted")]
        let what =
            what + &self.plant.map(|bug| format!(" --plant {}", bug.name())).unwrap_or_default();
        format!("{what} --seed {seed}{durability}")
    }
}

fn scenario_list() -> String {
    let line = |scenario: &Scenario| format!("\n  {:21} {}", scenario.name, scenario.about);
    format!("Scenarios:{}", SCENARIOS.iter().map(line).collect::<String>())
}

fn parse_scenario() -> impl TypedValueParser<Value = Scenario> {
    PossibleValuesParser::new(SCENARIOS.iter().map(|scenario| scenario.name)).map(|name| {
        *SCENARIOS.iter().find(|s| s.name.eq_ignore_ascii_case(&name)).expect("it is possible")
    })
}

fn parse_level() -> impl TypedValueParser<Value = Level> {
    PossibleValuesParser::new(LEVELS.iter().map(|level| level.name)).map(|name| {
        *LEVELS.iter().find(|level| level.name.eq_ignore_ascii_case(&name)).expect("it is possible")
    })
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let range = || text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range()
        .filter(|range| !range.is_empty())
        .ok_or("give a range with seeds in it, such as 0..200".into())
}
