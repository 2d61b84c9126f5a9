//! Brings a replica back from its disk: judge the log, make the verdict durable, open the log, and
//! only then trust the page cache again.

use std::path::Path;
use std::sync::Arc;

use stamplog_storage::{
    BrokenLog, DataDir, GroupRecord, Identity, Journal, Log, OpenError, Replay, Scan,
};
use stamplog_vsr::{
    Ending, HardState, Incarnation, NodeId, OpNumber, Replica, StoredLog, Suspicion, WriteId,
};

use super::group::Opened;
use super::peers::identity;
use super::stalled::{Stage, Stalled};
use super::{DATA_DIR, GROUP, LOG_DIR, Slot};
use crate::protocol::agenda::Time;
use crate::protocol::check::{Found, Promise};
use crate::protocol::nemesis::Moment;
use crate::protocol::paths;
use crate::protocol::world::{Season, World};

pub(super) enum Verdict {
    Open(Box<Scanned>),
    /// The log cannot be read to its end.
    Wait(Box<BrokenLog>),
}

pub(super) struct Scanned {
    scan: Scan,
    stored: StoredLog,
}

impl Scanned {
    /// `record` is the judged one, and is durable.
    pub(super) fn open(self, record: GroupRecord) -> Result<Opened, OpenError> {
        let log = self.scan.open(record.state.mark, record.segment_bytes)?;
        Ok(Opened { record, log, stored: self.stored })
    }
}

impl World {
    pub(in crate::protocol) fn start_after(&mut self, node: NodeId, delay: Time) {
        self.after(delay, move |world| {
            if world.season == Season::Faults && world[node].process.is_none() {
                world.aim_at_start(node);
                world.start(node);
            }
        });
    }

    /// Starts a node that is down. If that fails, it stays down for a while.
    pub(in crate::protocol) fn start(&mut self, node: NodeId) {
        let error = match self.recover(node) {
            Ok(()) => {
                self.on_node(node, |world| world.tell_of_nodes(node));
                return self.aim(node, Moment::Start);
            }
            Err(error) => error,
        };
        if self[node].disk.has_crashed() {
            self.trace.reach(paths::CRASH_AT_START);
            return self.bury_crashed();
        }
        self.trace.tell(node, format_args!("cannot start: {error}"));
        match error {
            OpenError::Read(_) | OpenError::Write(_) => {
                self.trace.reach(paths::START_PUT_OFF);
                self.end_process(node, false);
            }
            // The operator does as the error says.
            OpenError::JournalLost { .. } if self[node].harm.whole_journal => {
                self.trace.reach(paths::JOURNAL_LOST);
                self.wipe(node);
            }
            _ => self.checker.fail(Promise::Restart, format!("node {node} cannot start: {error}")),
        }
    }

    fn recover(&mut self, node: NodeId) -> Result<(), OpenError> {
        let dir = DataDir::open(Arc::new(self[node].disk.clone()), Path::new(DATA_DIR))?;
        self.join(node, &dir)?;
        let no_journal = || OpenError::JournalLost { path: DATA_DIR.into(), cause: "none".into() };
        let mut state = Journal::recover(&dir)?.ok_or_else(no_journal)?;
        let survived = dir.page_cache_survived();
        let stored = state.groups.remove(&GROUP);
        self.checker.on_journal(node, stored.as_ref().map(|record| &record.state));
        let judged = stored.map(|record| self.judge(node, &dir, record, survived, None));
        let judged = judged.transpose()?;
        state.groups.extend(judged.iter().map(|(record, _)| (GROUP, record.clone())));
        let journal = Journal::start(&dir, &state, 1, |_| 0)?.pop().expect("there is one shard");

        let slot = match judged {
            Some((record, Verdict::Open(scanned))) => {
                let opened = scanned.open(record)?;
                self.restart(node, opened, WriteId(0))
            }
            Some((record, Verdict::Wait(log))) => {
                Slot::Stalled(Stalled::new(record, Stage::Waiting(log), survived))
            }
            None => self.create(node, &dir)?,
        };
        dir.record_page_cache()?;
        self.spawn(node, dir, journal, slot);

        let machine = &mut self[node];
        let is_new = machine.incarnation_of(node) > Incarnation(1) && state.groups.is_empty();
        machine.may_be_suspect =
            is_new || machine.record().is_some_and(|r| r.state.suspicion.is_some());
        machine.is_founded = true;
        if std::mem::take(&mut machine.harm.journal_copy) {
            self.trace.reach(paths::JOURNAL_COPY_LOST);
        }
        Ok(())
    }

    /// Reads the identity, or makes one. The world stands in for the peers, which would tell a new
    /// disk its incarnation.
    fn join(&mut self, node: NodeId, dir: &DataDir) -> Result<(), OpenError> {
        let stored = dir.load_identity()?;
        if let Some(Identity { cluster: Some(cluster), .. }) = &stored {
            let machine = &mut self[node];
            machine.incarnations =
                cluster.members.iter().map(|member| member.incarnation).collect();
            let copy = |name| machine.disk.contents(&dir.path().join(name)).ok();
            if machine.harm.identity && copy("identity.a") == copy("identity.b") {
                machine.harm.identity = false;
                self.trace.reach(paths::IDENTITY_REWRITTEN);
            }
            return Ok(());
        }
        let joined = identity(node, &self[node].incarnations);
        if stored.is_none() {
            dir.store_identity(&Identity { cluster: None, ..joined.clone() })?;
        }
        Journal::prepare(dir)?;
        Ok(dir.store_identity(&joined)?)
    }

