//! Flips bits in files, cuts them short and removes them, on running and stopped nodes.

use std::path::{Path, PathBuf};

use rand::RngExt;
use rand::seq::IndexedRandom;
use stamplog_storage::{GroupId, IDENTITY_FILES};
use stamplog_vsr::OpNumber;

use super::control::Cluster;
use super::disks::{Stored, StoredBase, StoredLog, is_redo};
use super::nodes::Life;
use super::plan::{DATA_DIR, Random, pick};
use super::survey::Survey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Damage {
    Flip,
    Truncate,
    Remove,
}

impl Cluster {
    /// Damages a log in `stored`, at `position` of its segment.
    pub(super) fn damage_entry(
        &mut self,
        node: usize,
        group: GroupId,
        stored: &Stored,
        damage: Damage,
        position: u64,
    ) {
        self.stage.ledger.borrow_mut().harm[node].on_hole(group, stored.entry.op);
        self.damage_file(node, &stored.path, damage, position);
    }

    /// Damages some of the files of a log's base. If that leaves it unreadable, it is a hole.
    pub(super) fn damage_base(
        &mut self,
        node: usize,
        group: GroupId,
        paths: &[PathBuf],
        damage: Damage,
        random: &mut Random,
    ) {
        let stage = self.stage.clone();
        let disk = &stage.disks[node];
        let before = StoredLog::of(disk, group).base;
        for path in paths {
            let len = disk.contents(path).expect("the base has that file").len();
            self.damage_file(node, path, damage, random.random_range(0..len as u64));
        }
        if !StoredLog::of(disk, group).base.is_whole {
            stage.ledger.borrow_mut().harm[node].on_hole(group, before.op);
        }
    }

    fn damage_file(&mut self, node: usize, path: &Path, damage: Damage, position: u64) {
        let (disk, name) = (&self.stage.disks[node], path.display());
        let (done, fault, what) = match damage {
            Damage::Flip => (
                disk.flip_byte(path, position),
                "flipped-bit",
                format!("a bit flips in byte {position} of {name}"),
            ),
            Damage::Truncate => (
                disk.truncate_file(path, position),
                "truncated-file",
                format!("{name} is cut to {position} bytes"),
            ),
            Damage::Remove => (disk.remove_file(path), "missing-file", format!("{name} vanishes")),
        };
        done.expect("the file has that byte");
        self.announce(fault, &format!("on node {node}, {what}"));
    }

    /// Damages some file of `node`, if there is one that it may. Only `reckless` passes the budget.
    pub(super) fn damage_any(
        &mut self,
        node: usize,
        damage: Damage,
        reckless: bool,
        random: &mut Random,
    ) -> Option<()> {
        if random.random_ratio(1, 3) && self.damage_redo(node, damage, random).is_some() {
            return Some(());
        }
        match random.random_ratio(2, 3) {
            true => self.damage_any_log(node, damage, reckless, random),
            false => self.damage_any_other(node, damage, reckless, random),
        }
    }

    /// After a power cut this may cost any `persisted` log its last entries, so the node counts as
    /// unsound until its next start. In the last frame it passes for a torn write, which is enough
    /// only within the budget. A lost end could not be told from a power cut, so a file is cut or
    /// removed only on a node that is down, and whose marks cover all that its logs hold.
    fn damage_redo(&mut self, node: usize, damage: Damage, random: &mut Random) -> Option<()> {
        let (stage, now) = (self.stage.clone(), self.now());
        let mut files = stage.disks[node].files();
        files.retain(|(path, _)| is_redo(path));
        let (path, _) = files.choose(random).filter(|_| !stage.plan.is_reckless)?;
        let used = stage.disks[node].contents(path).ok()?.iter().rposition(|byte| *byte != 0)?;
        let survey = Survey::take(&stage);
        survey.can_spare_node(node, stage.plan.spare_replicas()).then_some(())?;
        let mut marks = survey.journals[node].as_ref()?.groups.iter();
        let is_marked = marks.all(|(&group, record)| {
            record.state.mark >= StoredLog::of(&stage.disks[node], group).head()
        });
        let is_down = matches!(self.processes[node].life, Life::Down { .. });
        (damage == Damage::Flip || is_marked && is_down).then_some(())?;
        let ledger = &mut *stage.ledger.borrow_mut();
        ledger.harm[node].on_forgot(now);
        ledger.groups.iter().for_each(|&group| ledger.harm[node].on_hole(group, OpNumber(0)));
        self.damage_file(node, path, damage, random.random_range(0..=used as u64));
        Some(())
    }

