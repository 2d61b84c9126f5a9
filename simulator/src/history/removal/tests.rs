use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// Acknowledged records of these keys, one a second from offset 0. A negative key is a tombstone.
fn history(keys: &[i32]) -> History {
    let mut history = History::default();
    for (offset, &key) in (0..).zip(keys) {
        history.set_time(offset * SECOND);
        let id = history.on_sent(0, 0);
        history.set_key(id, Key { number: key.unsigned_abs(), is_tombstone: key < 0 });
        history.on_acknowledged(id, offset.into());
    }
    history
}

fn verdict(history: &History, logs: &[ReadLog]) -> String {
    history.check(logs, |_| Err("nothing excuses it".into())).violations.join("; ")
}

fn may_start_at(start: u64, allow: impl Fn(&mut History)) -> bool {
    let mut history = history(&[1; 10]);
    allow(&mut history);
    history.on_start(0, start);
    !verdict(&history, &[]).contains("which nothing allowed")
}

#[test]
fn a_start_needs_a_truncation_an_age_or_a_size_that_allows_it() {
    assert!(may_start_at(0, |_| {}) && !may_start_at(1, |_| {}));
    let truncated = |history: &mut History| history.allow_truncation(0, 4);
    assert!(may_start_at(4, truncated) && !may_start_at(5, truncated));

    let for_six_seconds = Retention { time: Some(6 * SECOND), bytes: None };
    let aged = |history: &mut History| _ = history.allow_retention(for_six_seconds);
    assert!(may_start_at(4, aged) && !may_start_at(5, aged));
    let jumped = |history: &mut History| {
        aged(history);
        history.on_clock_skew(-1000);
    };
    assert!(may_start_at(5, jumped) && !may_start_at(6, jumped));
    let relaxed = |history: &mut History| {
        aged(history);
        history.end_retention(0);
        history.set_time(100 * SECOND);
    };
    assert!(may_start_at(4, relaxed) && !may_start_at(5, relaxed));

    let sized = |history: &mut History| {
        history.allow_retention(Retention { time: None, bytes: Some(4000) });
    };
    assert!(may_start_at(3, sized) && !may_start_at(8, sized));
}

#[test]
fn a_start_that_falls_is_caught() {
    let mut history = history(&[1; 3]);
    history.allow_truncation(0, 2);
    history.on_confirmed_start(0, 0, 2);
    history.on_confirmed_start(0, history.confirmed_start(0), 1);
    assert!(verdict(&history, &[]).starts_with("the start of 0 fell from 2 to 1"));
}

#[test]
fn a_record_that_was_written_twice_is_caught_even_after_its_removal() {
    let (mut history, mut first, mut last) = (history(&[1]), ReadLog::new(0), ReadLog::new(0));
    (0..2).for_each(|at| _ = history.on_record(&mut first, at, Some(&RecordId(0).value())));
    history.allow_truncation(0, 2);
    history.on_overtaken(&mut last, 0..2, 2);
    assert!(verdict(&history, &[last]).contains("follows record 0"));
}

/// What a reader, and what a disk, with just the `kept` offsets is accused of.
fn compacted(keys: &[i32], kept: &[u64], tombstone_seconds: u32) -> [String; 2] {
    let [mut read, mut stored] = [history(keys), history(keys)];
    read.allow_compaction(tombstone_seconds * SECOND);
    stored.allow_compaction(tombstone_seconds * SECOND);
    let mut log = ReadLog::new(0);
    for &offset in kept {
        read.on_record(&mut log, offset, Some(&RecordId(offset as usize).value()));
    }
    let offsets = 0..keys.len() as u64;
    stored.on_compacted_copy("it".into(), 0, offsets, log.records.clone(), Vec::new());
    [verdict(&read, &[log]), verdict(&stored, &[])]
}

#[test]
fn compaction_keeps_the_last_record_of_each_key() {
    assert_eq!(compacted(&[1, 2, 1], &[1, 2], 0), ["", ""]);
    let [read, stored] = compacted(&[1, 2, 1], &[2], 0);
    assert!(read.contains("a reader missed record 1") && stored.contains("lacks record 1"));
    let [read, stored] = compacted(&[1, 2, 1], &[0, 1], 0);
    assert!(read.contains("record 2, committed at 0@2, is lost") && stored.contains("replaced"));
}

#[test]
fn a_tombstone_waits_for_its_time_and_takes_its_key_along() {
    assert_eq!(compacted(&[1, -1, 2], &[2], 1), ["", ""]);
    let [read, stored] = compacted(&[1, -1, 2], &[2], 2);
    assert!(read.contains("a reader missed record 1") && stored.contains("lacks record 0"));
    assert!(compacted(&[1, -1, 2], &[0, 2], 1)[1].contains("which offset 1 replaced"));
}
