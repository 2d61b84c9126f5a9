//! Batches that are written only at the offset that they expect.

use stamplog_proto::batch::BatchBuilder;

use super::*;

/// Another producer's record.
const FOREIGN: usize = usize::MAX;

impl World {
    fn send_at(&mut self, offset: u64) {
        let mut builder = BatchBuilder::new();
        Record::new(self.deliveries.len().to_string()).encode(&mut builder, 0);
        self.deliveries.push(self.state.add_batch(0, builder, Some(offset), self.now));
    }
}

#[test]
fn the_retry_of_a_batch_that_was_written_does_not_conflict_with_it() {
    let mut world = World::new(&ProducerOptions::default());
    world.send_at(0);
    world.play([Step::Pull(0), Step::Serve(0, Fault::WriteButDoubt), Step::Answer(0)]);
    world.log.push(FOREIGN);
    world.settle();
    assert_eq!(world.outcome(0), Ok(0));
    assert_eq!(world.log, [0, FOREIGN]);
}

#[test]
fn a_conflict_tells_the_end_and_is_definite_even_after_a_lost_attempt() {
    let mut world = World::new(&ProducerOptions::default());
    world.send_at(0);
    world.play([Step::Pull(0), Step::Break(0)]);
    world.log.push(FOREIGN);
    world.settle();
    let error = world.outcome(0).unwrap_err();
    assert_eq!((error.code(), error.kind()), (Some(ErrorCode::OffsetConflict), ErrorKind::Invalid));
    assert_eq!(error.end_offset(), Some(1));

    world.send_at(1);
    world.settle();
    assert_eq!(world.outcome(1), Ok(1));
}

#[test]
fn a_conflict_stays_in_doubt_while_a_lost_attempt_could_yet_find_its_offset() {
    let mut world = World::new(&ProducerOptions::default());
    world.send_at(1);
    world.play([Step::Pull(0), Step::Break(0)]);
    let (node, late) = world.strays.remove(0);
    world.settle();
    assert_eq!(world.outcome(0).unwrap_err().kind(), ErrorKind::Unknown);

    world.log.push(FOREIGN);
    assert_eq!(world.serve(node, &late, Fault::None), Ok(1));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn passing_faults_cause_no_conflict(options in any_options(), steps in any_steps(false)) {
        let world = World::run(&options.deadline(Duration::MAX).expect_offset(0, 0), steps);
        prop_assert!(world.log.iter().copied().eq(0..world.deliveries.len()), "{:?}", world.log);
        prop_assert!((0..world.log.len()).all(|record| world.outcome(record).is_ok()));
    }

    #[test]
    fn nothing_is_written_after_a_foreign_record(
        options in any_options(), before in any_steps(false), after in any_steps(true),
    ) {
        let mut world = World::new(&options.expect_offset(0, 0));
        world.play(before);
        let own = world.log.len();
        world.log.push(FOREIGN);
        world.play(after);
        world.finish();
        prop_assert!(world.log.iter().copied().eq((0..own).chain([FOREIGN])), "{:?}", world.log);
    }
}
