//! Random histories of one group.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    /// The bits say which of the topics.
    Join(u8),
    Leave(Index),
    /// Of any ownership that there ever was, with any sequence: so most are late or repeated.
    Commit {
        of: Index,
        recent: bool,
        sequence: u64,
        release: bool,
    },
    Grow(usize),
    Recreate(usize),
    Seek,
    Settle,
}

fn steps(subscription: impl Strategy<Value = u8> + 'static) -> impl Strategy<Value = Vec<Step>> {
    let commit = (any::<Index>(), any::<bool>(), 1..6u64, any::<bool>())
        .prop_map(|(of, recent, sequence, release)| Step::Commit { of, recent, sequence, release });
    let step = prop_oneof![
        4 => subscription.prop_map(Step::Join),
        3 => any::<Index>().prop_map(Step::Leave),
        10 => commit,
        1 => (0..3usize).prop_map(Step::Grow),
        1 => (0..3usize).prop_map(Step::Recreate),
        1 => Just(Step::Seek),
        2 => Just(Step::Settle),
    ];
    vec(step, 0..40)
}

/// A log, and what its positions should be by the rules alone.
struct World {
    log: Log,
    topics: [TopicShape; 3],
    ever_held: BTreeSet<Held>,
    positions: BTreeMap<Partition, u64>,
    last_sequence: BTreeMap<(Partition, u64), u64>,
}

impl World {
    fn new(sizes: [u32; 3]) -> Self {
        let topics = [0, 1, 2].map(|n| topic(&n.to_string(), 1 + n as u64, sizes[n]));
        let (ever_held, positions, last_sequence) = Default::default();
        Self { log: Log::new(false), topics, ever_held, positions, last_sequence }
    }

    fn take(&mut self, step: &Step) {
        let (before, members) = (self.log.held(), self.log.members());
        let versions = self.log.group();
        let fresh = self.log.op + 100;
        let mut left = None;
        match *step {
            Step::Join(bits) => {
                let topics = (0..3).filter(|n| bits >> n & 1 == 1).map(|n| self.topics[n].clone());
                self.log.join(fresh, &topics.collect::<Vec<_>>());
            }
            Step::Leave(which) if !members.is_empty() => {
                left = Some(*which.get(&members));
                self.log.leave(*which.get(&members));
            }
            Step::Commit { of, recent, sequence, release } if !before.is_empty() => {
                let ever: Vec<_> = self.ever_held.iter().copied().collect();
                self.commit(
                    *of.get(if recent { &before } else { &ever }),
                    &before,
                    sequence,
                    release,
                );
            }
            Step::Grow(n) => {
                self.topics[n].partitions += 2;
                self.log.follow(&self.topics, &[]);
            }
            Step::Recreate(n) => {
                let old = std::mem::replace(&mut self.topics[n].id, fresh);
                self.positions.retain(|(topic, _), _| *topic != old);
                self.log.follow(&self.topics, &[old]);
            }
            Step::Seek => {
                let sought = self.log.run(fresh, seeking(self.topics[0].clone(), fresh)).is_ok();
                assert_eq!(sought, members.is_empty());
                self.positions.extend(sought.then_some(((self.topics[0].id, 0), fresh)));
            }
            Step::Settle => self.log.settle(),
            _ => {}
        }

        let after = self.log.held();
        self.ever_held.extend(&after);
        let Some(group) = self.log.group() else { return };
        let stored: BTreeMap<_, _> = group.positions.iter().map(|(p, o)| (*p, o.offset)).collect();
        assert_eq!(stored, self.positions);
        self.check_owners(&group, &after);
        // Nobody loses a partition that it has not released, so no two ever read the same one.
        if !matches!(step, Step::Commit { release: true, .. } | Step::Settle) {
            let exists = |held: &&Held| self.topics.iter().any(|t| t.id == held.partition.0);
            for &held in before.iter().filter(exists).filter(|held| Some(held.member) != left) {
                assert!(after.contains(&held) || after.contains(&Held { revoked: true, ..held }));
            }
        }
        for member in versions.iter().flat_map(Group::members).filter(|m| Some(m.id) != left) {
            let of = |all: &[Held]| -> Vec<_> {
                all.iter().copied().filter(|held| held.member == member.id).collect()
            };
            let version = group.member(member.id).unwrap().version;
            assert_eq!(version > member.version, of(&before) != of(&after));
        }
    }

