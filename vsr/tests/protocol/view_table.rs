//! The summary of a log, against a list with the view of every entry.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use stamplog_vsr::{OpNumber, View, ViewStart, ViewTable};

#[derive(Clone, Debug, Default)]
struct Log {
    table: ViewTable,
    views: Vec<View>,
}

impl Log {
    fn head(&self) -> OpNumber {
        OpNumber(self.views.len() as u64)
    }

    fn cut_and_grow(&mut self, random: &mut impl RngExt) {
        self.views.truncate(random.random_range(0..=self.views.len()));
        self.table.cut(self.head());
        for _ in 0..random.random_range(0..12) {
            let last = self.views.last().copied().unwrap_or_default();
            let view = View(last.0 + random.random_range(0..6u64).saturating_sub(3));
            self.views.push(view);
            self.table.push(self.head(), view);
        }
    }
}

fn for_many_pairs(check: impl Fn(&Log, &Log)) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut log = Log::default();
    for _ in 0..5_000 {
        let before = log.clone();
        log.cut_and_grow(&mut random);
        check(&before, &log);
    }
}

#[test]
fn a_table_gives_the_view_of_every_entry_with_one_row_a_view() {
    for_many_pairs(|_, Log { table, views }| {
        for (op, &view) in (1..).zip(views) {
            assert_eq!(table.view_of(OpNumber(op)), Some(view));
        }
        assert_eq!(table.view_of(OpNumber(0)), None);
        assert_eq!(table.view_of(OpNumber(u64::MAX)), views.last().copied());
        assert_eq!(table.last_view(), views.last().copied());
        assert_eq!(table.rows().len(), views.chunk_by(|a, b| a == b).count());
        assert_eq!(ViewTable::from_rows(table.rows().to_vec()).as_ref(), Some(table));
    });
}

#[test]
fn two_tables_show_where_their_logs_part() {
    for_many_pairs(|one, other| {
        let alike = one.views.iter().zip(&other.views).take_while(|(a, b)| a == b).count();
        let head = one.head().min(other.head());
        assert_eq!(one.table.common_prefix(head, &other.table), OpNumber(alike as u64));
        assert_eq!(other.table.common_prefix(head, &one.table), OpNumber(alike as u64));
    });
}

#[test]
fn rows_that_describe_no_log_are_refused() {
    let tables: [&[(u64, u64)]; 5] =
        [&[(0, 0)], &[(0, 2)], &[(1, 1), (1, 2)], &[(2, 1), (1, 2)], &[(1, 1), (2, 1)]];
    for rows in tables {
        let starts =
            rows.iter().map(|&(view, op)| ViewStart { view: View(view), op: OpNumber(op) });
        assert_eq!(ViewTable::from_rows(starts.collect()), None, "{rows:?}");
    }
}
