//! A replica that cannot start, because a hole hides the end of its log.
//!
//! It takes no part in its group, since it knows neither its head nor its state machine. It does
//! lend the entries before its hole, so replicas that are all stalled can repair each other.

use stamplog_storage::{GroupRecord, Seek};
use stamplog_vsr::{
    Configuration, HardState, Lack, Obstacle, Offer, Offset, OpNumber, Role, Waiver, WriteId,
};
use tokio::sync::watch;

use super::judge::{Broken, Scanned};
use super::{Command, Inspection, Mending, Progress};

pub(super) struct Stalled {
    pub(super) record: GroupRecord,
    /// Whom to ask for a repair. The group may have moved on without this replica.
    pub(super) peers: Configuration,
    pub(super) stage: Stage,
    /// As the start that first met the hole found it.
    pub(super) page_cache_survived: bool,
    /// The hole at which the log is to be cut.
    pub(super) give_up_at: Option<OpNumber>,
    /// The operator's decision that it starts with.
    pub(super) waiver: Option<(Waiver, Configuration)>,
    /// Of the replica that ran before in this process, if one did.
    pub(super) last_id: WriteId,
    progress: watch::Sender<Progress>,
}

pub(super) enum Stage {
    Waiting(Box<Broken>),
    /// The log is to be scanned again, after this many ticks.
    Due(u32),
    /// A job scans or opens the log.
    Busy,
    /// The verdict is on its way to the journal.
    Judged(Box<Scanned>),
}

impl Stalled {
    pub(super) fn new(record: GroupRecord, page_cache_survived: bool) -> Self {
        let alone = record.configuration.nodes().len() == 1;
        let role = Role::Unavailable(Obstacle::Damaged { alone });
        let progress = watch::Sender::new(Progress::idle(role, record.state.view));
        Self {
            peers: record.configuration.clone(),
            record,
            stage: Stage::Due(0),
            page_cache_survived,
            give_up_at: None,
            waiver: None,
            last_id: WriteId(0),
            progress,
        }
    }

    pub(super) fn wait(&mut self, broken: Box<Broken>) {
        self.progress.send_modify(|progress| progress.commit = broken.commit);
        self.stage = Stage::Waiting(broken);
    }

    pub(super) fn watch(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// A command that it cannot serve loses its reply.
    pub(super) fn on_command(&mut self, command: Command) {
        let HardState { commit, waiver, .. } = self.record.state;
        match (command, &self.stage) {
            (Command::Inspect { reply, .. }, stage) => {
                let problem = match stage {
                    Stage::Waiting(broken) => {
                        format!("damage keeps the replica from starting: {}", broken.damage)
                    }
                    _ => "the replica is starting after a repair".to_owned(),
                };
                let _ = reply.send(Inspection {
                    gaps: Vec::new(),
                    behind: self.record.configuration.nodes().to_vec(),
                    trouble: Some(problem.clone()),
                    problems: vec![problem],
                    stored: match stage {
                        Stage::Waiting(broken) => broken.log.head().end_offset,
                        _ => Offset(0),
                    },
                    suspicion: self.record.state.suspicion,
                    waiver,
                    configuration: self.record.configuration.clone(),
                });
            }
            (Command::Lend { waiver_view, .. }, _) if waiver_view != waiver.view => {}
            (Command::Lend { op, max_bytes, reply, .. }, Stage::Waiting(broken)) => {
                let otherwise = if op <= broken.log.stop() { Lack::Lost } else { Lack::Unknown };
                let offer = Offer { entries: Vec::new(), commit, otherwise };
                let _ = reply.send((broken.log.read_job(Seek::Op(op), max_bytes), offer));
            }
            (Command::Mend { reply, .. }, Stage::Waiting(broken)) => {
                let (job, configuration) = (broken.log.mend_job(commit), self.peers.clone());
                let _ = reply.send(Mending { job, configuration, waiver, is_running: false });
            }
            (Command::Mended(_), Stage::Waiting(_)) => self.stage = Stage::Due(0),
            (Command::CutAtHole(op), Stage::Waiting(_)) => {
                (self.give_up_at, self.stage) = (Some(op), Stage::Due(0));
            }
            (Command::Overrule(waiver, configuration), Stage::Waiting(broken)) => {
                (self.give_up_at, self.waiver) =
                    (Some(broken.log.stop()), Some((waiver, configuration)));
                self.stage = Stage::Due(0);
            }
            _ => {}
        }
    }
}
