//! `stamplog-sim`: runs seeds on every core, and says which broke a promise.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::process::{Command, ExitCode};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Parser};
use indicatif::ProgressBar;
use stamplog_client::{Durability, parse_duration};
use stamplog_sim::{LEVELS, Level, Options, Report, run_child};

const SHOWN_VIOLATIONS: usize = 5;

/// Runs real Stamplog nodes and clients under simulated kills, power cuts and partitions.
#[derive(Parser)]
#[command(version, group = ArgGroup::new("which").required(true))]
struct Args {
    /// Run one seed, in this process
    #[arg(long, value_name = "N", group = "which")]
    seed: Option<u64>,
    /// Run the seeds from A up to, but not including, B
    #[arg(long, value_name = "A..B", group = "which", value_parser = parse_seeds)]
    seeds: Option<Range<u64>>,
    /// Run random seeds for this long
    #[arg(long, value_name = "D", group = "which", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// How deep to simulate
    #[arg(long, default_value = LEVELS[0].name, value_parser = parse_level())]
    level: Level,
    /// Use this durability in every seed: replicated or persisted
    #[arg(long, value_name = "D")]
    durability: Option<Durability>,
    /// With --seeds or --duration, fail a seed that takes longer than this
    #[arg(long, value_name = "D", default_value = "5m", value_parser = parse_duration)]
    seed_timeout: Duration,
    /// Print each seed's timeline to standard error
    #[arg(long)]
    trace: bool,
    /// Print a line of JSON for each seed
    #[arg(long)]
    json: bool,
    /// Leave it to the parent process to explain a failure
    #[arg(long, hide = true)]
    child: bool,
}

fn parse_level() -> impl TypedValueParser<Value = Level> {
    PossibleValuesParser::new(LEVELS.iter().map(|level| level.name))
        .map(|name| *LEVELS.iter().find(|level| level.name == name).expect("it is possible"))
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let range = || text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range()
        .filter(|range| !range.is_empty())
        .ok_or("give a range with seeds in it, such as 0..200".into())
}

fn main() -> ExitCode {
    let args = Args::parse();
    if !cfg!(tokio_unstable) {
        eprintln!(
            "error: built without `--cfg tokio_unstable`, so panics would go unnoticed and seeds would not replay; build in the checkout, with RUSTFLAGS unset"
        );
        return ExitCode::FAILURE;
    }
    match run_all(&args) {
        Ok(0) => ExitCode::SUCCESS,
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::FAILURE,
    }
}

/// Gives the number of seeds that failed.
fn run_all(args: &Args) -> io::Result<usize> {
    let began = Instant::now();
    let (seeds, progress): (Box<dyn Iterator<Item = u64> + Send>, _) =
        match (args.seed, &args.seeds) {
            (Some(seed), _) => (Box::new([seed].into_iter()), ProgressBar::hidden()),
            (_, Some(seeds)) => {
                (Box::new(seeds.clone()), ProgressBar::new(seeds.end - seeds.start))
            }
            _ => (Box::new(u64::from(rand::random::<u32>())..), ProgressBar::new_spinner()),
        };
    let seeds = Mutex::new(seeds.take_while(|_| args.duration.is_none_or(|d| began.elapsed() < d)));
    let next_seed = || seeds.lock().unwrap().next();
    let program = env::current_exe()?;
    let run_seed = |seed: u64| {
        let options = Options { durability: args.durability, trace: args.trace };
        if args.seed.is_some() || !args.level.needs_process {
            return Ok((args.level.run)(seed, &options));
        }
        let mut command = Command::new(&program);
        command.args(["--child", "--json", "--level", args.level.name, &format!("--seed={seed}")]);
        command.args(args.durability.map(|durability| format!("--durability={durability}")));
        command.args(args.trace.then_some("--trace"));
        run_child(seed, command, args.seed_timeout)
            .map_err(|error| io::Error::other(format!("cannot run {}: {error}", program.display())))
    };

    let mut totals = Totals::default();
    thread::scope(|scope| {
        let (done, reports) = mpsc::sync_channel(0);
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            let done = done.clone();
            scope.spawn(move || {
                while let Some(seed) = next_seed()
                    && done.send(run_seed(seed)).is_ok()
                {}
            });
        }
        drop(done);
        reports.into_iter().try_for_each(|report| {
            let report = report?;
            totals.add(&report);
            progress.inc(1);
            progress.set_message(format!("{} seeds", totals.seeds));
            progress.suspend(|| show(args, &report))
        })
    })?;
    progress.finish_and_clear();
    if !args.json {
        totals.show(began.elapsed())?;
    }
    Ok(totals.failed)
}

fn show(args: &Args, report: &Report) -> io::Result<()> {
    let (mut out, mut err) = (io::stdout(), io::stderr());
    if args.trace || !report.ok {
        report.timeline.iter().try_for_each(|line| writeln!(err, "{line}"))?;
    }
    if args.json {
        writeln!(out, "{}", serde_json::to_string(report)?)?;
    }
    if !report.ok && !args.child {
        writeln!(err, "seed {} failed ({}):", report.seed, report.setup)?;
        for violation in report.violations.iter().take(SHOWN_VIOLATIONS) {
            writeln!(err, "  {violation}")?;
        }
        let durability = args.durability.map(|d| format!(" --durability {d}")).unwrap_or_default();
        let (level, seed) = (args.level.name, report.seed);
        writeln!(err, "  replay: stamplog-sim --level {level} --seed {seed}{durability} --trace")?;
    }
    Ok(())
}

#[derive(Default)]
struct Totals {
    seeds: usize,
    failed: usize,
    acked: usize,
    lost: usize,
    view_changes: usize,
    faults: BTreeMap<String, usize>,
}

impl Totals {
    fn add(&mut self, report: &Report) {
        self.seeds += 1;
        self.failed += usize::from(!report.ok);
        self.acked += report.acked;
        self.lost += if report.ok { report.lost } else { 0 };
        self.view_changes += report.view_changes;
        for (fault, count) in &report.faults {
            *self.faults.entry(fault.clone()).or_default() += count;
        }
    }

    fn show(&self, took: Duration) -> io::Result<()> {
        let Self { seeds, failed, acked, lost, view_changes, faults } = self;
        let faults: Vec<_> =
            faults.iter().map(|(fault, count)| format!("{fault} {count}")).collect();
        let mut out = io::stdout();
        writeln!(out, "faults: {}", faults.join(", "))?;
        writeln!(out, "view changes: {view_changes}")?;
        writeln!(out, "records acknowledged: {acked}")?;
        writeln!(
            out,
            "of those, replicated ones lost to a quorum's power cut, and reported: {lost}"
        )?;
        writeln!(out, "time: {:.1} s", took.as_secs_f64())?;
        writeln!(out, "seeds: {} passed, {failed} failed", seeds - failed)
    }
}
