//! Answers a peer that has a hole in its log.

use stamplog_storage::GroupId;
use stamplog_vsr::{Lack, Offer, OpNumber};

use crate::context::Context;
use crate::host::offload;
use crate::shard::{Command, Shards};

const OFFER_BYTES: usize = 2 << 20;

/// This node's entries from `op` on.
pub(crate) async fn lend(
    context: &Context,
    shards: &Shards,
    group: GroupId,
    op: OpNumber,
) -> Offer {
    let none = |otherwise| Offer { entries: Vec::new(), commit: OpNumber(0), otherwise };
    let op = op.max(OpNumber(1));
    let asked = shards.ask(group, |reply| Command::Lend { op, max_bytes: OFFER_BYTES, reply });
    let Some((job, offer)) = asked.await else { return none(Lack::Unknown) };
    match offload(&*context.host, move || job.run()).await {
        Ok(entries) => Offer { entries, ..offer },
        Err(error) if context.holes.report_read(group, &error) == Some(op) => none(Lack::Lost),
        Err(_) => none(Lack::Unknown),
    }
}
