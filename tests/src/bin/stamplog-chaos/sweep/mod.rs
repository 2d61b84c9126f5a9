//! The damage sweep: one harm to one file of one stopped node at a time, from the same start.

mod cases;
mod data;
mod trial;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::value_parser;
use serde_json::json;
use stamplog_tests::Cluster;

use self::cases::Case;
use crate::session::{Session, catch, parse_duration, progress};
use crate::{Report, harm};

/// Each failure keeps a folder, and one bug can fail hundreds of cases.
const MAX_FAILURES: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many bytes to flip in each region of each file, and at how many lengths to cut it
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u16).range(1..))]
    positions: u16,
    /// Start no further case after this long
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// How many cases run at once; they mostly wait
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u8).range(1..=64))]
    jobs: u8,
}

#[derive(Default)]
struct Tally {
    cases: usize,
    files: BTreeMap<&'static str, usize>,
    harms: BTreeMap<&'static str, usize>,
    endings: BTreeMap<&'static str, usize>,
    failures: Vec<String>,
    slowest: (Duration, String),
}

impl Tally {
    fn add(&mut self, case: &Case, ending: Result<&'static str, String>, took: Duration) {
        self.slowest = std::mem::take(&mut self.slowest).max((took, case.to_string()));
        self.cases += 1;
        *self.files.entry(harm::kind(&case.file).unwrap_or_default()).or_default() += 1;
        *self.harms.entry(case.harm.name()).or_default() += 1;
        match ending {
            Ok(ending) => *self.endings.entry(ending).or_default() += 1,
            Err(failure) => self.failures.push(format!("{case}: {failure}")),
        }
    }
}

pub(crate) fn run(session: &Session, args: &Args) -> Result<Report> {
    let began = Instant::now();
    let pristine = data::prepare(session)?;
    let sources: Vec<_> = pristine.nodes().map(|node| pristine.data_dir(node)).collect();
    let cases = cases::choose(&pristine, args.positions.into(), &mut session.random(0))?;
    let endings = trial::ENDINGS.map(|ending| (ending, 0)).into();
    let (waiting, tally) =
        (Mutex::new(cases.iter()), Mutex::new(Tally { endings, ..Tally::default() }));
    let bar = progress(cases.len() as u64);
    let next = || {
        let is_over = session.check_interrupt().is_err()
            || args.duration.is_some_and(|duration| began.elapsed() >= duration)
            || tally.lock().unwrap().failures.len() >= MAX_FAILURES;
        waiting.lock().unwrap().next().filter(|_| !is_over)
    };
    thread::scope(|scope| {
        for _ in 0..args.jobs {
            scope.spawn(|| {
                while let Some(case) = next() {
                    let (began, ending) = (Instant::now(), try_case(session, &sources, case));
                    let mut tally = tally.lock().unwrap();
                    tally.add(case, ending, began.elapsed());
                    bar.inc(1);
                    bar.set_message(format!(
                        "{} cases, {} failed",
                        tally.cases,
                        tally.failures.len()
                    ));
                }
            });
        }
    });
    session.check_interrupt()?;
    Ok(report(session, &tally.into_inner().unwrap(), cases.len(), began.elapsed()))
}

fn try_case(session: &Session, sources: &[PathBuf], case: &Case) -> Result<&'static str, String> {
    let mut cluster = Cluster::new(&session.binary, session.nodes, &session.parent);
    catch(|| trial::run(session, &mut cluster, sources, case)).map_err(|error| {
        if session.check_interrupt().is_ok() {
            cluster.end_all();
            cluster.file_logs();
            cluster.keep_folder();
        }
        format!("{error:#} (the data and the logs are in {})", cluster.folder().display())
    })
}

fn report(session: &Session, tally: &Tally, planned: usize, took: Duration) -> Report {
    let Tally { cases, files, harms, endings, failures, slowest } = tally;
    let (seed, nodes, seconds) = (session.seed, session.nodes, took.as_secs());
    let list = |counts: &BTreeMap<&str, usize>| {
        counts.iter().map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
    };
    let mut lines = vec![
        format!("seed {seed}, {nodes} nodes, {seconds} s, {cases} of {planned} cases"),
        format!("files: {}", list(files)),
        format!("damage: {}", list(harms)),
        format!("endings: {}", list(endings)),
        format!("slowest: {:.1?}, {}", slowest.0, slowest.1),
    ];
    lines.extend(failures.iter().map(|failure| format!("broken: {failure}")));
    let is_ok = failures.is_empty() && *cases > 0;
    lines.push(match failures.len() {
        _ if is_ok => "ok: every case ended well".to_owned(),
        0 => "FAILED: the time was up before the first case".to_owned(),
        count => format!("FAILED: {count} cases"),
    });
    let json = json!({
        "ok": is_ok,
        "seed": seed,
        "nodes": nodes,
        "seconds": seconds,
        "cases": cases,
        "planned": planned,
        "files": files,
        "damage": harms,
        "endings": endings,
        "failures": failures,
    });
    Report { is_ok, json, text: lines.join("\n") }
}
