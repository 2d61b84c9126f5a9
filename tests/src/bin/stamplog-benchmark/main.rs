//! Measures three-node clusters of Stamplog, Kafka and Iggy in turn, beside a bare relay.
//! `tests/benchmark.sh` builds and runs it, and `docs/benchmark.md` describes the method.

mod load;
mod machine;
mod options;
mod report;
mod results;
mod system;
mod trial;
mod turns;
mod workload;

use std::path::PathBuf;

use clap::Parser;

use options::Options;
use results::Results;
use system::relay;

/// Stamplog's speed beside that of its peers
#[derive(Parser)]
#[command(name = "stamplog-benchmark")]
enum Command {
    /// Measure, and write results.json, table.md and chart.svg
    Run(Box<Options>),
    /// Write table.md and chart.svg again from results.json
    Report {
        /// The folder of the results
        #[arg(long, value_name = "DIR", default_value = options::DEFAULT_OUT)]
        out: PathBuf,
    },
    /// Be one of the relay's three processes
    #[command(hide = true)]
    Relay(relay::Args),
    /// Touch memory, and free it
    #[command(hide = true)]
    Touch { gib: u16 },
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Run(options) => turns::run(&options),
        Command::Report { out } => {
            let results = Results::load(&out)?;
            anyhow::ensure!(!results.runs.is_empty(), "{} has no results", out.display());
            report::publish(&results, &out)
        }
        Command::Relay(args) => relay::serve(&args),
        Command::Touch { gib } => {
            machine::touch(gib);
            Ok(())
        }
    }
}
