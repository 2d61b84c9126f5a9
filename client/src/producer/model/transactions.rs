//! Batches that belong to a transaction, and so can never take another stamp.

use stamplog_proto::batch::Part;

use super::*;

const FIRST: ProducerStamp = ProducerStamp { id: 77, epoch: 4, sequence: 0 };
const SECOND: ProducerStamp = ProducerStamp { epoch: 5, ..FIRST };

impl World {
    fn in_transaction(options: &ProducerOptions) -> Self {
        let mut world = Self::new(options);
        world.state.begin(FIRST, world.now);
        world
    }

    /// Sends one record to the first node, and says what its batch goes as.
    fn send_one(&mut self) -> (Part, Option<ProducerStamp>) {
        self.play([Step::Send, Step::Pull(0)]);
        let header = batch::validate(&self.requests[0].back().unwrap().batch, 100).unwrap();
        (header.part, header.producer)
    }
}

#[test]
fn sequences_start_again_in_each_transaction() {
    let mut world = World::in_transaction(&ProducerOptions::default());
    assert_eq!(world.send_one(), (Part::Records, Some(FIRST)));
    assert_eq!(world.send_one(), (Part::Records, Some(ProducerStamp { sequence: 1, ..FIRST })));
    world.settle();

    world.state.begin(SECOND, world.now);
    assert_eq!(world.send_one(), (Part::Records, Some(SECOND)));
    world.finish();
    assert_eq!(world.log, [0, 1, 2]);
}

#[test]
fn a_partition_that_has_lost_records_fails_the_transaction_and_not_the_next() {
    let mut world = World::in_transaction(&ProducerOptions::default());
    world.send_one();
    world.play([Step::Serve(0, Fault::Refuse(ErrorCode::OutOfOrderSequence)), Step::Answer(0)]);
    let message = world.outcome(0).unwrap_err().to_string();
    assert!(message.contains("has lost records"), "{message}");
    assert!(world.state.has_room().is_err());

    world.state.begin(SECOND, world.now);
    assert_eq!(world.send_one(), (Part::Records, Some(SECOND)));
    world.finish();
    assert_eq!((world.outcome(1), world.state.take_failure()), (Ok(0), None));
}

#[test]
fn no_record_of_one_transaction_gets_into_the_next() {
    let mut world = World::in_transaction(&ProducerOptions::default());
    world.step(Step::Send);
    assert_eq!(world.state.check_transaction(Some(FIRST)), Ok(()));
    world.state.seal();
    assert!(world.state.check_transaction(Some(FIRST)).is_err());

    world.state.begin(SECOND, world.now);
    let may_add = [None, Some(FIRST), Some(SECOND)].map(|it| world.state.check_transaction(it));
    assert_eq!(may_add.map(|it| it.is_ok()), [false, false, true]);
    world.finish();
    assert_eq!(world.outcome(0).unwrap_err().code(), Some(ErrorCode::InvalidTransactionState));
    assert!(world.log.is_empty());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_transaction_writes_a_prefix_under_its_own_stamp(
        options in any_options(), steps in any_steps(true),
    ) {
        let mut world = World::in_transaction(&options);
        world.play(steps);
        world.finish();
        prop_assert!(world.log.iter().copied().eq(0..world.log.len()), "{:?}", world.log);
        for (stamp, ..) in &world.recent {
            prop_assert_eq!((stamp.id, stamp.epoch), (FIRST.id, FIRST.epoch));
        }
    }
}
