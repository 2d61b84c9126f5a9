use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stamplog_proto::batch::{BatchBuilder, Codec, ProducerStamp, Record};

use stamplog_proto::v1::ErrorCode;
use stamplog_vsr::{Position, View};

use super::snapshot::SNAPSHOT_FORMAT;
use super::*;
use crate::machine::producers::{Admission, Opening};
use crate::machine::{Intent, Terms};

fn header(id: i64, epoch: i16, sequence: i32) -> BatchHeader {
    let producer = Some(ProducerStamp { id, epoch, sequence });
    BatchHeader {
        records: 1,
        offsets: 1,
        codec: Codec::None,
        max_timestamp_ms: 0,
        log_append_time: false,
        part: Part::None,
        producer,
    }
}

/// The entry after `log`: a batch of one record, or a gap.
fn entry(log: &[Entry], producer: Option<ProducerStamp>) -> Entry {
    let mut builder = BatchBuilder::new();
    builder.push(&Record { key: None, value: None, headers: Vec::new(), timestamp_ms: 0 });
    let op = log.len() as u64 + 1;
    Entry {
        op: OpNumber(op),
        view: View(0),
        kind: if producer.is_some() { EntryKind::Data } else { EntryKind::Gap },
        base_offset: Offset(op - 1),
        end_offset: Offset(op),
        append_time_ms: 0,
        max_timestamp_ms: 0,
        checksum: 0,
        payload: producer.map_or_else(Bytes::new, |_| builder.finish(producer)),
    }
}

fn end(log: &[Entry]) -> Position {
    log.last().map(Entry::position).unwrap_or_default()
}

fn all_headers() -> impl Iterator<Item = BatchHeader> {
    (0..2).flat_map(|id| (0..2).flat_map(move |e| (0..12).map(move |s| header(id, e, s))))
}

#[test]
fn a_checkpoint_from_before_the_base_does_not_lower_the_start() {
    let with_start = |start| Partition { start: Offset(start), ..Partition::default() };
    let base = with_start(50).snapshot(Position::default());
    for (checkpoint, expected) in [(10, 50), (70, 70)] {
        let mut partition = with_start(checkpoint);
        partition.keep_start_of(&base).unwrap();
        assert_eq!(partition.start(), Offset(expected));
    }
}

#[test]
fn a_condition_counts_uncommitted_records_and_does_not_hold_for_a_retry() {
    let (mut partition, first) = (Partition::default(), header(1, 0, 0));
    partition.on_append(&entry(&[], first.producer));
    let admit = |header, expected| {
        let terms = Terms::new(Opening::AtZero, Some(expected));
        partition.admit(&Intent::Batch(header, terms), View(0), Offset(1), 0)
    };
    assert!(matches!(admit(first, 0), Admission::Duplicate { base_offset: Offset(0), .. }));
    assert_eq!(admit(header(2, 0, 0), 1), Admission::Append);
    for expected in [0, 2] {
        let Admission::Refuse(error) = admit(header(2, 0, 0), expected) else {
            panic!("a batch for offset {expected} is taken");
        };
        assert_eq!((error.code(), error.end_offset), (ErrorCode::OffsetConflict, 1));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_state_is_a_function_of_the_log_whatever_was_cut_or_restored(
        steps in prop::collection::vec((0..11u8, any::<prop::sample::Index>()), 0..60),
    ) {
        let (mut partition, mut log, mut commit) = (Partition::default(), Vec::new(), 0);
        for (step, pick) in steps {
            let uncommitted_prefix = commit + pick.index(log.len() - commit + 1);
            match step {
                0 => {
                    log.truncate(uncommitted_prefix);
                    partition.on_cut(OpNumber(log.len() as u64));
                }
                1 | 2 => {
                    commit = uncommitted_prefix;
                    partition.on_commit(OpNumber(commit as u64)).unwrap();
                }
                3 => {
                    let base = pick.index(commit + 1);
                    partition = Partition::restore(&partition.snapshot(end(&log[..base]))).unwrap();
                    log[base..].iter().for_each(|entry| partition.on_append(entry));
                    partition.on_commit(OpNumber(commit as u64)).unwrap();
                }
                4 => {
                    let number = pick.index(log.len() + 2) as u64;
                    let compaction = Some(Compaction { through: number, tombstone_ms: number });
                    let control = Control { start_offset: Some(number), compaction, ..Control::default() };
                    let (kind, payload) = (EntryKind::Control, control.encode_to_vec().into());
                    log.push(Entry { kind, payload, ..entry(&log, None) });
                    partition.on_append(&log[log.len() - 1]);
                }
                _ => {
                    let next = all_headers().filter(|h| partition.admit_sequence(h, Opening::AtZero, 0) == Admission::Append);
                    let mut choices: Vec<_> = next.map(|header| header.producer).collect();
                    choices.push(None);
                    log.push(entry(&log, *pick.get(&choices)));
                    partition.on_append(&log[log.len() - 1]);
                }
            }
        }

        let mut replayed = Partition::default();
        log.iter().for_each(|entry| replayed.on_append(entry));
        for header in all_headers() {
            prop_assert_eq!(partition.admit_sequence(&header, Opening::AtZero, 0), replayed.admit_sequence(&header, Opening::AtZero, 0));
        }
        replayed.on_commit(OpNumber(commit as u64)).unwrap();
        prop_assert_eq!(partition.snapshot(end(&log)), replayed.snapshot(end(&log)));
    }

    #[test]
    fn a_snapshot_that_restores_is_written_back_no_longer(tail: Vec<u8>, gaps in 0..3u64) {
        let bytes = [&SNAPSHOT_FORMAT.to_le_bytes()[..], &[0; 32], &gaps.to_le_bytes(), &tail].concat();
        if let Ok(partition) = Partition::restore(&bytes) {
            let all = Position { op: OpNumber(u64::MAX), end_offset: Offset(u64::MAX) };
            prop_assert!(partition.snapshot(all).len() <= bytes.len());
        }
    }
}
