//! Random histories of one Kafka group, whose callers may be of any age.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use stamplog_proto::peer::KafkaPhase;
use stamplog_proto::peer::kafka_action::Request;

use super::kafka::member;
use super::properties::config;
use super::*;

const PROTOCOLS: [&[&str]; 4] = [&["x"], &["x", "y"], &["y", "x"], &["y"]];

/// A member, and how many generations it is behind.
type Who = (Index, i32);

#[derive(Clone, Debug)]
enum Step {
    Enter { instance: Option<u8>, protocols: usize },
    Rejoin(Index, usize),
    Leave(Index),
    Sync(Who),
    Commit(Who),
    CommitAlone,
    TimeOut { is_late: bool },
    Settle,
    NativeJoin,
    NativeLeave,
    Delete,
    Gap,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let who = || (any::<Index>(), prop_oneof![4 => Just(0), 1 => 1..3]);
    let step = prop_oneof![
        6 => (proptest::option::of(0..2u8), 0..4usize)
            .prop_map(|(instance, protocols)| Step::Enter { instance, protocols }),
        4 => (any::<Index>(), 0..4usize).prop_map(|(who, protocols)| Step::Rejoin(who, protocols)),
        6 => any::<Index>().prop_map(Step::Leave),
        3 => who().prop_map(Step::Sync),
        8 => who().prop_map(Step::Commit),
        1 => Just(Step::CommitAlone),
        3 => any::<bool>().prop_map(|is_late| Step::TimeOut { is_late }),
        4 => Just(Step::Settle),
        1 => Just(Step::NativeJoin),
        4 => Just(Step::NativeLeave),
        2 => Just(Step::Delete),
        1 => Just(Step::Gap),
    ];
    vec(step, 0..80)
}

struct World {
    log: Log,
    /// The latest last, with some that have gone.
    known: Vec<String>,
    position: Option<u64>,
    highest_generation: i32,
}

impl World {
    fn new() -> Self {
        Self {
            log: Log::new(false),
            known: vec!["0".into()],
            position: None,
            highest_generation: 0,
        }
    }

    fn generation(&self) -> i32 {
        self.log.group().map_or(0, |group| group.generation)
    }

    fn pick(&self, who: Index) -> String {
        who.get(&self.known[self.known.len().saturating_sub(4)..]).clone()
    }

    fn take(&mut self, step: &Step) {
        let (before, generation) = (self.log.classic(), self.generation());
        let (fresh, ids) = (self.log.op + 1, self.log.ids());
        let phase = before.as_ref().map(|classic| classic.phase);
        match *step {
            Step::Enter { instance, protocols } => {
                let id =
                    instance.map_or(fresh.to_string(), |instance| format!("{instance}/{fresh}"));
                let verdict = self.log.offer(member(&id, PROTOCOLS[protocols]), true);
                assert_eq!(verdict.is_ok(), self.log.ids().contains(&id));
                self.known.extend(verdict.map(|_| id));
            }
            Step::Rejoin(who, protocols) => {
                _ = self.log.offer(member(&self.pick(who), PROTOCOLS[protocols]), false);
                assert_eq!(self.log.ids(), ids);
            }
            Step::Leave(who) => {
                let id = self.pick(who);
                assert_eq!(self.log.depart(&id).is_empty(), ids.contains(&id));
                assert!(!self.log.ids().contains(&id));
            }
            Step::Sync((who, age)) => _ = self.log.sync(&self.pick(who), generation - age),
            Step::Commit((who, age)) if generation >= age => {
                let id = self.pick(who);
                let may = ids.contains(&id) && age == 0 && phase != Some(KafkaPhase::Syncing);
                assert_eq!(self.log.store(&id, generation - age, fresh).is_ok(), may);
                self.position = may.then_some(fresh).or(self.position);
            }
            Step::Commit(_) | Step::CommitAlone => {
                let may = ids.is_empty() && self.log.members().is_empty();
                assert_eq!(self.log.store("", -1, fresh).is_ok(), may);
                self.position = may.then_some(fresh).or(self.position);
            }
            Step::TimeOut { is_late } => {
                let at = before.as_ref().map_or(1, |classic| classic.phase_at);
                self.log.kafka(Request::EndJoining(at - u64::from(is_late))).unwrap();
                assert!(!is_late || self.log.classic() == before);
            }
            Step::Settle => self.settle(),
            Step::NativeJoin => {
                let verdict = self.log.run(fresh, joining(&[topic("t", 1, 2)]));
                assert_eq!(verdict.is_ok(), ids.is_empty());
            }
            Step::NativeLeave => self.log.members().into_iter().for_each(|id| self.log.leave(id)),
            Step::Delete => {
                let deleted = self.log.run(fresh, Action::Delete(DeleteAction {})).is_ok();
                self.position = self.position.filter(|_| !deleted);
            }
            Step::Gap => self.log.append(EntryKind::Gap, Vec::new()).unwrap(),
        }
        self.check(before, generation);
    }

