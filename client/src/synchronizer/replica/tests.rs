//! Copies of one value, over a log that they all write to.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};
use stamplog_proto::batch::Header;

use super::*;

/// The length of a text, and a digest that shows an update that is missed, doubled or out of order.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Text {
    length: usize,
    digest: u64,
}

impl SharedState for Text {
    type Update = String;

    fn apply(&mut self, more: String) {
        self.length += more.len();
        self.digest = self.digest.wrapping_mul(31).wrapping_add(more.len() as u64 + 1);
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Gauge(f64);

impl SharedState for Gauge {
    type Update = f64;

    fn apply(&mut self, value: f64) {
        self.0 = value;
    }
}

fn replica<S: SharedState>() -> Replica<S> {
    Replica::new("default/t".into())
}

/// Appends an update of so many bytes, from a copy that has read the whole log.
fn update(writer: &mut Replica<Text>, log: &mut Vec<ReadRecord>, bytes: usize) {
    assert_eq!(writer.next, log.len() as u64);
    let (records, count) = (writer.records(&"x".repeat(bytes)).unwrap(), writer.updates);
    for record in &records {
        let (key, value) = record.key_and_value();
        let plain = Record::new(value.clone().unwrap()).key(key.clone().unwrap());
        assert_eq!(*record, plain.header(COUNT_HEADER, count.to_string()));
        let header = Header { name: COUNT_HEADER.into(), value: Some(count.to_string().into()) };
        log.push(ReadRecord {
            partition: 0,
            offset: log.len() as u64,
            timestamp_ms: 0,
            key: key.clone(),
            value: value.clone(),
            headers: vec![header],
        });
    }
    writer.on_written(&records).unwrap();
}

fn history(updates: &[usize]) -> (Replica<Text>, Vec<ReadRecord>) {
    let (mut writer, mut log) = (replica(), Vec::new());
    updates.iter().for_each(|&bytes| update(&mut writer, &mut log, bytes));
    (writer, log)
}

fn read<S: SharedState>(records: &[ReadRecord]) -> Replica<S> {
    let mut reader = replica();
    records.iter().for_each(|record| reader.on_record(record));
    reader
}

fn is_snapshot(record: &ReadRecord) -> bool {
    record.key.as_deref() == Some(SNAPSHOT.as_bytes())
}

fn failure<S: SharedState>(records: &[ReadRecord]) -> String {
    read::<S>(records).check().unwrap_err().to_string()
}

#[test]
fn a_writer_does_not_apply_its_own_records_again_when_it_reads_them() {
    let (mut writer, log) = history(&[3, 4]);
    log.iter().for_each(|record| writer.on_record(record));
    assert_eq!((writer.state.length, writer.next, writer.check()), (7, 2, Ok(())));
}

#[test]
fn a_newcomer_needs_nothing_before_the_last_snapshot() {
    let (writer, log) = history(&[LEAST_BYTES_BETWEEN_SNAPSHOTS / 2; 5]);
    let snapshots = log.iter().filter(|record| is_snapshot(record)).map(|record| record.offset);
    assert_eq!(snapshots.collect::<Vec<_>>(), [2, 5]);

    let newcomer = read::<Text>(&log[5..]);
    assert_eq!((&newcomer.state, newcomer.next), (&writer.state, writer.next));
    assert_eq!(newcomer.check(), Ok(()));
}

#[test]
fn offsets_without_updates_are_passed_but_a_missing_update_is_an_error() {
    let (writer, log) = history(&[1, 2, 3]);
    let mut reader = read::<Text>(&log[..2]);
    reader.pass(50);
    reader.on_record(&ReadRecord { offset: 50, ..log[2].clone() });
    assert_eq!((&reader.state, reader.next), (&writer.state, 51));

    let message = failure::<Text>(&log[1..]);
    assert!(message.contains("offset 1 of default/t") && message.contains("are gone"), "{message}");
}

#[test]
fn a_strangers_record_or_one_of_another_type_is_an_error() {
    let (_, log) = history(&[1]);
    let unkeyed = ReadRecord { key: None, ..log[0].clone() };
    let uncounted = ReadRecord { headers: Vec::new(), ..log[0].clone() };
    for stranger in [unkeyed, uncounted] {
        assert!(failure::<Text>(&[stranger]).contains("no synchronizer's"));
    }
    assert!(failure::<Gauge>(&log).contains("not of this type"));
}

#[test]
fn an_update_that_nobody_could_read_back_is_not_written() {
    let gauge = replica::<Gauge>();
    assert_eq!(gauge.records(&f64::NAN).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(gauge.records(&1.5).unwrap().len(), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 20, ..Default::default() })]

    #[test]
    fn writers_that_take_turns_or_start_from_a_snapshot_agree(
        turns in prop::collection::vec((0..3usize, 0..30_000usize, any::<bool>()), 0..20),
    ) {
        let (mut copies, mut log) = ([(); 3].map(|()| replica::<Text>()), Vec::new());
        let mut expected = Text::default();
        for (writer, bytes, restarts) in turns {
            let writer = &mut copies[writer];
            if restarts {
                *writer = replica();
            }
            let start = log.iter().rposition(is_snapshot).unwrap_or(0);
            log[start..].iter().for_each(|record| writer.on_record(record));
            prop_assert_eq!(&writer.state, &expected);

            update(writer, &mut log, bytes);
            expected.apply("x".repeat(bytes));
        }
        prop_assert_eq!(read::<Text>(&log).state, expected);
    }
}
