//! Tells a shard's groups what is known of the nodes. A sleeping group has no other way to know.

use stamplog_storage::GroupId;
use stamplog_vsr::{Input, Message};

use super::{Phase, Result, Worker};
use crate::peer::wire::Addressed;

impl Worker {
    pub(super) fn update_willingness(&mut self) -> Result {
        let full = self.io.space.is_short();
        let willing = matches!(self.phase, Phase::Running) && !full;
        if (self.willing, self.full) == (willing, full) {
            return Ok(());
        }
        (self.willing, self.full) = (willing, full);
        self.step_all(&Input::Full(full))?;
        self.step_all(&Input::Willing(willing))
    }

    pub(super) fn on_peers_changed(&mut self) -> Result {
        let changed = self.io.peers.refresh(&self.io.context);
        if changed.is_empty() {
            return Ok(());
        }
        for (&id, group) in &mut self.groups {
            if group.record.configuration.nodes().iter().any(|node| changed.contains(node)) {
                self.touched.insert(id);
                group.tell_of_peers(&mut self.io)?;
                // The node may have restarted between two looks, and so seem never to have left.
                group.step(Input::Wake, &mut self.io)?;
            }
        }
        Ok(())
    }

    pub(super) fn follow_roster(&mut self) -> Result {
        self.io.peers.open_links(&self.io.context);
        self.touched.extend(self.groups.keys());
        self.groups.values_mut().try_for_each(|group| group.tell_of_incarnations(&mut self.io))
    }

    /// Gives a new group all that the shard knows of the nodes.
    pub(super) fn tell_of_nodes(&mut self, id: GroupId) -> Result {
        if let Some(group) = self.groups.get_mut(&id) {
            group.tell_of_incarnations(&mut self.io)?;
            group.tell_of_peers(&mut self.io)?;
        }
        self.step(id, Input::Full(self.full))?;
        self.step(id, Input::Willing(self.willing))
    }

    /// A stalled replica may have led backups that now sleep, and its node still answers them.
    pub(super) fn speak_for_stalled(&mut self) {
        for (&group, stalled) in &self.stalled {
            for &node in stalled.record.configuration.nodes() {
                self.io.peers.send(node, Addressed { group, message: Message::wake() });
            }
        }
    }
}