    fn create(&mut self, node: NodeId, dir: &DataDir) -> Result<Slot, OpenError> {
        let record = GroupRecord {
            configuration: self.plan.configuration.clone(),
            durability: self.plan.durability,
            segment_bytes: self.plan.segment_bytes,
            state: HardState::default(),
            deleting: false,
            is_at_rest: false,
            redo_epoch: 0,
        };
        let (scanned, _) = scan(dir, OpNumber(0))?;
        if scanned.scan.head.op > OpNumber(0) {
            let why = format!("node {node} has entries that its journal knows nothing of");
            self.checker.fail(Promise::Restart, why);
        }
        let (opened, trusted) =
            (scanned.open(record)?, self[node].incarnation_of(node) == Incarnation(1));
        if !trusted {
            self.trace.reach(paths::SUSPECT_WIPED);
        }
        let create = |setup, _| Replica::create(setup, trusted);
        Ok(Slot::Running(self.new_group(node, opened, WriteId(0), create)))
    }

    pub(super) fn restart(&mut self, node: NodeId, opened: Opened, last_id: WriteId) -> Slot {
        let state = opened.record.state;
        let restart = |setup, log| Replica::restart(setup, state, log);
        Slot::Running(self.new_group(node, opened, last_id, restart))
    }

    /// Reads the log's tail, and changes nothing. If it stops at a hole other than `give_up_at`,
    /// the replica waits for a repair.
    pub(super) fn judge(
        &mut self,
        node: NodeId,
        dir: &DataDir,
        record: GroupRecord,
        survived: bool,
        give_up_at: Option<OpNumber>,
    ) -> Result<(GroupRecord, Verdict), OpenError> {
        let before = record.state;
        let (scanned, found) = scan(dir, before.commit)?;
        let (head, owed) = (scanned.scan.head, scanned.scan.owed(before.mark, survived));
        let ending = scanned.scan.judged_ending(survived);
        let base = scanned.scan.base().op;
        if base > OpNumber(0) && found.checkpoint.as_ref().is_some_and(|(op, _)| *op == base) {
            self.trace.reach(paths::BASE_AT_START);
        } else if found.checkpoint.is_some() {
            self.trace.reach(paths::CHECKPOINT_USED);
        } else if self[node].disk.contents(&Path::new(LOG_DIR).join("checkpoint")).is_ok() {
            self.trace.reach_at(node, paths::CHECKPOINT_UNUSABLE);
        }

        let is_only_copy_short = head.op < owed && self.machines.len() == 1;
        let waits = scanned.scan.stopped_at_hole(before.mark, survived) || is_only_copy_short;
        if waits && give_up_at != Some(head.op.next()) {
            self.trace.tell(node, format_args!("waits for a repair of op {}", head.op.next()));
            self[node].harm.head_note |= !survived;
            let log = Box::new(scanned.scan.into_broken(survived)?);
            let state = before.before_repair(survived);
            return Ok((GroupRecord { state, ..record }, Verdict::Wait(log)));
        }

        let state = before.after_restart(record.durability, head, ending, survived);
        match ending {
            Ending::Clean => {}
            Ending::Short => self.trace.reach(paths::SHORT_ENDING),
            Ending::Broken => self.trace.reach(paths::BROKEN_ENDING),
        }
        match state.suspicion.filter(|_| state.suspicion != before.suspicion) {
            Some(Suspicion::Tail) => self.trace.reach(paths::SUSPECT_TAIL),
            Some(Suspicion::Damaged) => self.trace.reach(paths::SUSPECT_DAMAGED),
            _ => {}
        }
        let like_kill = self[node].harm.head_note && scanned.scan.ending != Ending::Broken;
        let looks_like_crash = head.op >= before.mark && (!survived || like_kill);
        self.checker.on_scan(node, found, looks_like_crash, state.suspicion, &mut self.trace);
        Ok((GroupRecord { state, ..record }, Verdict::Open(Box::new(scanned))))
    }
}

fn scan(dir: &DataDir, commit: OpNumber) -> Result<(Scanned, Found), OpenError> {
    let (mut stored, mut found) = (StoredLog::default(), Found::default());
    let scan = Log::scan(dir, GROUP, |item| match item {
        Replay::Checkpoint { position, state } => {
            stored.commit = position;
            found.checkpoint = Some((position.op, state.to_vec()));
        }
        Replay::Entry(entry) => {
            if entry.op <= commit {
                stored.commit = entry.position();
            } else {
                stored.uncommitted.push(entry.extent());
            }
            found.entries.push(entry.clone());
        }
    })?;
    stored.views = scan.views.clone();
    Ok((Scanned { scan, stored }, found))
}
