//! Logs that sync through a redo log, under crashes at every step and under damage.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{
    DataDir, Effect, FileSync, Finding, GroupId, GroupRecord, Inspector, Journal, JournalState,
    Log, Observer, RedoLog, RedoWrite, Replay, WriteError, replay_redo,
};
use stamplog_vsr::{
    Configuration, Durability, Entry, EntryKind, HardState, NodeId, OpNumber, Suspicion, View,
};

use crate::support::*;

const LOGS: usize = 3;
const SEGMENT_BYTES: u64 = 6000;
const RECORD_BYTES: u32 = 1000;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn group(at: usize) -> GroupId {
    GroupId { partition: at as u32, ..GROUP }
}

/// What one log has been told, and what it has promised.
#[derive(Clone, Default)]
struct Model {
    entries: Vec<Entry>,
    synced: usize,
    /// While a cut is not durable, the entries that may come back.
    before_cut: Option<Vec<Entry>>,
}

/// Drives the logs as a shard does.
struct Shard {
    journal: Journal,
    records: BTreeMap<GroupId, GroupRecord>,
    logs: Vec<Log>,
    redo: RedoLog<(usize, usize)>,
    /// The logs whose sync is in the redo log's hands.
    waiting: [bool; LOGS],
    write: Option<RedoWrite<(usize, usize)>>,
    settling: Vec<FileSync>,
}

/// Its view is above that of any entry.
fn fresh_state() -> HardState {
    HardState { view: View(1 << 20), ..HardState::default() }
}

fn found_new_disk(seed: u64) -> MemoryDisk {
    let disk = MemoryDisk::new(seed);
    let record = GroupRecord {
        configuration: Configuration::new(0, (0..3).map(NodeId).collect()).unwrap(),
        durability: Durability::Persisted,
        segment_bytes: SEGMENT_BYTES,
        state: fresh_state(),
        deleting: false,
        is_at_rest: false,
        redo_epoch: 0,
    };
    let groups = (0..LOGS).map(|at| (group(at), record.clone())).collect();
    Journal::start(&data_dir(&disk), &JournalState { groups, deleted_through: 0 }, 1, |_| 0)
        .unwrap();
    disk
}

fn replay(dir: &DataDir) -> Outcome<JournalState> {
    let mut state = Journal::recover(dir)?.expect("it has a journal");
    replay_redo(dir, &mut state)?;
    Ok(state)
}

fn scan_log(dir: &DataDir, at: usize) -> Outcome<(stamplog_storage::Scan, Vec<Entry>)> {
    let mut entries = Vec::new();
    let scan = Log::scan(dir, group(at), |replay| {
        if let Replay::Entry(entry) = replay {
            entries.push(entry.clone());
        }
    })?;
    Ok((scan, entries))
}

impl Shard {
    /// Holds what it finds against `models`.
    fn start(disk: &MemoryDisk, models: &mut [Model], redo_bytes: u64) -> Outcome<Self> {
        let dir = DataDir::open(Arc::new(disk.clone()), Path::new(ROOT))?;
        let mut state = replay(&dir)?;
        let mut scans = Vec::new();
        for (at, model) in models.iter().enumerate() {
            let (scan, found) = scan_log(&dir, at)?;
            let written = model.before_cut.as_ref().unwrap_or(&model.entries);
            assert_same(&found, &written[..found.len().min(written.len())]);
            assert!(found.len() >= model.synced, "log {at} has lost synced entries");
            let state = &mut state.groups.get_mut(&group(at)).unwrap().state;
            assert!(
                state.mark <= scan.head.op && state.suspicion <= Some(Suspicion::Tail),
                "a crash passes for damage: {state:?}"
            );
            *state = fresh_state();
            scans.push((scan, found));
        }
        let journal = Journal::start(&dir, &state, 1, |_| 0)?.remove(0);
        let mut logs = Vec::new();
        for ((scan, entries), model) in scans.into_iter().zip(models) {
            logs.push(scan.open(OpNumber(0), SEGMENT_BYTES)?);
            *model = Model { synced: entries.len(), entries, before_cut: None };
        }
        logs.iter_mut().for_each(|log| log.allow_redo(RECORD_BYTES));
        dir.record_page_cache()?;
        let (redo, records) = (RedoLog::new(&journal, redo_bytes, 0x5a17_5a17_5a17), state.groups);
        Ok(Self {
            journal,
            records,
            logs,
            redo,
            waiting: [false; LOGS],
            write: None,
            settling: Vec::new(),
        })
    }