    fn damage_any_log(
        &mut self,
        node: usize,
        damage: Damage,
        reckless: bool,
        random: &mut Random,
    ) -> Option<()> {
        let survey = Survey::take(&self.stage);
        let records = &survey.journals[node].as_ref()?.groups;
        let mut groups: Vec<_> = records.keys().copied().collect();
        groups.extend(self.stage.ledger.borrow().groups.repeat(2));
        let group = *groups.choose(random)?;
        let mark = records.get(&group).filter(|record| !record.deleting)?.state.mark;
        // The operator may go back to one replica, and keep this one before the scrub has read it.
        let plan = &self.stage.plan;
        let may_be_alone = !group.is_internal() && plan.founders.is_some() && plan.replicas == 1;
        let within_budget = !may_be_alone && survey.has_quorum(group, |other| other != node);
        let StoredLog { base, mut entries, .. } = StoredLog::of(&self.stage.disks[node], group);
        if base.is_whole && base.has_twin && random.random_ratio(1, 3) {
            let [a, b] = StoredBase::copies(group);
            // The loss of one copy needs no other node.
            let mut choices = vec![vec![a.clone()], vec![b.clone()], vec![a, b]];
            choices.extend(
                base.compacted_file.iter().flat_map(|(path, _)| vec![vec![path.clone()]; 2]),
            );
            let choice = random.random_range(0..choices.len());
            let is_allowed = choice < 2 || within_budget;
            (is_allowed || reckless).then_some(())?;
            self.stage.ledger.borrow_mut().over_budget |= !is_allowed;
            self.damage_base(node, group, &choices[choice], damage, random);
            return Some(());
        }
        (within_budget || reckless).then_some(())?;

        // Above the mark, a power cut would hide a lost end, and make a flip look like a torn write.
        // The second makes the replica suspect, which is enough while other replicas have the entry.
        if damage != Damage::Flip || !within_budget || reckless {
            entries.retain(|stored| stored.entry.op <= mark);
        }
        // Only the tail is read by a start, and only there can replicas differ.
        let from = entries.len().saturating_sub(pick(random, &[1, 10, usize::MAX]));
        let stored = entries[from..].choose(random)?;
        let in_header = random.random_ratio(1, 8);
        let position = random.random_range(if in_header { 0..52 } else { stored.bytes.clone() });
        self.stage.ledger.borrow_mut().over_budget |= !within_budget;
        self.damage_entry(node, group, stored, damage, position);
        Some(())
    }

    /// These files need no other node: each has a twin, or can be rebuilt.
    fn damage_any_other(
        &mut self,
        node: usize,
        damage: Damage,
        reckless: bool,
        random: &mut Random,
    ) -> Option<()> {
        let (stage, now) = (self.stage.clone(), self.now());
        let disk = &stage.disks[node];
        let kind = pick(
            random,
            &["/identity", "/journal/", "/page-cache", ".index", "/checkpoint", "/head"],
        );
        let mut files = disk.files();
        files.retain(|(path, len)| {
            *len > 0 && !is_redo(path) && path.to_string_lossy().contains(kind)
        });
        let mut paths = vec![files.choose(random)?.0.clone()];

        let mut ledger = stage.ledger.borrow_mut();
        let has_twin = match kind {
            "/identity" => {
                let [a, b] =
                    IDENTITY_FILES.map(|name| disk.contents(&Path::new(DATA_DIR).join(name)).ok());
                a == b
            }
            "/journal/" => ledger.harm[node].unmended_since.is_none(),
            _ => true,
        };
        (has_twin || reckless).then_some(())?;
        paths.extend(twin(&paths[0]).filter(|_| reckless && random.random_ratio(1, 4)));
        ledger.over_budget |= !has_twin || paths.len() > 1;
        ledger.harm[node].unmended_since = Some(now);
        match kind {
            "/page-cache" => ledger.harm[node].on_forgot(now),
            "/journal/" => self.audit.forget(node),
            _ => {}
        }
        for path in paths {
            // Most of a journal is zeros that nothing reads.
            let used = disk.contents(&path).ok()?.iter().rposition(|byte| *byte != 0)?;
            self.damage_file(node, &path, damage, random.random_range(0..=used as u64));
        }
        Some(())
    }
}

fn twin(path: &Path) -> Option<PathBuf> {
    match path.extension()?.to_str()? {
        "a" => Some(path.with_extension("b")),
        "b" => Some(path.with_extension("a")),
        _ => None,
    }
}
