//! Fetches a peer's base, for a replica that is behind all entries that are left, or has a hole.

use std::ops::RangeInclusive;

use stamplog_storage::{LogView, ReadError, Snapshot};
use stamplog_vsr::{Entry, NodeId, OpNumber, View};

use super::Device;
use super::upkeep::{Draft, Origin};
use crate::protocol::agenda::TICK;
use crate::protocol::nemesis::Moment;
use crate::protocol::paths;
use crate::protocol::plan::pick;
use crate::protocol::world::{Outcome, World};

/// One round of the peers.
struct Fetch {
    /// The asker's log when the round began.
    log: LogView,
    waiver_view: View,
    wanted: RangeInclusive<OpNumber>,
    /// Those yet to be asked, last first.
    peers: Vec<NodeId>,
}

/// A log's base, and all its compacted records.
pub(in crate::protocol) fn read_base(log: &LogView) -> Result<(Snapshot, Vec<Entry>), ReadError> {
    let ((snapshot, mut reader), mut records) = (log.open_base()?, Vec::new());
    while let Some(open) = &mut reader {
        let more = open.read(1 << 10)?;
        reader.take_if(|_| more.is_empty());
        records.extend(more);
    }
    Ok((snapshot, records))
}

impl World {
    pub(super) fn heal_by_base(&mut self, node: NodeId) {
        let hole = self[node].process().holes.first().copied();
        let group = self[node].group();
        let (primary, base) = (group.replica.needs_base(), group.log.base().op);
        let (head, commit) = (group.replica.head().op, group.replica.commit().op);
        let wanted = match hole {
            _ if primary.is_some() => head.next()..=OpNumber(u64::MAX),
            None => return,
            Some(hole) if hole > base => hole..=commit,
            // The report may be from before the last base.
            Some(_) if self.read_own_base(node).is_some() => {
                return self[node].process().holes.retain(|&hole| hole > base);
            }
            Some(_) => base..=commit,
        };
        let mut peers: Vec<_> = self.peers_of(node).collect();
        peers.sort_by_key(|&peer| Some(peer) == primary);
        let group = self[node].group();
        let (log, waiver_view) = (group.log.view(), group.replica.waiver().view);
        self[node].process().upkeep.is_busy = true;
        self.ask_for_base(node, Fetch { log, waiver_view, wanted, peers });
    }

    fn ask_for_base(&mut self, node: NodeId, mut fetch: Fetch) {
        let delay = self.up_to(self.plan.network_time);
        self.step_after(node, delay, move |world| -> Outcome {
            let Some(peer) = fetch.peers.pop() else { return world.end_upkeep(node) };
            let answers = world.can_reach(node, peer)
                && world[peer].is_awake()
                && world[peer].ailments.hung != Some(Device::Reads);
            let Some(draft) = answers.then(|| world.lend_base(peer, &fetch)).flatten() else {
                world.ask_for_base(node, fetch);
                return Ok(());
            };
            // A large base is on its way for long enough to see views come and go.
            let longest = pick(&mut world.random, &[TICK, TICK, 20 * TICK]);
            let delay = world.up_to(longest);
            world.aim(node, Moment::Transfer);
            world.step_after(node, delay, move |world| {
                world.stage(node, fetch.log, draft);
                Ok(())
            });
            Ok(())
        });
    }

    fn lend_base(&mut self, node: NodeId, fetch: &Fetch) -> Option<Draft> {
        let group = self[node].running()?;
        let (op, waiver_view) = (group.log.base().op, group.replica.waiver().view);
        if waiver_view != fetch.waiver_view || !fetch.wanted.contains(&op) {
            return None;
        }
        let (snapshot, records) = self.read_own_base(node)?;
        if !records.is_empty() {
            self.trace.reach(paths::COMPACTED_LENT);
        }
        let prefix = self.checker.log_of(node)[..op.0 as usize].to_vec();
        Some(Draft {
            snapshot,
            records,
            origin: Origin { waiver_view, lender: Some(node), prefix },
        })
    }

    /// Checks what it reads, and reports any damage.
    pub(in crate::protocol) fn read_own_base(
        &mut self,
        node: NodeId,
    ) -> Option<(Snapshot, Vec<Entry>)> {
        let log = self[node].group().log.view();
        let read = read_base(&log);
        self.checker.on_base_read(node, &read);
        read.map_err(|error| self.report_read(node, &error)).ok()
    }
}
