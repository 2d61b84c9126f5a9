//! `stamplog-planted`: plants each bug in turn, and runs `stamplog-sim` until a seed catches it.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt};

use clap::Parser;
use stamplog_client::parse_duration;
use stamplog_sim::Report;
use stamplog_sim::planted::{Bug, parse_bug};

/// How long the search for a broken promise of safety goes on, once something else has caught the bug.
const GRACE: Duration = Duration::from_secs(10);

/// These show that something is wrong, but not that the checks of the records bite.
const LESSER: [&str; 4] = [
    "writes commit again",
    "all replicas become whole again",
    "no replica gets a message that is impossible",
    "a correct request was refused",
];

/// Shows that the simulator catches each planted bug, and fails if it misses one.
#[derive(Parser)]
struct Args {
    /// The bugs to try [default: all]
    #[arg(value_name = "BUG", value_parser = parse_bug())]
    bugs: Vec<Bug>,
    /// Give up on a bug after this long
    #[arg(long, value_name = "D", default_value = "2m", value_parser = parse_duration)]
    limit: Duration,
    /// Begin with this seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    first_seed: u32,
}

struct Catch {
    seed: u64,
    /// How many seeds had ended by then, this one included.
    seeds: usize,
    took: Duration,
    /// `None` if only an assertion of the product failed.
    promise: Option<String>,
}

impl fmt::Display for Catch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, seeds, took, promise } = self;
        let promise = promise.as_deref().unwrap_or("(only an assertion)");
        write!(f, "{seeds:>6} {:>8.1} {seed:>6}  {promise}", took.as_secs_f64())
    }
}

/// The protocol level has a driver of its own, so it cannot see a bug in the node's.
fn level_of(bug: Bug) -> &'static str {
    match bug {
        Bug::NoRedoReplay
        | Bug::NoRedoVoiding
        | Bug::RedoReusedEarly
        | Bug::EarlyDuplicate
        | Bug::UncommittedRead
        | Bug::UnfencedCommit
        | Bug::StalePositions
        | Bug::UnsyncedBarrier
        | Bug::CommitAcrossGap
        | Bug::ReadPastStable
        | Bug::ShowAborted
        | Bug::UnfencedStaging
        | Bug::AssignWhileStaged
        | Bug::ConditionOnCommit
        | Bug::CutAtCommits
        | Bug::EndlessLease
        | Bug::SnapshotDropsTokens
        | Bug::SealForgetsBatches
        | Bug::SuccessorsFirst
        | Bug::SealWithoutClosing
        | Bug::RecordFailedUpload
        | Bug::DropBeforeUpload
        | Bug::UploadAborted
        | Bug::KeepStrayObjects
        | Bug::NewcomerCounts
        | Bug::HastyMove
        | Bug::StalePlacement
        | Bug::UnfencedKafkaCommit => "cluster",
        _ => "protocol",
    }
}

/// For the bugs whose moment random faults seldom meet.
fn scenario_of(bug: Bug) -> Option<&'static str> {
    match bug {
        Bug::NoRedoVoiding => Some("redo-cut"),
        Bug::UnsyncedBarrier | Bug::CommitAcrossGap => Some("transaction-power-cut"),
        Bug::UnfencedStaging => Some("transaction-deposed"),
        Bug::AssignWhileStaged => Some("transaction-handover"),
        Bug::StalePlacement => Some("wiped-first-home"),
        Bug::SealForgetsBatches => Some("scale-lost-reply"),
        Bug::SealWithoutClosing => Some("scale-interrupted"),
        Bug::RecordFailedUpload | Bug::DropBeforeUpload => Some("store-outage"),
        _ => None,
    }
}

fn main() -> io::Result<ExitCode> {
    let args = Args::parse();
    let simulator = env::current_exe()?.with_file_name("stamplog-sim");
    let bugs = if args.bugs.is_empty() { Bug::ALL } else { &args.bugs };
    println!(
        "{:22} {:8} {:>6} {:>8} {:>6}  broken promise",
        "bug", "level", "seeds", "seconds", "seed"
    );
    let mut missed = 0;
    for &bug in bugs {
        let catch = hunt(&simulator, bug, &args)?;
        missed += usize::from(catch.is_none());
        let result =
            catch.map_or(format!("NOT CAUGHT in {:?}", args.limit), |catch| catch.to_string());
        println!("{:22} {:8} {result}", bug.name(), level_of(bug));
    }
    println!("{} of {} caught", bugs.len() - missed, bugs.len());
    Ok(if missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn hunt(simulator: &Path, bug: Bug, args: &Args) -> io::Result<Option<Catch>> {
    let began = Instant::now();
    let simulate = |seeds: String| {
        let mut command = Command::new(simulator);
        command.args(["--json", "--level", level_of(bug), &seeds]).stderr(Stdio::null());
        command.args(scenario_of(bug).into_iter().flat_map(|name| ["--scenario", name]));
        command
    };
    let mut command = simulate(format!("--seeds={}..{}", args.first_seed, u64::MAX));
    let mut child = command.args(["--plant", bug.name()]).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();

    let mut catch: Option<Catch> = None;
    for (line, seeds) in lines.zip(1..) {
        let took = began.elapsed();
        if took > args.limit || catch.as_ref().is_some_and(|catch| took > catch.took + GRACE) {
            break;
        }
        let report: Report = serde_json::from_str(&line?)?;
        let promises = || report.violations.iter().filter_map(|violation| promise_in(violation));
        let safety = promises().find(|promise| !LESSER.contains(promise));
        let promise = safety.or(promises().next());
        // A seed that fails without the bug too proves nothing.
        let is_news = !report.ok && (safety.is_some() || catch.is_none());
        if is_news && simulate(format!("--seed={}", report.seed)).output()?.status.success() {
            catch =
                Some(Catch { seed: report.seed, seeds, took, promise: promise.map(Into::into) });
            if safety.is_some() {
                break;
            }
        }
    }
    // With its pipe closed, the simulator ends after its running seeds, and leaves no child behind.
    child.wait()?;
    Ok(catch)
}

fn promise_in(violation: &str) -> Option<&str> {
    let promise = violation.split_once(": ").map_or(violation, |(promise, _)| promise);
    (promise != "a panic" && !promise.starts_with("its process")).then_some(promise)
}
