//! Random histories of one log, compared with a list of entries.

use bytes::Bytes;
use rand::{RngExt, SeedableRng};
use stamplog_storage::entry_format::HEADER_BYTES;
use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{Log, Seek};
use stamplog_vsr::{Ending, Entry, EntryKind, Offset, OpNumber};

use crate::support::*;

struct Model {
    random: Random,
    disk: MemoryDisk,
    log: Log,
    segment_bytes: u64,
    entries: Vec<Entry>,
    view: u64,
    /// How many entries are synced.
    mark: usize,
    checkpoint: usize,
    /// The log as it was before the cuts that are still unsynced.
    before_cut: Option<Vec<Entry>>,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut random = Random::seed_from_u64(seed);
        let disk = MemoryDisk::new(seed);
        let segment_bytes = [1, 2_000, 60_000, 200_000, u64::MAX][random.random_range(0..5)];
        let log = open(&data_dir(&disk), 0, segment_bytes);
        let (entries, before_cut) = (Vec::new(), None);
        Self {
            random,
            disk,
            log,
            segment_bytes,
            entries,
            view: 1,
            mark: 0,
            checkpoint: 0,
            before_cut,
        }
    }

    fn step(&mut self) {
        match self.random.random_range(0..20) {
            0..7 => self.append(),
            7 => self.append_to_a_failing_disk(),
            8..10 => self.sync(),
            10..12 => self.cut(),
            12 => self.checkpoint(),
            13 => self.restart(false),
            14 => self.restart(true),
            15 => self.damage_an_index(),
            _ => (0..4).for_each(|_| self.read()),
        }
        assert_eq!(self.log.head(), head_of(&self.entries));
    }

    fn next_entries(&mut self) -> Vec<Entry> {
        if self.before_cut.is_some() {
            self.sync();
        }
        let mut head = head_of(&self.entries);
        let largest = [100, 6_000, 40_000][self.random.random_range(0..3)];
        let count = self.random.random_range(1..6);
        let next = |_| {
            let mut entry = entry_after(head, self.view, self.random.random_range(0..largest));
            entry.end_offset = Offset(head.end_offset.0 + self.random.random_range(0..4));
            entry.max_timestamp_ms += self.random.random_range(-60..60);
            if self.random.random_ratio(1, 10) {
                entry = Entry { kind: EntryKind::Gap, payload: Bytes::new(), checksum: 0, ..entry };
                entry.end_offset.0 += 1000;
            }
            head = entry.position();
            entry
        };
        (0..count).map(next).collect()
    }

    fn append(&mut self) {
        let entries = self.next_entries();
        let syncs = self.disk.syncs();
        self.log.append(&entries).unwrap();
        assert_eq!(self.disk.syncs(), syncs);
        self.entries.extend(entries);
    }

    fn append_to_a_failing_disk(&mut self) {
        let entries = self.next_entries();
        self.disk.set_capacity(self.disk.used_bytes() + self.random.random_range(0..20_000));
        self.disk.set_out_of_descriptors(self.random.random_ratio(1, 3));
        match self.log.append(&entries) {
            Ok(()) => self.entries.extend(entries),
            Err(error) => {
                assert!(!error.is_fatal(), "{error}");
                self.before_cut = Some([&self.entries[..], &entries].concat());
                self.view += 1;
            }
        }
        self.disk.set_capacity(u64::MAX);
        self.disk.set_out_of_descriptors(false);
    }

    fn sync(&mut self) {
        self.log.sync_job().run().unwrap();
        self.expect_durable();
    }

    fn expect_durable(&mut self) {
        (self.mark, self.before_cut) = (self.entries.len(), None);
        let durable = scan(&data_dir(&self.disk.synced_view()));
        assert_eq!(
            (durable.scan.head, durable.scan.ending),
            (head_of(&self.entries), Ending::Clean)
        );
        assert_same(&durable.entries, &self.entries[self.checkpoint..]);
    }

    fn cut(&mut self) {
        let lowest = self.checkpoint.max(self.entries.len().saturating_sub(12));
        let keep = self.random.random_range(lowest..=self.entries.len());
        self.log.cut(OpNumber(keep as u64)).unwrap();
        self.before_cut.get_or_insert_with(|| self.entries.clone());
        self.entries.truncate(keep);
        self.mark = self.mark.min(keep);
        self.view += 1;
    }

    fn checkpoint(&mut self) {
        self.checkpoint = self.random.random_range(self.checkpoint..=self.mark);
        checkpoint(&mut self.log, &self.entries[..self.checkpoint]);
    }

    fn restart(&mut self, power_cut: bool) {
        if power_cut {
            self.disk.power_cut();
            self.entries = self.before_cut.take().unwrap_or_else(|| self.entries.clone());
        } else {
            self.disk.kill();
        }
        let found = scan(&data_dir(&self.disk));
        let kept = found.scan.head.op.0 as usize;
        if power_cut {
            assert!(kept >= self.mark, "{kept} entries are left of {} synced", self.mark);
            self.entries.truncate(kept);
        } else {
            assert_eq!(found.scan.ending, Ending::Clean, "{:?}", found.scan.damage);
        }
        let checkpoint = found.checkpoint.map(|(position, _)| position).unwrap_or_default();
        assert_eq!(checkpoint, head_of(&self.entries[..self.checkpoint]));
        assert_same(&found.entries, &self.entries[self.checkpoint..]);
        assert_eq!(found.scan.views, views_of(&self.entries));

        self.log = found.scan.open(OpNumber(self.mark as u64), self.segment_bytes).unwrap();
        self.view += 1;
        self.expect_durable();
    }

    fn damage_an_index(&mut self) {
        let mut indexes = files(&self.disk, ".index");
        indexes.retain(|(_, len)| *len > 0);
        if indexes.is_empty() {
            return;
        }
        let (path, len) = &indexes[self.random.random_range(0..indexes.len())];
        let at = self.random.random_range(0..*len);
        let flip = self.random.random();
        if flip { self.disk.flip_byte(path, at) } else { self.disk.truncate_file(path, at) }
            .unwrap();
    }

    fn read(&mut self) {
        let count = self.entries.len() as u64;
        let op = self.random.random_range(0..count + 3);
        let near = self.entries.get(op as usize).map_or(head_of(&self.entries), Entry::position);
        let from = match self.random.random_range(0..3) {
            0 => Seek::Op(OpNumber(op)),
            1 => Seek::Offset(Offset(
                near.end_offset.0.saturating_sub(self.random.random_range(0..3)),
            )),
            _ => Seek::Time(
                op as i64 * 10 + self.random.random_range(-20..20),
                Offset(self.random.random_range(0..=op * 3)),
            ),
        };
        let through = self.random.random_range(op.saturating_sub(2)..count + 9);
        let max_bytes = [0, 5_000, 70_000, usize::MAX][self.random.random_range(0..4)];
        let found = self.log.read_job(from, OpNumber(through), max_bytes).run().unwrap();

        let visible = &self.entries[..through.min(count) as usize];
        let first = visible.iter().position(|entry| match from {
            Seek::Op(op) => entry.op >= op,
            Seek::Offset(offset) => (entry.base_offset..entry.end_offset).contains(&offset),
            Seek::Time(time, from) => {
                entry.max_timestamp_ms >= time && entry.end_offset > from.max(entry.base_offset)
            }
        });
        let wanted = &visible[first.unwrap_or(visible.len())..];
        let mut total = 0;
        let fitting = wanted.iter().take_while(|entry| {
            total += HEADER_BYTES + entry.payload.len();
            total <= max_bytes
        });
        let most = fitting.count().max(1).min(wanted.len());
        let least = if self.segment_bytes == u64::MAX { most } else { most.min(1) };
        assert_same(&found, &wanted[..found.len().clamp(least, most)]);
    }
}

#[test]
fn a_log_behaves_like_a_list_of_entries() {
    for seed in 0..150 {
        println!("seed {seed}");
        let mut model = Model::new(seed);
        (0..100).for_each(|_| model.step());
        assert_same(&read_all(&model.log), &model.entries);
    }
}
