//! Random histories of one transactional id, whose requests may be of any age.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use stamplog_proto::peer::{ProducerEpoch, StoredTransaction, transaction_action};
use stamplog_proto::v1::TransactionState::{self, Aborting, Committing, Open, Preparing};

use super::properties::config;
use super::transactions::TIMEOUT_MS;
use super::*;

/// Most name a sender or a serial by how many have followed it.
#[derive(Clone, Copy, Debug)]
enum Step {
    /// With this session, or as a Kafka producer for 0.
    Open(u64),
    Announce(usize, u32),
    Enlist(usize, u32),
    End(usize, bool),
    Decide(usize, bool),
    Complete(usize),
    Close(usize),
    Gap,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let age = || prop_oneof![3 => Just(0usize), 1 => 1..3usize];
    let step = prop_oneof![
        3 => prop_oneof![1 => Just(0u64), 2 => 1..6u64].prop_map(Step::Open),
        4 => (age(), 0..2u32).prop_map(|(age, partition)| Step::Announce(age, partition)),
        6 => (age(), 0..2u32).prop_map(|(age, partition)| Step::Enlist(age, partition)),
        8 => (age(), prop::bool::weighted(0.7)).prop_map(|(age, commit)| Step::End(age, commit)),
        8 => (age(), prop::bool::weighted(0.7)).prop_map(|(age, commit)| Step::Decide(age, commit)),
        8 => age().prop_map(Step::Complete),
        1 => age().prop_map(Step::Close),
        1 => Just(Step::Gap),
    ];
    vec(step, 0..80)
}

fn aged<T: Copy + Default>(all: &[T], age: usize) -> T {
    all.iter().rev().nth(age).copied().unwrap_or_default()
}

struct World {
    log: Log,
    /// Each session with each epoch that it was given, the latest last.
    senders: Vec<(u64, ProducerEpoch)>,
    serials: Vec<u64>,
    /// By serial, as last seen.
    states: BTreeMap<u64, TransactionState>,
    /// The producer ids and epochs that Stamplog's own producers have had transactions under.
    used: BTreeSet<(i64, i32)>,
}

impl World {
    fn new() -> Self {
        let (senders, serials, states, used) = Default::default();
        Self { log: Log::new(false), senders, serials, states, used }
    }

    fn transaction(&self) -> Option<StoredTransaction> {
        self.log.producer()?.0.open
    }

    /// Gives the request's refusal, if any.
    fn take(&mut self, step: Step) -> Option<ErrorCode> {
        let before = self.transaction();
        let current = self.log.producer().map(|producer| producer.current());
        let (sender, serial) = (|age| aged(&self.senders, age), |age| aged(&self.serials, age));
        let is_late = match step {
            Step::Announce(age, _) | Step::Enlist(age, _) | Step::End(age, _) => {
                Some(sender(age).1) != current
            }
            Step::Decide(age, _) | Step::Complete(age) => {
                Some(serial(age)) != before.as_ref().map(|it| it.serial)
            }
            Step::Open(_) | Step::Close(_) | Step::Gap => false,
        };
        let log = &mut self.log;
        let refusal = match step {
            Step::Open(session) => {
                log.transact(session, None, transaction_action::Step::Open(TIMEOUT_MS)).err()
            }
            Step::Announce(age, at) => log.announce(sender(age).1, at..at + 1).err(),
            Step::Enlist(age, partition) => log.enlist(sender(age).1, partition).err(),
            Step::End(age, commit) => log.end(sender(age).0, sender(age).1, commit).err(),
            Step::Close(age) => {
                log.transact(sender(age).0, None, transaction_action::Step::Close(true)).err()
            }
            Step::Decide(age, commits) => {
                log.decide(serial(age), commits);
                None
            }
            Step::Complete(age) => {
                log.complete(serial(age));
                None
            }
            Step::Gap => {
                log.append(EntryKind::Gap, Vec::new()).unwrap();
                None
            }
        };
        if is_late || refusal.is_some() {
            assert_eq!(self.transaction(), before, "{step:?} has touched the transaction");
        }
        self.check(step, before);
        refusal
    }

    fn check(&mut self, step: Step, before: Option<StoredTransaction>) {
        let after = self.transaction();
        if let Some(gone) =
            before.filter(|it| Some(it.serial) != after.as_ref().map(|it| it.serial))
        {
            assert!(!is_undecided(&gone) && matches!(step, Step::Complete(_)), "{gone:?} is gone");
        }
        let Some(producer) = self.log.producer() else { return };
        let sender = (producer.0.session, producer.current());
        if self.senders.last() != Some(&sender) {
            self.senders.push(sender);
        }

        let Some(transaction) = after else { return };
        let (serial, state) = (transaction.serial, transaction.state());
        match (self.states.insert(serial, state), state) {
            (None, Open | Preparing | Aborting) => {
                self.serials.push(serial);
                let ProducerEpoch { id, epoch } = transaction.producer.unwrap();
                assert!(sender.0 == 0 || self.used.insert((id, epoch)), "an epoch is used twice");
            }
            (Some(Open), Preparing | Aborting) | (Some(Preparing), Committing | Aborting) => {}
            (last, _) => assert_eq!(last, Some(state), "after {step:?}"),
        }
        assert_eq!(self.log.machine.state.borrow().producers().is_ending(serial), state != Open);
    }

    /// With the indexes and sums that a snapshot leaves out.
    fn producers(&self) -> String {
        format!("{:?}", self.log.machine.state.borrow().producers())
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_transaction_only_moves_forward_and_can_always_be_ended(steps in steps()) {
        let mut world = World::new();
        for step in steps.into_iter().chain([Step::Decide(0, false), Step::Complete(0)]) {
            world.take(step);
        }
        prop_assert_eq!(world.transaction(), None);
    }

    #[test]
    fn a_snapshot_after_every_step_changes_nothing(steps in steps()) {
        let (mut original, mut restored) = (World::new(), World::new());
        for step in steps {
            prop_assert_eq!(original.take(step), restored.take(step));
            restored.log.reload();
            prop_assert_eq!(original.producers(), restored.producers());
        }
    }

    #[test]
    fn a_damaged_snapshot_is_refused_or_its_id_can_be_taken_over(
        steps in steps(), damage in vec((any::<Index>(), 0..8u32), 20),
    ) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| _ = world.take(step));
        for mut log in world.log.damaged(damage) {
            let answer = log.transact(u64::MAX, None, transaction_action::Step::Open(TIMEOUT_MS));
            prop_assert!(answer.is_ok(), "{:?}", answer);
        }
    }
}
