//! Random histories of one group, in which transactions and checkpoints meet rebalances.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::checkpoints::Cut;
use super::properties::config;
use super::*;

#[derive(Clone, Copy, Debug)]
enum Step {
    Join,
    Leave(Index),
    Release,
    /// Under one of the latest ownerships, which may have ended.
    Commit(Index),
    Stage(Index),
    Conclude(Index, bool),
    Begin,
    Confirm(Index),
    Restore(Index),
    Gap,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        4 => Just(Step::Join),
        6 => any::<Index>().prop_map(Step::Leave),
        3 => Just(Step::Release),
        5 => any::<Index>().prop_map(Step::Commit),
        6 => any::<Index>().prop_map(Step::Stage),
        6 => any::<(Index, bool)>().prop_map(|(which, commits)| Step::Conclude(which, commits)),
        3 => Just(Step::Begin),
        9 => any::<Index>().prop_map(Step::Confirm),
        2 => any::<Index>().prop_map(Step::Restore),
        1 => Just(Step::Gap),
    ];
    vec(step, 0..60)
}

/// A log, and what it should hold by the rules alone. Each step has a number above all earlier ones,
/// which serves as its id, sequence, serial and position.
struct World {
    log: Log,
    /// The ownerships that members have read under, the latest last.
    read: Vec<Held>,
    positions: Cut,
    staged: Vec<(Held, u64)>,
    /// What members have confirmed of the checkpoint that is being taken.
    confirmed: Cut,
    /// By name.
    cuts: BTreeMap<String, Cut>,
}

impl World {
    fn new() -> Self {
        let (read, positions, staged, confirmed, cuts) = Default::default();
        Self { log: Log::new(false), read, positions, staged, confirmed, cuts }
    }

    /// An ownership, and whether it lasts.
    fn pick(&self, which: Index) -> (Held, bool) {
        let held = *which.get(&self.read[self.read.len().saturating_sub(4)..]);
        (held, self.log.held().iter().any(|now| Held { revoked: false, ..*now } == held))
    }

    fn take(&mut self, step: Step) {
        let (fresh, members) = (self.log.op + 1, self.log.members());
        match step {
            Step::Join => self.log.join(fresh, &[topic("t", 1, 3)]),
            Step::Leave(who) if !members.is_empty() => self.log.leave(*who.get(&members)),
            Step::Release => self.log.settle(),
            Step::Commit(which) if !self.read.is_empty() => {
                let (held, owns) = self.pick(which);
                assert_eq!(self.log.is_fenced(held, fresh, fresh), !owns);
                self.positions.extend(owns.then_some((held.partition, fresh)));
            }
            Step::Stage(which) if !self.read.is_empty() => {
                let (held, owns) = self.pick(which);
                assert_eq!(self.log.prepare(fresh, fresh, &[(held, fresh)]).is_ok(), owns);
                self.staged.extend(owns.then_some((held, fresh)));
            }
            Step::Conclude(which, commits) if !self.staged.is_empty() => {
                let (held, serial) = self.staged.remove(which.index(self.staged.len()));
                self.log.conclude(serial, commits);
                if commits {
                    let position = self.positions.entry(held.partition).or_default();
                    *position = serial.max(*position);
                }
            }
            Step::Begin => {
                let has_begun = self.log.begin(fresh, &fresh.to_string()).is_ok();
                self.confirmed.retain(|_, _| !has_begun);
            }
            Step::Confirm(who) if !members.is_empty() => self.confirm(*who.get(&members), fresh),
            Step::Restore(which) if !self.cuts.is_empty() => {
                let (name, cut) = self.cuts.iter().nth(which.index(self.cuts.len())).unwrap();
                let is_unused = members.is_empty() && self.staged.is_empty();
                assert_eq!(self.log.go_back(fresh, name).is_ok(), is_unused);
                if is_unused {
                    self.positions = cut.clone();
                }
            }
            Step::Gap => self.log.append(EntryKind::Gap, Vec::new()).unwrap(),
            _ => {}
        }
        self.check();
    }

    fn confirm(&mut self, member: u64, position: u64) {
        let Some(id) = self.log.marker(member) else { return };
        let all: Vec<_> = self.log.held_by(member).into_iter().map(|it| (it, position)).collect();
        self.log.confirm(member, id, &all);
        // It has read nothing of what it was given after the marker.
        let counted = all.iter().filter(|(held, _)| held.epoch < id);
        self.confirmed.extend(counted.map(|(held, _)| (held.partition, position)));
    }

    fn check(&mut self) {
        let Some(group) = self.log.group() else { return };
        let stored: Cut = group.positions.iter().map(|(p, stored)| (*p, stored.offset)).collect();
        assert_eq!(stored, self.positions);
        assert_eq!(self.log.machine.state.borrow().bytes, group.bytes());

        for held in self.log.held().into_iter().filter(|held| !held.revoked) {
            let mut same = self.staged.iter().filter(|(it, _)| it.partition == held.partition);
            assert!(same.all(|(it, _)| *it == held), "{held:?} reads from a position in doubt");
            if !self.read.contains(&held) {
                self.read.push(held);
            }
        }

        let awaited = group.taking().into_iter().flat_map(|it| &it.awaited);
        awaited.for_each(|&id| assert!(group.member(id).is_some(), "it waits for one that left"));
        for taken in group.taken() {
            let cut = self.log.cut(&taken.name).unwrap();
            match self.cuts.insert(taken.name.clone(), cut.clone()) {
                Some(earlier) => assert_eq!(cut, earlier),
                None => assert!(self.confirmed.iter().all(|(p, at)| cut.get(p) == Some(at))),
            }
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn only_commits_move_positions_and_nothing_moves_a_cut(steps in steps(), which: Index) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.take(step));

        // Once all have answered, nothing is held up.
        (0..world.staged.len()).for_each(|_| world.take(Step::Conclude(which, true)));
        world.log.members().into_iter().for_each(|member| world.confirm(member, 0));
        world.take(Step::Join);
        prop_assert_eq!(world.log.held().len(), 3);
        prop_assert!(world.log.group().unwrap().taking().is_none());
    }

    #[test]
    fn a_snapshot_after_every_step_changes_nothing(steps in steps()) {
        let (mut original, mut restored) = (World::new(), World::new());
        for step in steps {
            original.take(step);
            restored.take(step);
            restored.log.reload();
            prop_assert_eq!(original.log.group(), restored.log.group());
        }
        prop_assert_eq!(original.log.machine.snapshot(), restored.log.machine.snapshot());
    }
}
