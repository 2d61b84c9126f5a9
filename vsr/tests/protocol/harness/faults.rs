//! What can be done to a node or a link. A node that a fault has stopped stays down until it is
//! started again.

use stamplog_vsr::{Ending, Incarnation, Input, NodeId, Suspicion, Waiver};

use super::Cluster;
use super::trace::{Line, name};

impl Cluster {
    pub(crate) fn note(&mut self, id: NodeId, fault: String) {
        self.trace.push(id, Line::Fault(fault));
    }

    /// Ends the process, and the saves that it had under way. The page cache stays.
    pub(crate) fn kill(&mut self, id: NodeId) {
        self.note(id, "kill".into());
        self[id].process = None;
        self[id].disk.abandon();
    }

    /// Kills the process in the middle of an append.
    pub(crate) fn kill_while_writing(&mut self, id: NodeId) {
        self.kill(id);
        self[id].disk.ending.get_or_insert(Ending::Short);
    }

    pub(crate) fn restart(&mut self, id: NodeId) {
        self.kill(id);
        self.start(id);
    }

    /// Lets the oldest `count` saves reach the disk, and kills the process before it hears of it.
    pub(crate) fn kill_after_saves(&mut self, id: NodeId, count: usize) {
        self[id].disk.finish_saves(count);
        self.kill(id);
    }

    /// Everything unsynced is lost, without a trace.
    pub(crate) fn cut_power(&mut self, id: NodeId) {
        self.cut_power_keeping(id, 0, Ending::Clean);
    }

    pub(crate) fn cut_power_keeping(&mut self, id: NodeId, unsynced: usize, ending: Ending) {
        self.kill(id);
        self.note(id, format!("power cut, keeping {unsynced} unsynced entries, {ending:?}"));
        self[id].disk.lose_power(unsynced);
        self.spoil_ending(id, ending);
    }

    /// Only the first `kept` entries of the log are left whole, synced or not.
    pub(crate) fn damage(&mut self, id: NodeId, kept: usize, ending: Ending) {
        self.kill(id);
        self.note(id, format!("damage, keeping {kept} entries, {ending:?}"));
        self[id].disk.lose_all_but(kept);
        self.spoil_ending(id, ending);
    }

    fn spoil_ending(&mut self, id: NodeId, ending: Ending) {
        let disk = &mut self[id].disk;
        if ending != Ending::Clean && disk.ending != Some(Ending::Broken) {
            disk.ending = Some(ending);
        }
    }

    pub(crate) fn wipe(&mut self, id: NodeId) {
        self.kill(id);
        self.note(id, "wipe".into());
        let node = &mut self[id];
        let next = node.incarnation().next();
        node.disk.wipe();
        node.introduced.clear();
        node.incarnations.fill(Incarnation(1));
        node.incarnations[id.0 as usize] = next;
    }

    /// The nodes are gone for good, and the others are told to take them back only empty.
    pub(crate) fn give_up(&mut self, lost: &[NodeId]) {
        lost.iter().for_each(|&id| self.wipe(id));
        for id in self.ids().filter(|id| !lost.contains(id)) {
            for &gone in lost {
                self.store_incarnation(id, gone, self[gone].incarnation());
            }
        }
    }

    /// The operator lets the group go on with `voters`.
    pub(crate) fn overrule(&mut self, voters: &[NodeId], keeps_uncommitted: bool) {
        let view = voters.iter().map(|&id| self.view(id)).max().expect("there are voters");
        let waiver = Waiver::new(&self.configuration, voters, view, keeps_uncommitted);
        self.checker.on_overrule(waiver);
        voters.iter().for_each(|&id| self.input(id, Input::Overrule(waiver)));
    }

    /// Why `id` would be suspect after a restart, if it would.
    pub(crate) fn stored_suspicion(&self, id: NodeId) -> Option<Suspicion> {
        match self[id].disk.state_after_restart(self.durability) {
            Some(state) => state.suspicion,
            None => (!self.is_founder(id)).then_some(Suspicion::Wiped),
        }
    }

    /// Nothing more gets from `from` to `to`. The other direction is left as it is.
    pub(crate) fn block(&mut self, from: NodeId, to: NodeId) {
        self.note(from, format!("cannot send to {}", name(to)));
        self.network.blocked.insert((from, to));
    }

    pub(crate) fn separate(&mut self, one: NodeId, other: NodeId) {
        self.block(one, other);
        self.block(other, one);
    }

    pub(crate) fn join(&mut self, one: NodeId, other: NodeId) {
        self.note(one, format!("joined to {}", name(other)));
        self.network.blocked.retain(|&link| link != (one, other) && link != (other, one));
    }

    pub(crate) fn isolate(&mut self, id: NodeId) {
        self.ids().filter(|&peer| peer != id).for_each(|peer| self.separate(id, peer));
    }

    /// Repairs all links of `id`, even those to a node that was isolated too.
    pub(crate) fn reconnect(&mut self, id: NodeId) {
        self.note(id, "reconnected".into());
        self.network.blocked.retain(|&(from, to)| from != id && to != id);
    }
}