    fn append(&mut self, at: usize, model: &mut Model, view: u64, bytes: usize) -> Outcome {
        model.entries.push(entry_after(head_of(&model.entries), view, bytes));
        Ok(self.logs[at].append(&model.entries[model.entries.len() - 1..])?)
    }

    fn sync(&mut self, at: usize, model: &mut Model) -> Result<(), WriteError> {
        let real = match self.logs[at].redo_job(self.records[&group(at)].redo_epoch) {
            Some(job) => self.redo.push((at, model.entries.len()), job),
            None => Some(self.logs[at].sync_job()),
        };
        let Some(real) = real else {
            self.waiting[at] = true;
            return Ok(());
        };
        real.run()?;
        (model.synced, model.before_cut) = (model.entries.len(), None);
        Ok(())
    }

    fn finish_write(&mut self, models: &mut [Model]) -> Outcome {
        let Some(write) = self.write.take() else { return Ok(()) };
        let synced = match self.redo.finish_write(write.run()) {
            Ok(synced) => synced,
            Err((error, _)) if error.is_fatal() => return Err(error.into()),
            Err((_, refused)) => refused
                .into_iter()
                .map(|(tag, job)| job.run().map(|()| tag))
                .collect::<Result<_, _>>()?,
        };
        for (at, count) in synced {
            (self.waiting[at], models[at].synced) = (false, count.min(models[at].entries.len()));
        }
        Ok(())
    }

    fn commit(&mut self, models: &mut [Model]) -> Outcome {
        self.finish_write(models)?;
        self.write = self.redo.begin_write();
        self.finish_write(models)
    }

    fn cut(&mut self, at: usize, models: &mut [Model], keep: usize) -> Outcome {
        let (head, model) = (OpNumber(keep as u64), &mut models[at]);
        if let Some(job) = self.logs[at].redone_above(head) {
            job.run()?;
            let record = self.records.get_mut(&group(at)).unwrap();
            record.redo_epoch += 1;
            self.journal.put(group(at), record.clone());
            let outcome = self.journal.begin_commit().unwrap().run();
            self.journal.finish_commit(outcome)?;
            self.logs[at].forget_redo();
        }
        (model.before_cut, model.synced) = (Some(model.entries.clone()), model.synced.min(keep));
        model.entries.truncate(keep);
        self.logs[at].cut(head)?;
        // A record from before the cut may reach the redo log after it.
        if self.waiting[at] {
            self.commit(models)?;
        }
        Ok(self.sync(at, &mut models[at])?)
    }

