//! The state against a model of the coordinator, whose messages come late or not at all.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use stamplog_proto::v1::{AssignedPartition, AssignedTopic, CheckpointMarker};

use super::*;

const TOPIC: u64 = 7;
const PARTITIONS: u32 = 3;

fn state(auto_commit: bool) -> State {
    State::new([(TOPIC, "default/t".into())].into(), auto_commit)
}

fn assignment(version: u64, topic_id: u64, partitions: Vec<AssignedPartition>) -> Assignment {
    let topics = vec![AssignedTopic {
        topic: "default/t".into(),
        topic_id,
        partitions,
        first_partitions: PARTITIONS,
    }];
    Assignment { version, topics, checkpoint: None }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Give(u32),
    Revoke(u32),
    Expel,
    /// An assignment arrives, which is this many behind the latest.
    Hear(usize),
    Start,
    Deliver(u32),
    Next,
    Remember,
    HandBack,
    Commit {
        remembered: bool,
    },
    ReleaseArrives,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        4 => (0..PARTITIONS).prop_map(Step::Give),
        3 => (0..PARTITIONS).prop_map(Step::Revoke),
        1 => Just(Step::Expel),
        6 => (0..3usize).prop_map(Step::Hear),
        5 => Just(Step::Start),
        9 => (0..PARTITIONS).prop_map(Step::Deliver),
        9 => Just(Step::Next),
        2 => Just(Step::Remember),
        2 => Just(Step::HandBack),
        4 => any::<bool>().prop_map(|remembered| Step::Commit { remembered }),
        4 => Just(Step::ReleaseArrives),
    ];
    proptest::collection::vec(step, 0..300)
}

#[derive(Default)]
struct World {
    auto_commit: bool,
    session: u64,
    version: u64,
    owned: BTreeMap<u32, AssignedPartition>,
    stored: BTreeMap<u32, u64>,
    sent: Vec<Assignment>,
    starting: VecDeque<Claim>,
    releasing: VecDeque<Commit>,
    /// What the consumer fetches, and from where.
    fetching: BTreeMap<u32, u64>,
    /// What the application has been told that it owns.
    known: Vec<u32>,
    /// The end of what it has been given, over all its memberships.
    processed: BTreeMap<u32, u64>,
    remembered: Position,
}

impl World {
    fn publish(&mut self) {
        self.version += 1;
        let listed = |it: &AssignedPartition| AssignedPartition {
            position: self.stored.get(&it.partition).copied(),
            ..*it
        };
        self.sent.push(assignment(self.version, TOPIC, self.owned.values().map(listed).collect()));
    }

    fn store(&mut self, (session, commit): &Commit) {
        let partition = commit.partition;
        let is_owner = self.owned.get(&partition).is_some_and(|it| it.epoch == commit.epoch);
        if *session == self.session && is_owner {
            if let Some(position) = commit.position {
                assert!(position <= self.processed.get(&partition).copied().unwrap_or(0), "skips");
                assert!(self.stored.insert(partition, position) <= Some(position), "goes back");
            }
            if commit.release {
                self.owned.remove(&partition);
                self.publish();
            }
        }
    }

