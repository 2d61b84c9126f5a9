use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stamplog_vsr::{EntryKind, Position};

use super::*;

const GROUP: GroupId = GroupId { topic: 1, partition: 0 };

fn after(head: Position, view: u64, records: u64, bytes: usize) -> Entry {
    Entry {
        op: head.op.next(),
        view: View(view),
        kind: if records == 0 { EntryKind::Control } else { EntryKind::Data },
        base_offset: head.end_offset,
        end_offset: Offset(head.end_offset.0 + records),
        append_time_ms: 0,
        max_timestamp_ms: 0,
        checksum: 0,
        payload: vec![view as u8; bytes].into(),
    }
}

fn leading(view: u64, commit: Position) -> (View, RangeInclusive<OpNumber>) {
    (View(view), OpNumber(0)..=commit.op)
}

#[test]
fn only_a_followed_partition_keeps_entries_and_only_committed_ones_are_read() {
    let recent = Recent::default();
    let first = after(Position::default(), 0, 2, 10);
    let second = after(first.position(), 0, 2, 10);
    let third = after(second.position(), 0, 2, 10);
    recent.on_append(GROUP, std::slice::from_ref(&first));
    recent.follow(GROUP);
    recent.on_append(GROUP, &[second.clone(), third]);

    let commit = second.position();
    let led = || leading(0, commit);
    assert_eq!(recent.read(GROUP, led(), Offset(1), 1000), None);
    assert_eq!(recent.read(GROUP, led(), Offset(3), 1000), Some(vec![second]));
    assert_eq!(recent.read(GROUP, led(), Offset(4), 1000), None);
    recent.forget(GROUP);
    assert_eq!(recent.read(GROUP, led(), Offset(3), 1000), None);
}

#[tokio::test(start_paused = true)]
async fn memory_is_given_back_when_writes_and_readers_stop() {
    let recent = Recent::default();
    recent.follow(GROUP);
    recent.on_append(GROUP, &[after(Position::default(), 0, 1, 10)]);
    let held = || {
        recent.on_tick();
        let inner = recent.0.lock().unwrap();
        (inner.bytes, inner.tails.len())
    };
    assert_eq!(held(), (10 + OVERHEAD_BYTES, 1));
    tokio::time::advance(LIFETIME).await;
    assert_eq!(held(), (0, 1));
    tokio::time::advance(INTEREST).await;
    assert_eq!(held(), (0, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() })]

    /// A step is a new view with a cut, a new view alone, a commit, or an append.
    #[test]
    fn a_read_is_what_the_committed_log_has_and_memory_stays_bounded(
        steps in prop::collection::vec((0..12u8, 0..3u64, 0..22u32, any::<usize>()), 1..60),
    ) {
        let (recent, mut log) = (Recent::default(), Vec::<Entry>::new());
        let (mut view, mut committed) = (0, 0);
        recent.follow(GROUP);
        for (kind, records, magnitude, choice) in steps {
            let above_commit = committed + choice % (log.len() - committed + 1);
            match kind {
                0 => {
                    view += 1;
                    log.truncate(above_commit);
                }
                1 => view += 1,
                2..6 => committed = above_commit,
                _ => {
                    let head = log.last().map(Entry::position).unwrap_or_default();
                    log.push(after(head, view, records, 1 << magnitude));
                    recent.on_append(GROUP, &log[log.len() - 1..]);
                }
            }
            let commit = log[..committed].last().map(Entry::position).unwrap_or_default();
            for from in (0..commit.end_offset.0).map(Offset) {
                let Some(read) = recent.read(GROUP, leading(view, commit), from, 1 << 12) else {
                    continue;
                };
                let stored = log[..committed].iter().filter(|it| it.end_offset > from.max(it.base_offset));
                let name = |it: &Entry| (it.op, it.view);
                let expected: Vec<(OpNumber, View)> = stored.take(read.len().max(1)).map(name).collect();
                prop_assert_eq!(read.iter().map(name).collect::<Vec<_>>(), expected);
                let bytes: u64 = read.iter().map(|it| it.extent().bytes).sum();
                prop_assert!(read.len() == 1 || bytes <= 1 << 12);
            }
            let inner = recent.0.lock().unwrap();
            prop_assert_eq!(inner.bytes, inner.tails[&GROUP].entries.iter().map(cost).sum::<usize>());
            prop_assert!(inner.bytes <= BUDGET_BYTES);
        }
    }
}