    fn step(
        &mut self,
        disk: &MemoryDisk,
        models: &mut [Model],
        view: u64,
        random: &mut Random,
    ) -> Outcome {
        let at = random.random_range(0..LOGS);
        match random.random_range(0..40) {
            0..14 => {
                // Equal sizes let the entries of an earlier turn line up with new ones.
                let bytes = [40, 40, 40, 300, 1200][random.random_range(0..5)];
                self.append(at, &mut models[at], view, bytes)?;
                if !self.waiting[at] && random.random_ratio(3, 4) {
                    self.sync(at, &mut models[at])?;
                }
            }
            14..22 if self.write.is_none() => self.write = self.redo.begin_write(),
            22..29 => self.finish_write(models)?,
            29 => {
                disk.set_capacity(disk.used_bytes() + random.random_range(0..200));
                let outcome = self.finish_write(models);
                disk.set_capacity(u64::MAX);
                outcome?;
            }
            30..33 => self.settling.extend(self.redo.begin_settling()),
            33..36 if let Some(job) = self.settling.pop() => {
                job.run()?;
                self.redo.finish_settling();
            }
            36 => self.redo.settle(),
            37 if self.write.is_none() => self.write = self.redo.begin_removal(),
            38 => self.logs[at].close_files(),
            39 => {
                let keep = models[at].entries.len().saturating_sub(random.random_range(1..4));
                self.cut(at, models, keep)?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// Runs a node until its disk crashes, or for `steps`.
fn live(disk: &MemoryDisk, models: &mut [Model], life: u64, steps: u64, random: &mut Random) {
    let redo_bytes = [1500, 4000, 1 << 20][random.random_range(0..3)];
    let outcome = Shard::start(disk, models, redo_bytes).and_then(|mut shard| {
        (0..steps).try_for_each(|step| shard.step(disk, models, life * 1000 + step, random))
    });
    assert!(outcome.is_ok() || disk.has_crashed(), "{outcome:?}");
}

#[test]
fn a_crash_at_any_step_loses_no_synced_entry_and_brings_no_cut_one_back() {
    for seed in 0..3 {
        for operations in 0.. {
            println!("seed {seed}, crash after {operations} operations");
            let (disk, mut models) = (found_new_disk(operations), vec![Model::default(); LOGS]);
            disk.crash_after(operations);
            live(&disk, &mut models, 0, 200, &mut Random::seed_from_u64(seed));
            if !disk.has_crashed() {
                break;
            }
            disk.power_cut();
            Shard::start(&disk, &mut models, 0).unwrap();
        }
    }
}

#[test]
fn kills_and_power_cuts_may_follow_each_other_and_interrupt_a_replay() {
    for seed in 0..60 {
        println!("seed {seed}");
        let random = &mut Random::seed_from_u64(seed);
        let (disk, mut models) = (found_new_disk(seed), vec![Model::default(); LOGS]);
        for life in 0..12 {
            let longest = [15, 60, 400][random.random_range(0..3)];
            disk.crash_after(random.random_range(0..longest));
            live(&disk, &mut models, life, 300, random);
            if random.random() { disk.kill() } else { disk.power_cut() }
        }
        Shard::start(&disk, &mut models, 0).unwrap();
    }
}

/// Each log has one entry in its segment, and `rounds` more in the redo log alone.
fn redone(rounds: usize) -> (MemoryDisk, Vec<Model>, Shard) {
    let (disk, mut models) = (found_new_disk(0), vec![Model::default(); LOGS]);
    let mut shard = Shard::start(&disk, &mut models, 1 << 20).unwrap();
    for _ in 0..=rounds {
        for (at, model) in models.iter_mut().enumerate() {
            shard.append(at, model, 1, 10).unwrap();
            shard.sync(at, model).unwrap();
        }
        shard.commit(&mut models).unwrap();
    }
    (disk, models, shard)
}

#[test]
fn small_appends_to_many_logs_share_one_sync() {
    let (disk, mut models, mut shard) = redone(1);
    let before = disk.syncs();
    for (at, model) in models.iter_mut().enumerate() {
        shard.append(at, model, 1, 10).unwrap();
        shard.sync(at, model).unwrap();
    }
    shard.commit(&mut models).unwrap();
    assert_eq!(disk.syncs() - before, 1);
    assert!(models.iter().all(|model| model.synced == 3));
}

#[test]
fn no_flipped_bit_leaves_a_log_wrong_or_silently_short() {
    let (disk, models, _shard) = redone(2);
    let (path, _) = files(&disk, ".redo").remove(0);
    let used = disk.contents(&path).unwrap().iter().rposition(|&byte| byte != 0).unwrap();
    let mut short = 0;
    for position in 0..=used as u64 {
        let disk = disk.synced_view();
        disk.flip_byte(&path, position).unwrap();
        let dir = data_dir(&disk);
        let state = replay(&dir).unwrap();
        for (at, model) in models.iter().enumerate() {
            let ((scan, found), state) =
                (scan_log(&dir, at).unwrap(), state.groups[&group(at)].state);
            assert_same(&found, &model.entries[..found.len()]);
            let is_noticed = state.suspicion.is_some() || state.mark > scan.head.op;
            assert!(found.len() == 3 || is_noticed, "byte {position} takes entries from log {at}");
            short += usize::from(found.len() < 3);
        }
    }
    assert!(short > 0);
}

#[test]
fn a_frame_without_a_header_casts_no_doubt_on_a_log_at_rest() {
    let disk = redone(2).0.synced_view();
    disk.flip_byte(&files(&disk, ".redo")[0].0, 50).unwrap();
    let dir = data_dir(&disk);
    let mut state = Journal::recover(&dir).unwrap().unwrap();
    state.groups.get_mut(&group(1)).unwrap().is_at_rest = true;
    replay_redo(&dir, &mut state).unwrap();
    let suspects: Vec<_> = state.groups.values().map(|it| it.state.suspicion.is_some()).collect();
    assert_eq!(suspects, [true, false, true]);
}

#[test]
fn an_entry_without_offsets_is_synced_in_its_segment() {
    let (_disk, models, mut shard) = redone(1);
    let entry = entry_after(head_of(&models[0].entries), 1, 10);
    let order = Entry { kind: EntryKind::Control, end_offset: entry.base_offset, ..entry };
    let next = entry_after(order.position(), 1, 10);
    shard.logs[0].append(&[order]).unwrap();
    shard.logs[0].append(&[next]).unwrap();
    assert!(shard.logs[0].redo_job(0).is_none());
}

#[test]
fn damage_costs_nothing_while_the_page_cache_has_the_segments() {
    let (disk, mut models, _) = redone(2);
    disk.kill();
    disk.flip_byte(&files(&disk, ".redo")[0].0, 50).unwrap();
    let dir = data_dir(&disk);
    let state = replay(&dir).unwrap();
    assert!(state.groups.values().all(|record| record.state.suspicion.is_none()));
    Journal::start(&dir, &state, 2, |_| 0).unwrap();
    Shard::start(&disk.synced_view(), &mut models, 0).unwrap();
}

#[derive(Default)]
struct Effects(Vec<Effect>);

impl Observer for Effects {
    fn on_finding(&mut self, finding: Finding) {
        self.0.push(finding.effect);
    }
}

#[test]
fn an_inspection_sees_the_logs_as_a_replay_leaves_them() {
    let inspect = |disk: &MemoryDisk| {
        let (before, mut effects) = (disk.files(), Effects::default());
        let inspector =
            Inspector::open(Arc::new(disk.clone()), Path::new(ROOT), &mut effects).unwrap();
        let head = inspector.check_log(group(1), &mut effects).head.op.0;
        assert_eq!(disk.files(), before);
        // The directory has no identity, and nothing that is never synced.
        effects.0.retain(|effect| {
            ![Effect::NodeStops, Effect::AssumesPowerCut, Effect::Rewritten].contains(effect)
        });
        (head, effects.0)
    };
    let disk = redone(2).0.synced_view();
    assert_eq!(inspect(&disk), (3, vec![Effect::Replays]));
    disk.flip_byte(&files(&disk, ".redo")[0].0, 50).unwrap();
    assert!(inspect(&disk).1.contains(&Effect::LosesRedo { page_cache_survived: false }));
}

#[test]
fn a_redo_log_of_a_later_release_is_refused() {
    let disk = redone(1).0.synced_view();
    make_newer(&disk, &files(&disk, ".redo")[0].0);
    assert_fails_with(replay(&data_dir(&disk)), "format version 2");
}
