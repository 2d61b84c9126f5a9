//! Reads all logs slowly, over and over, so that damage is found while other copies are whole.

use std::sync::Arc;
use std::time::Duration;

use stamplog_storage::{GroupId, ReadError, Seek};
use stamplog_vsr::{Entry, Offset, OpNumber};
use tokio::time::{sleep, timeout};

use crate::context::Context;
use crate::host::offload;
use crate::shard::{Chore, Command, Shards};

const READ_BYTES: usize = 256 << 10;
/// What a read costs at least, so that reads which fail are paced too.
const LEAST_READ_BYTES: u64 = 32 << 10;
/// What a log costs besides its bytes. Thousands of small ones would otherwise keep an idle node
/// busy opening files.
const LOG_BYTES: u64 = 1 << 20;
/// A start has just read each log's tail, and the peers that could help are still connecting.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// How long a pass waits at a hole, before it leaves the rest of that log to the next pass.
const REPAIR_LIMIT: Duration = Duration::from_secs(10);

pub(crate) async fn scrub(context: Arc<Context>, shards: Shards) {
    if context.config.scrub_bytes_per_second == 0 {
        return;
    }
    sleep(FIRST_PAUSE).await;
    loop {
        // From a random log on, or a node that restarts often would never reach the last ones.
        let mut groups = shards.groups();
        let first = context.environment.random() as usize % groups.len().max(1);
        groups.rotate_left(first);
        let mut pace = Pace::default();
        for group in groups {
            shards.command(group, Command::Rescue).await;
            scrub_base(&context, &shards, group).await;
            scrub_log(&context, &shards, group, &mut pace).await;
            pace.charge(&context, 0, LOG_BYTES).await;
        }
        pace.pay(&context).await;
        sleep(context.config.scrub_interval).await;
    }
}

/// A quiet log may keep its base for years, and nothing else would read it before a start needs it.
async fn scrub_base(context: &Context, shards: &Shards, group: GroupId) {
    if shards.progress(group).is_some_and(|watch| watch.borrow().base.op > OpNumber(0))
        && let Some(survey) = shards.ask(group, |reply| Command::Upkeep(Chore::Survey(reply))).await
        && survey.log.base().op > OpNumber(0)
        && let Err(error) = offload(&*context.host, move || survey.log.check_base()).await
        // A deletion may have taken the files away.
        && shards.progress(group).is_some()
    {
        context.holes.report_read(group, &error);
    }
}

/// Reads what is committed now. Chasing a log that grows could take for ever.
async fn scrub_log(context: &Context, shards: &Shards, group: GroupId, pace: &mut Pace) {
    let Some(last) = shards.progress(group).map(|watch| watch.borrow().commit.op) else { return };
    let mut from = Seek::Offset(Offset(0));
    loop {
        let Some(base) = shards.progress(group).map(|watch| watch.borrow().base) else { return };
        // Compacted records are found by their offsets, and the entries after them by their ops.
        from = match from {
            Seek::Offset(offset) if offset < base.end_offset => from,
            Seek::Op(op) if op > base.op => from,
            _ => Seek::Op(base.op.next()),
        };
        if matches!(from, Seek::Op(op) if op > last) {
            return;
        }
        let asked = shards.ask(group, |reply| Command::Read { from, max_bytes: READ_BYTES, reply });
        let Some(job) = asked.await else { return };
        let read = match offload(&*context.host, move || job.scrub_and_sync()).await {
            Ok(read) => read,
            Err(fatal) => return context.fail(fatal),
        };
        let read = read.map(|entries| {
            let bytes: u64 = entries.iter().map(|entry| entry.extent().bytes).sum();
            (entries.last().map(Entry::position), bytes)
        });
        let bytes = match read {
            Ok((None, _)) => return,
            Ok((Some(through), bytes)) => {
                from = match from {
                    Seek::Op(_) => Seek::Op(through.op.next()),
                    _ => Seek::Offset(through.end_offset),
                };
                bytes
            }
            Err(ReadError::Trimmed) if matches!(from, Seek::Offset(_)) => {
                from = Seek::Op(base.op);
                0
            }
            Err(ReadError::Trimmed) => 0,
            // A deletion may have taken the files away under the read.
            Err(_) if shards.progress(group).is_none() => return,
            Err(error) => {
                let Some(op) = context.holes.report_read(group, &error) else { return };
                if timeout(REPAIR_LIMIT, context.holes.gone(group, op)).await.is_err() {
                    return;
                }
                0
            }
        };
        pace.charge(context, bytes, bytes.max(LEAST_READ_BYTES)).await;
    }
}

/// Keeps to the scrub's rate. A few small logs share one pause, since each pause costs a wake-up.
#[derive(Default)]
struct Pace {
    read_bytes: u64,
    owed_bytes: u64,
}

impl Pace {
    async fn charge(&mut self, context: &Context, read_bytes: u64, cost_bytes: u64) {
        self.read_bytes += read_bytes;
        self.owed_bytes += cost_bytes;
        if self.read_bytes >= READ_BYTES as u64 / 2 || self.owed_bytes >= 8 * LOG_BYTES {
            self.pay(context).await;
        }
    }

    async fn pay(&mut self, context: &Context) {
        let rate = context.config.scrub_bytes_per_second as f64;
        sleep(Duration::from_secs_f64(std::mem::take(self).owed_bytes as f64 / rate)).await;
    }
}