    /// Members that do as they are asked always reach a stable group.
    fn settle(&mut self) {
        for member in self.log.classic().into_iter().flat_map(|it| it.members.into_values()) {
            if self.log.classic().unwrap().phase == KafkaPhase::Joining {
                self.log.offer(member, false).unwrap();
            }
        }
        if let Some(classic) = self.log.classic() {
            self.log.sync(&classic.leader, self.generation()).unwrap();
            assert_eq!(self.log.classic().unwrap().phase, KafkaPhase::Stable);
        }
    }

    fn check(&mut self, before: Option<Classic>, generation_before: i32) {
        assert_eq!(self.log.position((1, 0)), self.position);
        let (group, generation) = (self.log.group(), self.generation());
        let state = self.log.machine.state.borrow();
        let sums = group.map(|it| (it.member_count(), it.partition_count(), it.bytes()));
        assert_eq!((state.members, state.partitions, state.bytes), sums.unwrap_or_default());
        drop(state);

        let Some(classic) = self.log.classic() else { return };
        let instances: Vec<_> = classic.members().flat_map(|member| &member.instance_id).collect();
        assert_eq!(BTreeSet::from_iter(&instances).len(), instances.len());
        if classic.phase == KafkaPhase::Joining {
            assert!(classic.members().any(|member| !member.waits), "it waits for nobody");
            return;
        }
        assert!(classic.members.contains_key(&classic.leader));
        assert!(classic.members().all(|it| !it.waits && classic.metadata(it).is_some()));
        match before {
            // Within a generation nobody comes or goes, and no assignment changes its holder.
            Some(before) if generation == generation_before => {
                let places = |classic: &Classic| {
                    let place = |it: &stamplog_proto::peer::KafkaMember| {
                        let assigned =
                            (before.phase == KafkaPhase::Stable).then(|| it.assignment.clone());
                        (it.instance_id.clone().unwrap_or(it.member_id.clone()), assigned)
                    };
                    BTreeSet::from_iter(classic.members().map(place))
                };
                assert_eq!(places(&classic), places(&before));
            }
            _ => {
                assert!(generation > self.highest_generation, "generation {generation} came again");
                self.highest_generation = generation;
            }
        }
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_history_fences_by_generation_and_can_settle(steps in steps()) {
        let mut world = World::new();
        steps.iter().chain([&Step::Settle]).for_each(|step| world.take(step));
    }

    #[test]
    fn a_snapshot_after_every_step_changes_nothing(steps in steps()) {
        let (mut original, mut restored) = (World::new(), World::new());
        for step in &steps {
            original.take(step);
            restored.take(step);
            restored.log.machine = Coordinator::restore(&restored.log.machine.snapshot()).unwrap();
            prop_assert_eq!(original.log.group(), restored.log.group());
        }
        prop_assert_eq!(original.log.machine.snapshot(), restored.log.machine.snapshot());
    }

    #[test]
    fn a_damaged_snapshot_is_refused_or_usable(
        steps in steps(), damage in vec((any::<Index>(), 0..8u32), 20),
    ) {
        let mut world = World::new();
        steps.iter().for_each(|step| world.take(step));
        for mut log in world.log.damaged(damage) {
            for id in log.ids().iter().chain(&["0/new".into()]) {
                _ = log.offer(member(id, &["y", "x"]), true);
                _ = log.sync(id, world.generation());
                _ = log.store(id, world.generation(), 1);
            }
            log.ids().iter().for_each(|id| _ = log.depart(id));
        }
    }
}
