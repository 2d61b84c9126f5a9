//! Holes: entries that a log is known to hold, but that its disk no longer gives back.
//!
//! A hole is no loss of memory, so the replica goes on voting. Its driver asks any peer for the
//! entry with the same op and view, and needs no view or quorum for that. What is decided here is
//! only when to stop waiting for one.

use crate::planted::Bug;
use crate::{Configuration, Entry, NodeId, OpNumber, Quorums, Waiver};

/// A peer's answer to a request for the entries from some op on. Peers whose [`Waiver`]s began in
/// different views have different histories, and offer each other nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// Consecutive entries of its log from that op, committed or not. There may be none.
    pub entries: Vec<Entry>,
    /// How far it knows its log to be committed.
    pub commit: OpNumber,
    /// What it means if the entries do not fill the hole.
    pub otherwise: Lack,
}

/// Why a peer cannot fill a hole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// It cannot say yet: it is away, or must first repair an earlier entry of its own.
    Unknown,
    /// It may have had the entry on its disk and lost it, or needs one of those after it.
    Lost,
    /// It still has all that it ever synced. So it never synced this entry, or its base stands for it.
    NeverSynced,
    /// It is a primary that serves, so the group goes on without the entry.
    Leads,
}

/// For how many rounds in a row a cut must seem [worth it](is_worth_cutting) to a running replica.
/// Meanwhile its primary may cut the hole away, or a peer's base replace it, and neither makes it
/// suspect. But the hole may hide the very place for that cut or that base.
pub const PATIENT_ROUNDS: u32 = 20;

/// Whether a replica should cut its log at a hole, and go on as a [damaged](crate::Suspicion) one.
/// `lacks` has the reason of each other member.
///
/// The cut also destroys the whole entries after the hole. So it is made only if the group does
/// not need them, or the others have all that a quorum can have synced. Anything else is for an
/// operator to decide.
pub fn is_worth_cutting(
    configuration: &Configuration,
    waiver: Waiver,
    lacks: &[(NodeId, Lack)],
) -> bool {
    if Bug::NeverCutAtHole.is_planted() {
        return false;
    }
    let those =
        |wanted| configuration.set_of(lacks.iter().filter(|it| it.1 == wanted).map(|it| it.0));
    // Under a waiver, an entry that most members never had can be committed.
    let was_never_safe = !waiver.is_open()
        && Quorums::new(configuration, waiver).is_witnessed(those(Lack::NeverSynced));
    those(Lack::Leads) != 0 || (was_never_safe && those(Lack::Unknown) == 0)
}
