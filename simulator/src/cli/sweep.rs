//! Shares the seeds out among the cores, and shows each result as it comes.

use std::io::{self, Write};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::Instant;
use std::{env, thread};

use indicatif::{ProgressBar, ProgressStyle};
use stamplog_sim::{Options, Report, run_child};

use super::Args;
use super::summary::Summary;

const SHOWN_VIOLATIONS: usize = 5;
/// Later failures get only their broken promise and their replay command.
const SHOWN_TIMELINES: usize = 3;

/// Gives the number of seeds that failed.
pub(crate) fn sweep(args: &Args) -> io::Result<usize> {
    let (began, give_up) = (Instant::now(), AtomicBool::new(false));
    let seeds: Box<dyn Iterator<Item = u64> + Send> = match (args.only_seed(), &args.seeds) {
        (Some(seed), _) => Box::new([seed].into_iter()),
        (_, Some(seeds)) => Box::new(seeds.clone()),
        _ => Box::new(u64::from(rand::random::<u32>())..),
    };
    let seeds = Mutex::new(seeds.take_while(|_| {
        !give_up.load(Ordering::Relaxed) && args.duration.is_none_or(|d| began.elapsed() < d)
    }));
    let next_seed = || seeds.lock().unwrap().next();
    let jobs = args.jobs.or(thread::available_parallelism().ok()).map_or(1, usize::from);
    let (progress, mut summary) = (progress_bar(args), Summary::default());

    thread::scope(|scope| {
        let (done, reports) = mpsc::sync_channel(jobs.min(64));
        for _ in 0..jobs.min(seeds_asked_for(args)) {
            let done = done.clone();
            thread::Builder::new().spawn_scoped(scope, move || {
                while let Some(seed) = next_seed()
                    && done.send(run_seed(args, seed)).is_ok()
                {}
            })?;
        }
        drop(done);
        reports.into_iter().try_for_each(|report| {
            let report = report?;
            summary.add(&report);
            give_up.fetch_or(args.fail_fast && !report.ok, Ordering::Relaxed);
            progress.set_message(format!("{} failed", summary.failed));
            progress.inc(1);
            let has_output = args.json || args.trace || !report.ok || !report.story.is_empty();
            if has_output {
                progress.suspend(|| show(args, &report, summary.failed))
            } else {
                Ok(())
            }
        })
    })?;
    progress.finish_and_clear();
    let tells_story = args.scenario.is_some() && args.only_seed().is_some();
    if !args.json && !tells_story {
        // A scenario is not meant to reach most paths.
        let expected = if args.scenario.is_some() { Vec::new() } else { (args.level.paths)() };
        summary.show(&mut io::stdout(), &expected, began.elapsed())?;
    }
    Ok(summary.failed)
}

fn seeds_asked_for(args: &Args) -> usize {
    match (args.only_seed(), &args.seeds) {
        (Some(_), _) => 1,
        (_, Some(seeds)) => usize::try_from(seeds.end - seeds.start).unwrap_or(usize::MAX),
        _ => usize::MAX,
    }
}

/// It draws only on a terminal.
fn progress_bar(args: &Args) -> ProgressBar {
    let (bar, template) = match seeds_asked_for(args) {
        1 => return ProgressBar::hidden(),
        usize::MAX => (ProgressBar::no_length(), "{pos} seeds, {msg}, {elapsed}"),
        seeds => {
            (ProgressBar::new(seeds as u64), "{wide_bar} {pos}/{len} seeds, {msg}, {eta} left")
        }
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

fn run_seed(args: &Args, seed: u64) -> io::Result<Report> {
    if args.only_seed().is_some() || !args.level.needs_process {
        let options = Options { durability: args.durability, trace: args.trace };
        return Ok(match &args.scenario {
            Some(scenario) => scenario.run(seed, &options),
            None => (args.level.run)(seed, &options),
        });
    }
    let program = env::current_exe()?;
    let mut command = Command::new(&program);
    command.args(["--child", "--json"]).args(args.replay(seed).split(' '));
    command.args(args.trace.then_some("--trace"));
    run_child(seed, command, args.seed_timeout)
        .map_err(|error| io::Error::other(format!("cannot run {}: {error}", program.display())))
}

fn show(args: &Args, report: &Report, failures: usize) -> io::Result<()> {
    let (mut out, mut err) = (io::stdout(), io::stderr());
    match args.json {
        true => writeln!(out, "{}", serde_json::to_string(report)?)?,
        false => report.story.iter().try_for_each(|line| writeln!(out, "{line}"))?,
    }
    if args.trace || (!report.ok && failures <= SHOWN_TIMELINES) {
        report.timeline.iter().try_for_each(|line| writeln!(err, "{line}"))?;
    }
    if !report.ok && !args.child {
        writeln!(err, "seed {} failed ({}):", report.seed, report.setup)?;
        for violation in report.violations.iter().take(SHOWN_VIOLATIONS) {
            writeln!(err, "  {violation}")?;
        }
        writeln!(err, "  replay: stamplog-sim {} --trace", args.replay(report.seed))?;
    }
    Ok(())
}
