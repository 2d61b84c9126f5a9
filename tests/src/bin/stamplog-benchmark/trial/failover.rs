//! The pause in writes when a primary fails.

use std::sync::OnceLock;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use stamplog_tests::Signal;

use super::{Trial, agree};
use crate::load::percentiles_ms;
use crate::results::{Figures, figures};
use crate::system::{Servers, Topic};
use crate::workload::{Fault, SINGLE};

/// A pause could follow a write that was acknowledged just before the fault took hold.
const SWEEPS_AFTER: usize = 5;

impl Trial<'_> {
    /// One producer sweeps the topic without a break: it sends a record to every partition, and
    /// waits for them all. The pause is the longest sweep that ends after the fault.
    pub(super) fn failover(
        &self,
        servers: &mut dyn Servers,
        partitions: u32,
        fault: Fault,
    ) -> anyhow::Result<Figures> {
        let (topic, all) = (Topic::new(partitions, false), Vec::from_iter(0..partitions));
        servers.create(&topic)?;
        self.settle(SINGLE)?;
        let doomed = servers.primary(&topic)?;
        let mut producer = servers.producer(&topic, SINGLE.batch, Some(doomed))?;
        let mut sweep = || {
            let began = Instant::now();
            producer.send(&all).map(|()| began.elapsed())
        };
        let (mut before, mut after) = (vec![sweep()?, sweep()?], Vec::new());
        if fault == Fault::KillAsleep {
            sleep(self.options.rest);
            servers.process(doomed).signal(Signal::KILL);
            after.push(sweep()?);
        } else {
            let signal = if fault == Fault::Kill { Signal::KILL } else { Signal::STOP };
            self.sweep_through(
                sweep,
                || servers.process(doomed).signal(signal),
                &mut before,
                &mut after,
            )?;
        }
        servers.process(doomed).kill();

        let acknowledged = (before.len() + after.len()) as u64 * u64::from(partitions);
        let pause = after.into_iter().max().unwrap_or(Duration::ZERO);
        let [sweep_ms] = percentiles_ms(before, [50]);
        let mut all = agree(servers, &topic, acknowledged)?;
        all.extend(figures([("pause_s", pause.as_secs_f64()), ("sweep_ms", sweep_ms)]));
        Ok(all)
    }

    /// Notes how long each sweep takes, before the fault and after it.
    fn sweep_through(
        &self,
        mut sweep: impl FnMut() -> anyhow::Result<Duration> + Send,
        strike: impl FnOnce(),
        before: &mut Vec<Duration>,
        after: &mut Vec<Duration>,
    ) -> anyhow::Result<()> {
        let struck = OnceLock::<Instant>::new();
        thread::scope(|scope| {
            let sweeps = scope.spawn(|| {
                let is_recent = |at: &Instant| at.elapsed() < self.options.lead_in();
                while after.len() < SWEEPS_AFTER || struck.get().is_none_or(is_recent) {
                    let time = sweep()?;
                    if struck.get().is_some() { &mut *after } else { &mut *before }.push(time);
                }
                anyhow::Ok(())
            });
            // At no fixed point between two heartbeats.
            sleep(self.options.duration.mul_f64(rand::random_range(0.3..0.7)));
            struck.get_or_init(Instant::now);
            strike();
            sweeps.join().expect("no load panics")
        })
    }
}
