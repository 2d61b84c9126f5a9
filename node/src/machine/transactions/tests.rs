//! A partition's transactions against a model that keeps the whole log.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use prost::Message;
use stamplog_proto::batch::{BatchBuilder, Marker, Part, ProducerStamp, Record};
use stamplog_proto::peer::{BeginTransaction, Control, ProducerEpoch};
use stamplog_vsr::{Entry, EntryKind, Offset, OpNumber, Position, View};

use crate::machine::{Admission, Enlistment, Intent, Partition};

/// What an entry was meant as: its producer, its transaction's serial, and for a marker its verdict.
type Meaning = (i64, u64, Option<bool>);

#[derive(Default)]
struct World {
    partition: Partition,
    log: Vec<(Entry, Meaning)>,
}

impl World {
    fn end(&self, count: usize) -> Position {
        self.log[..count].last().map(|(entry, _)| entry.position()).unwrap_or_default()
    }

    fn append(&mut self, (kind, offsets): (EntryKind, u32), payload: Bytes, meaning: Meaning) {
        let head = self.end(self.log.len());
        let entry = Entry {
            op: head.op.next(),
            view: View(0),
            kind,
            base_offset: head.end_offset,
            end_offset: Offset(head.end_offset.0 + u64::from(offsets)),
            append_time_ms: 0,
            max_timestamp_ms: 0,
            checksum: 0,
            payload,
        };
        self.partition.on_append(&entry);
        self.log.push((entry, meaning));
    }

    /// Says whether the partition takes it.
    fn begin(&mut self, id: i64, serial: u64, asked_at: OpNumber) -> bool {
        let asked_at = (View(0), asked_at);
        let intent = Intent::Begin(Enlistment { producer_id: id, serial, asked_at });
        let is_taken = self.partition.admit(&intent, View(0), Offset(0), 0) == Admission::Append;
        if is_taken {
            let begin =
                Some(BeginTransaction { producer: Some(ProducerEpoch { id, epoch: 0 }), serial });
            let order = Control { begin, ..Control::default() }.encode_to_vec().into();
            self.append((EntryKind::Control, 0), order, (id, serial, None));
        }
        is_taken
    }

    fn write(&mut self, id: i64, serial: u64) {
        let mut builder = BatchBuilder::new();
        builder.push(&Record::default());
        let stamp = ProducerStamp { id, epoch: 0, sequence: 0 };
        self.append(
            (EntryKind::Data, 1),
            builder.finish_as(Part::Records, Some(stamp)),
            (id, serial, None),
        );
    }

    fn mark(&mut self, id: i64, serial: u64, commits: bool) {
        let marker = Marker { producer_id: id, epoch: 0, serial, commits };
        let shape = self.partition.shape(&Intent::End(marker), &[], Offset(0));
        self.append(shape, marker.encode(0), (id, serial, Some(commits)));
    }

    /// The verdict on a transaction among the first `count` entries.
    fn verdict(&self, count: usize, id: i64, serial: u64) -> Option<bool> {
        self.log[..count].iter().find_map(|(_, it)| it.2.filter(|_| (it.0, it.1) == (id, serial)))
    }

    /// The serial of the producer's transaction that has begun and has no marker.
    fn open(&self, id: i64) -> Option<u64> {
        let serials = self.log.iter().filter(|(_, it)| it.0 == id).map(|(_, it)| it.1);
        serials.max().filter(|&serial| self.verdict(self.log.len(), id, serial).is_none())
    }
}

#[test]
fn a_transaction_that_has_ended_since_its_coordinator_was_asked_does_not_begin() {
    let mut world = World::default();
    world.mark(7, 1, false);
    assert!(!world.begin(7, 1, OpNumber(0)));
    assert!(world.begin(8, 2, OpNumber(0)));
    assert!(!world.begin(8, 3, OpNumber(2)), "its last one is still open");
    assert!(world.begin(7, 4, OpNumber(2)));
}

#[test]
fn an_abort_is_remembered_for_as_long_as_any_of_its_records_is_left() {
    let mut world = World::default();
    assert!(world.begin(7, 1, OpNumber(0)));
    world.write(7, 1);
    world.write(7, 1);
    world.mark(7, 1, false);
    world.partition.on_commit(OpNumber(4)).unwrap();

    world.partition.forget_aborted(Offset(1));
    assert!(world.partition.aborted(Offset(1)..Offset(3)).of(&world.log[2].0).is_some());
    world.partition.forget_aborted(Offset(3));
    assert_eq!(world.partition.aborted_end(), Offset(0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn what_is_open_and_aborted_follows_from_the_log_whatever_was_cut_restored_or_late(
        steps in prop::collection::vec((0..12u8, 0..3i64, any::<Index>()), 0..80),
    ) {
        let (mut world, mut commit) = (World::default(), 0);
        for (serial, (step, id, pick)) in (1..).zip(steps) {
            let (count, open) = (world.log.len(), world.open(id));
            match (step, open) {
                (0, _) => {
                    world.log.truncate(commit + pick.index(count - commit + 1));
                    world.partition.on_cut(OpNumber(world.log.len() as u64));
                }
                (1 | 2, _) => commit += pick.index(count - commit + 1),
                (3, _) => {
                    let base = pick.index(commit + 1);
                    world.partition = Partition::restore(&world.partition.snapshot(world.end(base))).unwrap();
                    world.log[base..].iter().for_each(|(entry, _)| world.partition.on_append(entry));
                }
                (4, _) if count > 0 => {
                    if let (id, serial, Some(commits)) = pick.get(&world.log).1 {
                        world.mark(id, serial, commits);
                        prop_assert_eq!(world.end(count + 1).end_offset, world.end(count).end_offset);
                    }
                }
                (_, None) => prop_assert!(world.begin(id, serial, OpNumber(count as u64))),
                (..=8, Some(serial)) => world.write(id, serial),
                (_, Some(serial)) => world.mark(id, serial, step == 9),
            }
            world.partition.on_commit(OpNumber(commit as u64)).unwrap();

            let records = world.log[..commit].iter().filter(|(entry, _)| entry.kind == EntryKind::Data);
            let records: Vec<_> = records.map(|(entry, it)| (entry, world.verdict(commit, it.0, it.1))).collect();
            let first_open = records.iter().find(|(_, verdict)| verdict.is_none());
            prop_assert_eq!(world.partition.stable(), first_open.map(|(entry, _)| entry.base_offset));
            for (entry, verdict) in records {
                let aborted = world.partition.aborted(entry.base_offset..entry.end_offset);
                prop_assert_eq!(aborted.of(entry).is_some(), verdict == Some(false));
            }
            for id in 0..3 {
                prop_assert_eq!(world.partition.takes(id, 0), world.open(id).is_some());
            }
        }
    }
}
