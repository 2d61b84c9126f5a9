//! Faults that destroy what a disk holds, and the budget for them.

use std::path::{Path, PathBuf};

use stamplog_storage::Seek;
use stamplog_vsr::{Incarnation, NodeId};

use super::{Fault, Moment};
use crate::protocol::node::{DATA_DIR, Harm};
use crate::protocol::paths;
use crate::protocol::plan::pick;
use crate::protocol::world::World;

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

fn is_journal(path: &Path) -> bool {
    path.starts_with(Path::new(DATA_DIR).join("journal"))
}

impl World {
    /// Finds out which damage has been repaired.
    pub(in crate::protocol) fn examine_logs(&mut self) {
        for node in self.nodes() {
            let machine = &mut self.machines[node.0 as usize];
            // The next base may be made of files that no scan sees yet.
            if machine.running().is_some_and(|group| !group.has_cut_pending())
                && !machine.process().upkeep.is_writing
            {
                self.checker.examine(node, machine.weak_copy);
            }
        }
    }

    pub(in crate::protocol) fn is_impaired(&self, node: NodeId) -> bool {
        let machine = &self[node];
        machine.may_be_suspect || machine.harm.whole_journal || self.checker.is_damaged(node)
    }

    /// Whether `node` may be wiped or damaged now. If it may, the caller must do it.
    fn may_ruin(&mut self, node: NodeId) -> bool {
        let sound = self.peers_of(node).filter(|&peer| !self.is_impaired(peer)).count();
        if sound >= self.plan.configuration.quorum() {
            return true;
        }
        if self.plan.mix.over_budget && !std::mem::replace(&mut self.checker.is_over_budget, true) {
            self.trace.reach_at(node, paths::OVER_BUDGET);
        }
        self.plan.mix.over_budget
    }

    pub(super) fn strike_wipe(&mut self, node: NodeId) {
        if self.may_ruin(node) {
            self.wipe(node);
        }
    }

    pub(in crate::protocol) fn wipe(&mut self, node: NodeId) {
        self.note(node, "wipe");
        self.end_process(node, true);
        self.checker.on_wipe(node);
        let machine = &mut self[node];
        machine.disk.wipe();
        (machine.is_founded, machine.harm) = (false, Harm::default());
        let next = machine.incarnation_of(node).next();
        machine.incarnations.fill(Incarnation(1));
        machine.incarnations[node.0 as usize] = next;
    }

    pub(super) fn lose_journal(&mut self, node: NodeId) {
        if !self[node].is_founded || !self.may_ruin(node) {
            return;
        }
        self.note(node, "lost journal");
        self.end_process(node, false);
        let machine = &mut self[node];
        machine.harm.whole_journal = true;
        for (path, _) in machine.disk.files().iter().filter(|(path, _)| is_journal(path)) {
            machine.disk.remove_file(path).expect("it was listed");
        }
    }

    /// Whether damage to this file counts against the budget: entries, compacted records, and the
    /// second copy of a base. Every other file has a spare, or can be rebuilt.
    fn is_vital(&self, node: NodeId, path: &Path) -> bool {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let copy = name.strip_prefix("base.");
        has_extension(path, "log") || copy.is_some_and(|c| !c.starts_with(self[node].weak_copy))
    }

    pub(super) fn damage(&mut self, node: NodeId, fault: Fault) {
        let Some((path, len)) = self.choose_file(node) else { return };
        if self.is_vital(node, &path) && !self.may_ruin(node) {
            return;
        }
        // One copy alone would seldom meet the other.
        let twin = path.with_extension(self[node].weak_copy);
        let is_second_copy = self.is_vital(node, &path) && !has_extension(&path, "log");
        if is_second_copy && self[node].disk.contents(&twin).is_ok() && self.chance(0.7) {
            self.spoil(node, Fault::RemoveFile, twin, 0);
        }
        let position = self.choose_byte(node, &path, len);
        self.spoil(node, fault, path, position);
    }

    /// Damages an entry of which a peer has a rival from another view, and offers it that peer.
    pub(super) fn rot_at_fork(&mut self, node: NodeId) {
        let Some((peer, op)) = self.checker.fork_of(node) else { return };
        let Some((path, bytes)) = self.checker.place_of(node, op) else { return };
        if !self.may_ruin(node) {
            return;
        }
        let position = bytes.start + self.up_to(bytes.end - bytes.start - 1);
        self.spoil(node, Fault::FlipBit, path, position);
        self.tether(peer, node);
        if self[node].running().is_some() && self.chance(0.6) {
            // As a read for a backup would.
            let job = self[node].group().log.read_job(Seek::Op(op), op, 0);
            if let Err(error) = job.run() {
                self.report_read(node, &error);
            }
        } else {
            self.crash([node], "kill", false);
        }
    }

    fn spoil(&mut self, node: NodeId, fault: Fault, path: PathBuf, position: u64) {
        let disk = &self[node].disk;
        let (name, done) = match fault {
            Fault::FlipBit => ("flipped bit", disk.flip_byte(&path, position)),
            Fault::TruncateFile => ("truncated file", disk.truncate_file(&path, position)),
            _ => ("missing file", disk.remove_file(&path)),
        };
        done.expect("the file was listed");
        let mark = self.checker.mark_of(node);
        let place = format_args!(" {}, byte {position}, with mark {mark}", path.display());
        self.trace.fault(node, name, place);

        let is_vital = self.is_vital(node, &path);
        let harm = &mut self[node].harm;
        harm.journal_copy |= is_journal(&path);
        harm.head_note |= path.ends_with("head");
        harm.identity |= path.file_stem().is_some_and(|stem| stem == "identity");
        if has_extension(&path, "index") {
            harm.index = Some(path);
        } else if is_vital {
            self.checker.on_damage(node);
        }
        self.aim(node, Moment::Damage);
    }

    fn choose_file(&mut self, node: NodeId) -> Option<(PathBuf, u64)> {
        let machine = &self[node];
        let strong_copy = if machine.weak_copy == "a" { "b" } else { "a" };
        let mut files = machine.disk.files();
        files.retain(|(path, len)| {
            let is_base = path.file_stem().is_some_and(|stem| stem == "base");
            machine.is_founded && *len > 0 && (is_base || !has_extension(path, strong_copy))
        });
        let (segments, others): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|(path, _)| has_extension(path, "log"));
        let mut files = if self.chance(0.7) { segments } else { others };
        let last = files.len().checked_sub(1)?;
        let index = if self.chance(0.3) { last } else { self.up_to(last as u64) as usize };
        Some(files.swap_remove(index))
    }

    fn choose_byte(&mut self, node: NodeId, path: &Path, mut len: u64) -> u64 {
        // Most of a journal is the zeros that it has reserved.
        if is_journal(path) {
            let bytes = self[node].disk.contents(path).expect("the file was listed");
            len = bytes.iter().rposition(|&byte| byte != 0).map_or(len, |last| last as u64 + 1);
        }
        let entry_bytes = self.plan.workload.payload_bytes as u64 + 64;
        let reach = pick(&mut self.random, &[len, len, 3 * entry_bytes]).min(len);
        len - 1 - self.up_to(reach - 1)
    }
}