    fn step(&mut self, state: &mut State, step: Step) {
        match step {
            Step::Give(partition) if !self.owned.contains_key(&partition) => {
                let owned =
                    AssignedPartition { partition, epoch: self.version, ..Default::default() };
                self.owned.insert(partition, owned);
                self.publish();
            }
            Step::Revoke(partition) if self.owned.contains_key(&partition) => {
                self.owned.entry(partition).and_modify(|owned| owned.revoked = true);
                self.publish();
            }
            Step::Expel => {
                self.session += 1;
                (self.owned, self.sent, self.fetching) = Default::default();
                state.on_fenced();
            }
            Step::Hear(behind) if behind < self.sent.len() => {
                let heard = &self.sent[self.sent.len() - 1 - behind];
                let changes = state.on_assignment(self.session, heard).unwrap();
                self.fetching.retain(|&partition, _| !changes.stop.contains(&(TOPIC, partition)));
                self.starting.extend(changes.start);
            }
            Step::Start => {
                let Some(claim) = self.starting.pop_front() else { return };
                let start = claim.stored.unwrap_or(0);
                if state.on_started(&claim, start..u64::MAX) {
                    assert_eq!(self.fetching.insert(claim.key.1, start), None, "is read twice");
                }
            }
            Step::Deliver(partition) if state.notices.is_empty() => {
                let Some(next) = self.fetching.get_mut(&partition) else { return };
                assert!(self.known.contains(&partition) && self.owned.contains_key(&partition));
                *next += 1;
                state.on_delivered((TOPIC, partition), *next);
                let processed = self.processed.entry(partition).or_default();
                *processed = (*next).max(*processed);
            }
            Step::Next => self.next(state),
            Step::Remember => self.remembered = state.position(|_| PARTITIONS),
            Step::HandBack => state.hand_back(&self.remembered, false),
            Step::Commit { remembered } => {
                let commits = state.uncommitted(remembered.then_some(&self.remembered));
                commits.iter().for_each(|commit| self.store(commit));
                state.on_committed(&commits);
                for (partition, &next) in self.fetching.iter().filter(|_| !remembered) {
                    assert!(self.auto_commit || self.stored.get(partition).unwrap_or(&0) == &next);
                }
            }
            Step::ReleaseArrives => self.releasing.pop_front().iter().for_each(|it| self.store(it)),
            _ => {}
        }
    }

