//! An operator who goes on without a quorum, as `stamplog cluster recover` does.

use stamplog_vsr::{NodeId, Obstacle, Role, Waiver};

use super::paths;
use super::world::World;

impl World {
    /// Some nodes are lost for good, and the group is told to go on with the rest.
    pub(super) fn lose_quorum(&mut self) {
        let mut survivors: Vec<_> = self.nodes().filter(|&node| self[node].is_awake()).collect();
        while survivors.len() > 1 && (!self.is_stuck_on(&survivors) || self.chance(0.3)) {
            let last = survivors.len() as u64 - 1;
            survivors.remove(self.up_to(last) as usize);
        }
        if self.is_stuck_on(&survivors) {
            self.recover_on(&survivors, 0.1);
        }
    }

    /// With all nodes healed: runs the command again if the docs say that the group waits for it.
    pub(super) fn recover_again(&mut self) -> bool {
        let (everyone, waiver) = (self.nodes().collect::<Vec<_>>(), self.latest_waiver());
        let waits = |node: NodeId| {
            let Some(replica) = self[node].running().map(|group| &group.replica) else {
                return true;
            };
            let is_voter = waiver.is_open() && waiver.counts(&self.plan.configuration, node);
            let has_missed =
                replica.waiver().view < waiver.view && (is_voter || replica.head().op.0 > 0);
            has_missed || replica.role() == Role::Unavailable(Obstacle::InDoubt)
        };
        let is_needed = everyone.iter().all(|&node| self[node].is_awake())
            && self.is_stuck_on(&everyone)
            && everyone.iter().copied().any(waits);
        if is_needed {
            self.trace.reach(paths::RECOVERED_AGAIN);
            self.recover_on(&everyone, 0.0);
        }
        is_needed
    }

    pub(super) fn latest_waiver(&self) -> Waiver {
        let waivers = self.nodes().filter_map(|node| Some(self[node].record()?.state.waiver));
        waivers.max_by_key(|waiver| waiver.recency()).unwrap_or_default()
    }

    /// Whether these nodes alone hold no quorum of trusted replicas.
    fn is_stuck_on(&self, nodes: &[NodeId]) -> bool {
        let (configuration, waiver) = (&self.plan.configuration, self.latest_waiver());
        let is_trusted = |node: &NodeId| {
            let replica =
                self[*node].running().map(|group| &group.replica).filter(|_| nodes.contains(node));
            replica.is_some_and(|r| r.suspicion().is_none() && r.waiver().view == waiver.view)
        };
        let mut voters =
            configuration.nodes().iter().filter(|&&node| waiver.counts(configuration, node));
        !nodes.is_empty()
            && match waiver.is_open() {
                true => !voters.all(is_trusted),
                false => voters.filter(|node| is_trusted(node)).count() < configuration.quorum(),
            }
    }

    /// Each survivor misses its order with the chance `mishap`.
    fn recover_on(&mut self, survivors: &[NodeId], mishap: f64) {
        // The choice that an operator who knew everything could make.
        let keep = self.checker.may_keep_tails(survivors) && self.chance(0.7);
        let shown: Vec<_> = survivors.iter().map(|node| node.0).collect();
        let choice = if keep { "keeps" } else { "drops" };
        let text = format_args!(" on nodes {shown:?}, which {choice} the uncommitted records");
        self.trace.fault(survivors[0], "recovery without a quorum", text);
        let states = || survivors.iter().map(|&node| self[node].record().expect("it is up").state);
        let view = states().map(|state| state.view).max().expect("there are survivors");
        let kept = states().map(|state| state.commit).max().expect("there are survivors");
        let waiver = Waiver::new(&self.plan.configuration, survivors, view, keep);
        self.checker.on_recovery(kept);

        let lost: Vec<_> = self.nodes().filter(|node| !survivors.contains(node)).collect();
        lost.iter().for_each(|&node| self.wipe(node));
        let mut are_fenced = true;
        for &node in survivors {
            self.on_node(node, |world| {
                let stored = world.write_off(node, &lost);
                are_fenced &= matches!(stored, Ok(true));
                stored.map(drop)
            });
        }
        for &node in survivors.iter().filter(|_| are_fenced) {
            if !self.chance(mishap) {
                self.on_node(node, |world| world.overrule(node, waiver));
            }
        }
    }
}