    fn commit(&mut self, held: Held, current: &[Held], sequence: u64, release: bool) {
        let owns = current.iter().any(|now| Held { revoked: held.revoked, ..*now } == held);
        let (position, last) =
            (self.log.op, self.last_sequence.entry((held.partition, held.epoch)));
        let last = last.or_default();
        let refused = self.log.commit(held, sequence, Some(position), release);
        assert_eq!(refused.fenced.is_empty(), owns);
        assert_eq!(refused.superseded.is_empty(), !owns || sequence > *last);
        if owns && sequence > *last {
            *last = sequence;
            self.positions.insert(held.partition, position);
        }
    }

    /// Each subscribed partition has exactly one owner, which subscribes to it.
    fn check_owners(&self, group: &Group, held: &[Held]) {
        let reads =
            |member, topic: &TopicShape| group.member(member).unwrap().topics.contains(&topic.name);
        let mut expected = Vec::new();
        for topic in self.topics.iter().filter(|t| group.members().any(|m| reads(m.id, t))) {
            expected.extend((0..topic.partitions).map(|partition| (topic.id, partition)));
            assert!(
                held.iter().all(|held| held.partition.0 != topic.id || reads(held.member, topic))
            );
        }
        let mut owned: Vec<_> = held.iter().map(|held| held.partition).collect();
        owned.sort();
        expected.sort();
        assert_eq!(owned, expected);
    }

    fn loads(&self) -> BTreeMap<u64, usize> {
        self.log.members().into_iter().map(|id| (id, self.log.held_by(id).len())).collect()
    }
}

pub(super) fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_history_keeps_one_owner_and_fences_the_rest(
        sizes in [1..6u32, 1..6u32, 1..6u32], steps in steps(1..8u8),
    ) {
        let mut world = World::new(sizes);
        steps.iter().chain([&Step::Settle]).for_each(|step| world.take(step));

        // Nobody holds a partition that a subscriber with two fewer could take.
        let (loads, group) = (world.loads(), world.log.group());
        for held in world.log.held() {
            let topic = world.topics.iter().find(|topic| topic.id == held.partition.0).unwrap();
            for other in group.iter().flat_map(Group::members) {
                let could_take = other.topics.contains(&topic.name);
                prop_assert!(!could_take || loads[&held.member] <= loads[&other.id] + 1);
            }
        }
    }

    #[test]
    fn a_join_or_a_leave_moves_only_what_must_move(
        sizes in [1..9u32, 1..9u32, 1..9u32], steps in steps(Just(7)), leaver in any::<Index>(),
    ) {
        let mut world = World::new(sizes);
        steps.iter().chain([&Step::Join(7), &Step::Settle]).for_each(|step| world.take(step));
        for step in [Step::Join(7), Step::Leave(leaver)] {
            let (before, loads) = (world.log.held(), world.loads());
            world.take(&step);
            world.take(&Step::Settle);
            let (after, now) = (world.log.held(), world.loads());
            prop_assert!(now.values().max().unwrap() - now.values().min().unwrap() <= 1);

            let moved = before.iter().filter(|held| !after.contains(held)).count();
            let must = match loads.iter().find(|(id, _)| !now.contains_key(id)) {
                Some((_, &of_leaver)) => of_leaver,
                None => before.len() / now.len(),
            };
            prop_assert_eq!(moved, must);
        }
    }

    #[test]
    fn a_restored_snapshot_goes_on_like_its_original(steps in steps(1..8u8), at in any::<Index>()) {
        let (mut original, mut restored) = (World::new([3, 2, 1]), World::new([3, 2, 1]));
        for (index, step) in steps.iter().enumerate() {
            if index == at.index(steps.len()) {
                restored.log.machine = Coordinator::restore(&original.log.machine.snapshot()).unwrap();
            }
            original.take(step);
            restored.take(step);
        }
        let (original, restored) = (original.log.machine.watch(), restored.log.machine.watch());
        let (original, restored) = (original.borrow(), restored.borrow());
        prop_assert_eq!((&original.groups, &original.seen), (&restored.groups, &restored.seen));
        prop_assert_eq!((original.members, original.partitions), (restored.members, restored.partitions));
    }

    #[test]
    fn a_damaged_snapshot_is_refused_or_usable(
        steps in steps(1..8u8), damage in vec((any::<Index>(), 0..8u32), 20),
    ) {
        let mut world = World::new([3, 2, 1]);
        steps.iter().for_each(|step| world.take(step));
        for mut log in world.log.damaged(damage) {
            let _ = log.run(u64::MAX, joining(&world.topics));
            log.held().into_iter().for_each(|held| _ = log.commit(held, 9, Some(1), true));
            log.members().into_iter().for_each(|id| _ = log.run(id, Action::Leave(LeaveAction {})));
        }
    }
}
