//! Answers a peer that has a hole in its log.

use stamplog_storage::{GroupId, ReadError};
use stamplog_vsr::{Lack, Offer, OpNumber, View};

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
    waiver_view: View,
) -> Offer {
    let none = |otherwise| Offer { entries: Vec::new(), commit: OpNumber(0), otherwise };
    let op = op.max(OpNumber(1));
    let read = async |op, max_bytes| {
        let (job, offer) =
            shards.ask(group, |reply| Command::Lend { op, waiver_view, max_bytes, reply }).await?;
        Some(match offload(&*context.host, move || job.run()).await {
            Ok(entries) => Offer { entries, ..offer },
            Err(ReadError::Trimmed) => offer,
            Err(error) if context.holes.report_read(group, &error) == Some(op) => none(Lack::Lost),
            Err(_) => none(Lack::Unknown),
        })
    };
    let Some(mut offer) = read(op, OFFER_BYTES).await else { return none(Lack::Unknown) };
    // Damage ends a read quietly. The asker must not cut its log while this one needs it.
    if let Some(last) = offer.entries.last() {
        read(last.op.next(), 0).await;
    }
    if offer.otherwise != Lack::Unknown && context.holes.first(group).is_some() {
        offer.otherwise = Lack::Lost;
    }
    offer
}
