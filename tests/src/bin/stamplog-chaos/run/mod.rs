//! The chaos run: clients work through a series of faults, and their history is then checked.

mod bank;
mod excuses;
mod images;
mod nemesis;
mod network;
mod report;
mod rig;
mod workload;

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use clap::value_parser;
use stamplog_sim::history::{Loss, ReadLog};

use self::bank::Banks;
use self::excuses::{Excuses, Gap};
use self::nemesis::Nemesis;
use self::rig::Rig;
use self::workload::{PARTITIONS, Workload, is_persisted, place};
use crate::session::{Session, catch, parse_duration, progress};
use crate::{Report, nodes};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long to inject faults; the round under way, with one of each kind, is finished
    #[arg(long, default_value = "1m", value_parser = parse_duration)]
    duration: Duration,
    /// Records a second, over all producers
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// Also cut the power, with each node on a loop-mounted ext4 image; needs root
    #[arg(long)]
    power_cuts: bool,
}

pub(crate) fn run(session: &Session, args: &Args) -> Result<Report> {
    if args.power_cuts {
        images::make_mounts_private()?;
    }
    let began = Instant::now();
    let mut rig = Rig::new(session, args.power_cuts)?;
    let mut nemesis = Nemesis::new(session.random(0), session.nodes, args.power_cuts);
    let (mut logs, mut sees_page_cache, mut transactions) = (Vec::new(), true, (0, 0));
    let ending = catch(|| {
        rig.heal()?;
        rig.wait_healthy()?;
        sees_page_cache = rig.cluster.data_dir(0).join("page-cache").exists();
        transactions = work(&mut rig, &mut nemesis, args)?;
        let listed = nemesis.await_recovery(&mut rig)?;
        logs = read_everything(&mut rig)?;
        check_losses_listed(listed, &logs, &nemesis.excuses)?;
        check_every_copy(&mut rig, &nemesis, &logs)
    });
    rig.cluster.end_all();
    session.check_interrupt()?;

    let mut verdict = rig.history.lock().check(&logs, |loss| {
        let (Loss::Gap { partition, .. } | Loss::Record { partition, .. }) = *loss;
        match *loss {
            Loss::Gap { ref offsets, .. }
                if nemesis.excuses.allow_gap_beside_harm(&gap_in(partition, offsets)) =>
            {
                Ok(())
            }
            _ if is_persisted(partition) => Err("its topic is persisted".into()),
            // Before Linux 6.8 a node cannot tell a kill from a power cut.
            Loss::Gap { .. } if nemesis.excuses.allow_gaps() || !sees_page_cache => Ok(()),
            Loss::Record { id, offset, .. }
                if nemesis.excuses.allow_loss(id, partition, offset) =>
            {
                Ok(())
            }
            _ => Err("no quorum lost power soon after it was written".into()),
        }
    });
    verdict.violations.extend(ending.err().map(|error| format!("{error:#}")));
    report::report(&mut rig, &verdict, &logs, transactions, began.elapsed())
}

/// Ends with every fault healed, and every producer done. Gives the banks' [counts](Banks::counts).
fn work(rig: &mut Rig<'_>, nemesis: &mut Nemesis, args: &Args) -> Result<(usize, usize)> {
    let (session, url) = (rig.session, rig.cluster.url());
    let workload = session.block_on(Workload::start(session, &url, &rig.history, args.rate))??;
    let mut banks = session.block_on(Banks::start(session, &url))??;
    let history = rig.history.clone();
    let judge = |banks: &Banks| {
        banks.take_violations().into_iter().for_each(|why| history.lock().violate(why))
    };
    let (began, bar) = (Instant::now(), progress(args.duration.as_secs()));
    loop {
        nemesis.step(rig)?;
        judge(&banks);
        let (history, faults) = (rig.history.lock(), rig.faults.values().sum::<u64>());
        bar.set_position(began.elapsed().as_secs());
        bar.set_message(format!("{faults} faults, {} records sent", history.writes().len()));
        let is_over = began.elapsed() >= args.duration && nemesis.is_between_rounds();
        if is_over || !history.violations().is_empty() {
            break;
        }
    }
    session.wait_for("every partition to take a write", || {
        nodes::check_running(&mut rig.cluster)?;
        Ok(workload.has_ended().then_some(()).ok_or("a producer is still trying".into()))
    })?;
    session.block_on(workload.finish())??;
    session.block_on(banks.wind_down())??;
    let closed =
        session.wait_for("every transfer to be posted", || session.block_on(banks.close()));
    judge(&banks);
    closed.map(|()| banks.counts())
}

