//! Loads Kafka until its JVMs have stopped getting faster.

use std::time::{Duration, Instant};

use super::Filled;
use crate::load::{self, Until};
use crate::machine::Meter;
use crate::options::Options;
use crate::results::{Figures, figures};
use crate::system::kafka::Kafka;
use crate::system::{Servers, Topic};
use crate::workload::{BULK, MANY, SINGLE, SMALL, Shape};

/// Compiling goes by the number of calls, so small requests get most of the time.
const SLICES: [(&str, Shape, bool, Duration); 5] = [
    ("single", SINGLE, false, Duration::from_secs(4)),
    ("many", MANY, false, Duration::from_secs(4)),
    ("single-persisted", SINGLE, true, Duration::from_secs(1)),
    ("small", SMALL, false, Duration::from_secs(2)),
    ("bulk", BULK, false, Duration::from_secs(2)),
];
/// It is flat when the last so many cycles are together no faster than those before them.
const CYCLES_COMPARED: usize = 3;
const TOLERANCE: f64 = 1.03;
/// Noise can look flat, so the compilers too must have next to no share of the last cycle's CPU time.
const MAX_COMPILER_PERCENT: f64 = 10.0;

/// Returns the MB/s of each slice in each cycle, and whether they became flat in time.
pub(crate) fn warm_up(
    kafka: &mut Kafka,
    options: &Options,
) -> anyhow::Result<(Vec<Figures>, bool)> {
    let (began, mut cycles, mut speeds) = (Instant::now(), Vec::new(), Vec::new());
    while began.elapsed() < options.warm_up {
        let (meter, mut cycle) = (Meter::start(kafka.ids())?, Figures::new());
        for (name, shape, persisted, time) in SLICES {
            let topic = Topic::new(shape.partitions, persisted);
            kafka.create(&topic)?;
            let written =
                load::write(&mut kafka.producers(&topic, shape)?, shape, Until::Elapsed(time))?;
            cycle.insert(name.into(), shape.batch.megabytes(written.records) / written.seconds);
        }
        // Consumers take other paths through a broker than its followers do.
        let topic = Topic::new(BULK.partitions, false);
        kafka.create(&topic)?;
        load::write(&mut kafka.producers(&topic, BULK)?, BULK, Until::Batches(16))?;
        let filled = Filled { topic, records: 16 * BULK.batch.records, seconds: 0.0 };
        cycle.insert("replay".into(), filled.replay(kafka, Duration::from_secs(1))?["mb_per_s"]);
        kafka.delete_topics()?;

        speeds.push(cycle.values().map(|speed| speed.ln()).sum::<f64>() / cycle.len() as f64);
        let shown: Vec<_> =
            cycle.iter().map(|(name, speed)| format!("{name} {speed:.1}")).collect();
        let (seconds, compiling) =
            (began.elapsed().as_secs_f64(), meter.read()?.compiler_percent());
        eprintln!(
            "warming Kafka, {seconds:.0} s: {} MB/s, {compiling:.0}% compiling",
            shown.join(", ")
        );
        cycle.extend(figures([("seconds", seconds), ("compiler_percent", compiling)]));
        cycles.push(cycle);
        if is_flat(&speeds) && compiling < MAX_COMPILER_PERCENT {
            return Ok((cycles, true));
        }
    }
    eprintln!("warning: Kafka may still be getting faster; raise --warm-up");
    Ok((cycles, false))
}

/// `speeds` are logarithms, so that each slice weighs the same.
fn is_flat(speeds: &[f64]) -> bool {
    let mut means =
        speeds.rchunks_exact(CYCLES_COMPARED).map(|it| it.iter().sum::<f64>() / it.len() as f64);
    matches!((means.next(), means.next()), (Some(last), Some(before)) if last - before < TOLERANCE.ln())
}
