//! A replica that cannot start, because a hole hides the end of its log.
//!
//! It takes no part in its group, since it knows neither its head nor its state machine. It does
//! lend the entries before its hole, so replicas that are all stalled can repair each other.

use stamplog_storage::{BrokenLog, GroupRecord, Seek};
use stamplog_vsr::{Lack, Obstacle, Offer, OpNumber, Position, Role, WriteId};
use tokio::sync::watch;

use super::recover::Scanned;
use super::{Command, Inspection, Mending, Progress};

pub(super) struct Stalled {
    pub(super) record: GroupRecord,
    pub(super) stage: Stage,
    /// As the start that first met the hole found it.
    pub(super) page_cache_survived: bool,
    /// The hole at which the log is to be cut.
    pub(super) give_up_at: Option<OpNumber>,
    /// Of the replica that ran before in this process, if one did.
    pub(super) last_id: WriteId,
    progress: watch::Sender<Progress>,
}

pub(super) enum Stage {
    Waiting {
        log: Box<BrokenLog>,
        damage: String,
    },
    /// The log is to be scanned again, after this many ticks.
    Due(u32),
    /// A job scans or opens the log.
    Busy,
    /// The verdict is on its way to the journal.
    Judged(Box<Scanned>),
}

impl Stalled {
    pub(super) fn new(record: GroupRecord, stage: Stage, page_cache_survived: bool) -> Self {
        let alone = record.configuration.nodes().len() == 1;
        let progress = watch::Sender::new(Progress {
            role: Role::Unavailable(Obstacle::Damaged { alone }),
            view: record.state.view,
            commit: Position::default(),
        });
        Self { record, stage, page_cache_survived, give_up_at: None, last_id: WriteId(0), progress }
    }

    pub(super) fn watch(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// A command that it cannot serve loses its reply.
    pub(super) fn on_command(&mut self, command: Command) {
        let commit = self.record.state.commit;
        match (command, &self.stage) {
            (Command::Inspect { reply, .. }, stage) => {
                let problem = match stage {
                    Stage::Waiting { damage, .. } => {
                        format!("damage keeps the replica from starting: {damage}")
                    }
                    _ => "the replica is starting after a repair".to_owned(),
                };
                let _ = reply.send(Inspection {
                    gaps: Vec::new(),
                    behind: Vec::new(),
                    problems: vec![problem],
                });
            }
            (Command::Lend { op, max_bytes, reply }, Stage::Waiting { log, .. }) => {
                let otherwise = match op.cmp(&log.stop()) {
                    std::cmp::Ordering::Less => self.record.state.lack(),
                    std::cmp::Ordering::Equal => Lack::Lost,
                    std::cmp::Ordering::Greater => Lack::Unknown,
                };
                let offer = Offer { entries: Vec::new(), commit, otherwise };
                let _ = reply.send((log.read_job(Seek::Op(op), max_bytes), offer));
            }
            (Command::Mend { reply, .. }, Stage::Waiting { log, .. }) => {
                let (job, configuration) =
                    (log.mend_job(commit), self.record.configuration.clone());
                let _ = reply.send(Mending { job, configuration, is_running: false });
            }
            (Command::Mended(_), Stage::Waiting { .. }) => self.stage = Stage::Due(0),
            (Command::CutAtHole(op), Stage::Waiting { .. }) => {
                (self.give_up_at, self.stage) = (Some(op), Stage::Due(0));
            }
            _ => {}
        }
    }
}