    fn next(&mut self, state: &mut State) {
        for release in state.take_releases() {
            assert!(!self.known.contains(&release.1.partition), "released without a word");
            assert!(self.auto_commit || release.1.position.is_none(), "committed unasked");
            self.releasing.push_back(release);
        }
        match state.take_notice() {
            Some(ConsumerEvent::Assigned(partitions)) => {
                assert!(partitions.iter().all(|it| !self.known.contains(&it.partition)));
                self.known.extend(partitions.iter().map(|it| it.partition));
            }
            Some(ConsumerEvent::Revoked(partitions) | ConsumerEvent::Lost(partitions)) => {
                assert!(partitions.iter().all(|it| self.known.contains(&it.partition)));
                self.known.retain(|&known| partitions.iter().all(|it| it.partition != known));
            }
            _ => {}
        }
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(7400), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn no_commit_skips_a_record_and_every_rebalance_ends(steps in steps(), auto_commit: bool) {
        let (mut world, mut state) = (World { auto_commit, ..World::default() }, state(auto_commit));
        let calm = [Step::Hear(0), Step::Next, Step::Start, Step::ReleaseArrives];
        for step in steps.into_iter().chain(calm.repeat(100)) {
            world.step(&mut state, step);
        }
        prop_assert!(world.owned.values().all(|owned| !owned.revoked));
        prop_assert!(world.fetching.keys().eq(world.owned.keys()));
        world.known.sort();
        prop_assert!(world.known.iter().eq(world.owned.keys()));
    }
}

#[test]
fn a_partition_that_vanishes_or_has_another_topic_id_means_a_deleted_topic() {
    let owned = vec![AssignedPartition::default()];
    let mut state = state(false);
    state.on_assignment(1, &assignment(1, TOPIC, owned.clone())).unwrap();
    for later in [assignment(2, TOPIC, Vec::new()), assignment(2, TOPIC + 1, owned)] {
        let error = state.on_assignment(1, &later).unwrap_err();
        assert_eq!(error.to_string(), "the topic default/t has been deleted");
    }
}

const FIRST: Key = (TOPIC, 0);

/// An assignment of the first partition, with the marker of this checkpoint.
fn marked(version: u64, checkpoint: Option<u64>) -> Assignment {
    let checkpoint = checkpoint.map(|id| CheckpointMarker { id, name: "c".into() });
    Assignment { checkpoint, ..assignment(version, TOPIC, vec![AssignedPartition::default()]) }
}

/// A member that reads the first partition from offset 3.
fn reading() -> State {
    let mut state = state(false);
    let claim = state.on_assignment(1, &marked(1, None)).unwrap().start[0];
    assert!(matches!(state.take_notice(), Some(ConsumerEvent::Assigned(_))));
    assert!(state.on_started(&claim, 3..u64::MAX));
    state
}

fn confirmation(state: &mut State) -> Option<(u64, Vec<Option<u64>>)> {
    let (id, positions) = state.take_confirmation()?;
    Some((id, positions.iter().map(|it| it.position).collect()))
}

#[test]
fn a_marker_is_told_once_and_stops_delivery_until_it_is_confirmed() {
    let mut state = reading();
    state.on_delivered(FIRST, 5);
    state.on_assignment(1, &marked(2, Some(9))).unwrap();
    assert!(state.is_checkpointing());
    assert_eq!(confirmation(&mut state), None, "the application has saved nothing yet");
    assert!(matches!(state.take_notice(), Some(ConsumerEvent::Checkpoint { id: 9, .. })));
    assert_eq!(confirmation(&mut state), Some((9, vec![Some(5)])));

    state.on_confirmed(8);
    assert!(state.is_checkpointing());
    state.on_confirmed(9);
    state.on_assignment(1, &marked(3, Some(9))).unwrap();
    assert!(!state.is_checkpointing() && state.take_notice().is_none());
}

#[test]
fn a_marker_waits_until_every_partition_has_a_position() {
    let mut state = state(false);
    let claim = state.on_assignment(1, &marked(1, Some(9))).unwrap().start[0];
    assert!(matches!(state.take_notice(), Some(ConsumerEvent::Assigned(_))));
    assert!(state.take_notice().is_none());

    assert!(state.on_started(&claim, 3..u64::MAX));
    assert!(matches!(state.take_notice(), Some(ConsumerEvent::Checkpoint { id: 9, .. })));
    assert_eq!(confirmation(&mut state), Some((9, vec![Some(3)])));
}

#[test]
fn a_checkpoint_that_fails_before_it_is_told_holds_nothing_up() {
    let mut state = reading();
    state.on_assignment(1, &marked(2, Some(9))).unwrap();
    state.on_assignment(1, &marked(3, None)).unwrap();
    assert!(!state.is_checkpointing() && state.take_notice().is_none());
}

#[test]
fn an_application_that_reads_ahead_puts_the_cut_where_its_state_is() {
    let mut state = reading();
    state.on_delivered(FIRST, 5);
    let processed = state.position(|_| PARTITIONS);
    state.on_delivered(FIRST, 8);
    state.on_assignment(1, &marked(2, Some(9))).unwrap();
    assert!(state.take_notice().is_some());
    state.checkpoint_at(&processed);
    assert_eq!(confirmation(&mut state), Some((9, vec![Some(5)])));
}

#[test]
fn a_rewind_starts_again_at_the_last_commit() {
    let mut state = reading();
    state.on_delivered(FIRST, 5);
    let commits = state.uncommitted(None);
    state.on_committed(&commits);
    assert!(state.rewind().start.is_empty());

    state.on_delivered(FIRST, 8);
    let changes = state.rewind();
    assert_eq!((changes.stop, changes.start[0].stored), (vec![FIRST], Some(5)));
    assert!(state.uncommitted(None).is_empty() && state.awaits(&changes.start[0]));
}

#[test]
fn only_a_member_that_is_fenced_ahead_of_its_commits_has_forfeited_records() {
    for (next, has_forfeited) in [(3, false), (4, true)] {
        let mut state = reading();
        state.on_delivered(FIRST, next);
        state.on_fenced();
        assert_eq!(state.has_forfeited, has_forfeited);
    }
}
