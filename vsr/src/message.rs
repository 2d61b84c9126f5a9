//! What replicas say to each other.

use crate::{
    Configuration, Entry, Incarnation, Offset, OpNumber, Suspicion, View, ViewTable, Waiver,
};

/// A message between two replicas of one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// That of the sender's configuration.
    pub epoch: u64,
    /// The sender's view, which is durable. A receiver in a lower view moves there.
    pub view: View,
    /// The sender's, which is durable too. A receiver with another either takes it up, or drops
    /// the message.
    pub waiver: Waiver,
    /// What it says.
    pub body: Body,
}

impl Message {
    /// A [`Body::Wake`]. It shows no view, so that it need not wait for a disk.
    pub fn wake() -> Self {
        Self { epoch: 0, view: View(0), waiver: Waiver::default(), body: Body::Wake }
    }

    /// A [`Body::Configuration`], which shows no view either.
    pub fn configuration(configuration: &Configuration) -> Self {
        let (epoch, body) = (configuration.epoch(), Body::Configuration(configuration.clone()));
        Self { epoch, body, ..Self::wake() }
    }
}

/// The kinds of message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// Primary to backup: entries, or none as a heartbeat.
    Prepare(Prepare),
    /// Backup to primary.
    PrepareOk(PrepareOk),
    /// To all: the sender would leave its view. It binds nobody, and expires.
    StartViewChange(Standing),
    /// To all: the sender takes no more entries from earlier views, and waits for `StartView`.
    DoViewChange(Vote),
    /// Primary to backup.
    StartView(StartView),
    /// A suspect to all: what must I copy to be trusted again?
    Recovery {
        /// Names this run of the sender, so that no answer from before it forgot can count.
        nonce: u64,
        /// As in [`Vote`].
        incarnations: Vec<Incarnation>,
    },
    /// A trusted replica to a suspect.
    RecoveryResponse {
        /// From the question.
        nonce: u64,
        /// The head of the log, from the primary alone.
        head: Option<OpNumber>,
        /// As in [`Vote`].
        incarnations: Vec<Incarnation>,
    },
    /// Between a primary and a backup: do not take my silence for [sleep](crate#sleep).
    Wake,
    /// To whoever is, or may be, in another epoch: this is the sender's.
    Configuration(Configuration),
}

/// The next part of the primary's log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prepare {
    /// The op before `entries`. A backup whose log ends below it has missed a message.
    pub after: OpNumber,
    /// Consecutive entries.
    pub entries: Vec<Entry>,
    /// The primary's commit number.
    pub commit: OpNumber,
    /// The primary has no entries up to this op. A backup whose log ends below it needs a base.
    pub base: OpNumber,
    /// Repeated in the answer, which shows that the answer is newer than this message.
    pub round: u64,
    /// The log is committed through `after`, and the backup may [sleep](crate#sleep) if it ends there.
    pub lull: bool,
}

impl Prepare {
    /// Whether it says that nothing is under way, so that the next may take longer to come.
    pub(crate) fn is_calm(&self) -> bool {
        self.entries.is_empty() && self.commit >= self.after && !self.lull
    }
}

/// A backup's progress. It is cumulative, so any one of these may be lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrepareOk {
    /// How much of the view's log it has. This steers the stream and promises nothing.
    pub received: OpNumber,
    /// How much it holds as durably as the group asks. Only this counts towards a commit.
    pub acknowledged: Option<OpNumber>,
    /// The highest round that it has seen.
    pub round: u64,
    /// It has missed entries, and asks for those after `received`.
    pub missed: bool,
    /// Whether it counts.
    pub trust: Trust,
    /// Whether it would take over as primary.
    pub willing: bool,
    /// Its disk has room for the entries under way, but should be given no new ones.
    pub full: bool,
    /// It has committed and synced all that it has received, and expects no more heartbeats.
    pub asleep: bool,
}

/// Whether a backup counts towards a quorum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// No, and nobody has told it yet what it must copy.
    Suspect,
    /// It will, once it has copied enough.
    Copying,
    /// Yes.
    Trusted,
}

/// What an election needs to know about a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// The latest view whose starting log it is known to hold. Logs rank by this, then by `head`.
    pub rank_view: View,
    /// Its last entry.
    pub head: OpNumber,
    /// Above `rank_view` only if its log was damaged.
    pub log_view: View,
    /// Through this op, it knows every record in its log to be committed.
    pub certain: OpNumber,
    /// It has acknowledged no offset from here on.
    pub ceiling: Offset,
    /// Why it may have forgotten something, if it may.
    pub suspicion: Option<Suspicion>,
    /// False while it is stopping or short of disk space.
    pub willing: bool,
    /// It can reach a quorum, and has not just waited in vain for the votes of one. Those who
    /// reach it could not tell otherwise.
    pub connected: bool,
}

/// A vote for the message's view, and no other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vote {
    /// The voter's log.
    pub standing: Standing,
    /// Names this run of the voter, for [`StartView::pardon`].
    pub nonce: u64,
    /// The latest incarnation that the sender knows of each member, in the configuration's order.
    pub incarnations: Vec<Incarnation>,
}

/// The summary of the log that a view starts with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartView {
    /// Its last op. All later entries are of this view.
    pub start: OpNumber,
    /// The views of the entries up to `start`.
    pub views: ViewTable,
    /// All replicas voted, this one with this nonce: it is trusted once it has copied to `start`.
    pub pardon: Option<u64>,
}