fn read_everything(rig: &mut Rig<'_>) -> Result<Vec<ReadLog>> {
    let (session, url) = (rig.session, rig.cluster.url());
    let mut logs: Vec<_> = (0..PARTITIONS).map(ReadLog::new).collect();
    for log in &mut logs {
        session.wait_for("a partition to be read", || {
            let read = async {
                workload::read(&nodes::connect(&url).await?, &rig.history, log, true).await
            };
            Ok(session.block_on(read)?.map_err(|error| error.to_string()))
        })?;
    }
    rig.note("every partition has been read");
    Ok(logs)
}

fn gap_in(partition: u32, offsets: &Range<u64>) -> Gap {
    let (topic, partition) = place(partition);
    (format!("default/{topic}"), partition, offsets.start, offsets.end)
}

/// The operator must be told of the same losses as the readers, and of no other without an excuse.
fn check_losses_listed(mut listed: Vec<Gap>, logs: &[ReadLog], excuses: &Excuses) -> Result<()> {
    let is_read = |gap: &Gap| (0..PARTITIONS).any(|it| gap.0 == format!("default/{}", place(it).0));
    let banks = format!("default/{}replicated", bank::PREFIX);
    listed.retain(|gap| {
        is_read(gap) || !(gap.0.starts_with(&banks) || excuses.allow_gap_beside_harm(gap))
    });
    let read = logs.iter().flat_map(|log| log.gaps.iter().map(|gap| gap_in(log.partition, gap)));
    let mut read: Vec<_> = read.collect();
    listed.sort();
    read.sort();
    ensure!(listed == read, "cluster status lists the losses {listed:?}, and readers met {read:?}");
    Ok(())
}

/// Each node's own files must end up whole, and as long as what the readers got.
fn check_every_copy(rig: &mut Rig<'_>, nemesis: &Nemesis, logs: &[ReadLog]) -> Result<()> {
    let session = rig.session;
    for &node in nemesis.damaged.keys() {
        // Each look restarts the scrub, so it gets longer to work each time.
        let mut pause = Duration::from_millis(750);
        session.wait_for(&format!("node {node} to repair its files"), || {
            let found = rig.look_at_files(node)?;
            if found.is_err() {
                pause *= 2;
                session.sleep(pause)?;
            }
            Ok(found)
        })?;
    }
    rig.cluster.nodes().try_for_each(|node| nodes::stop(&mut rig.cluster, node))?;
    for node in rig.cluster.nodes() {
        let report = nodes::check_files(&rig.cluster, &rig.cluster.data_dir(node))?;
        let report = report.map_err(|damage| anyhow!("node {node} is left damaged: {damage}"))?;
        for log in logs {
            let ((topic, partition), end) = (place(log.partition), log.next_offset());
            let mut groups = report["groups"].as_array().into_iter().flatten();
            let name = format!("default/{topic}");
            let group =
                groups.find(|group| group["topic"] == name && group["partition"] == partition);
            ensure!(
                group.is_some_and(|group| group["end_offset"] == end),
                "partition {partition} of {topic} ends at {end}, but node {node} has {group:?}"
            );
        }
    }
    rig.note("every node is stopped, and its files are whole");
    Ok(())
}
