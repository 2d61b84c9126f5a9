//! What a replica keeps in the journal, and what it concludes from it after a restart.

use crate::planted::Bug;
use crate::{Durability, Lack, Offset, OpNumber, Position, View, Waiver};

/// The state that a replica must find again after any restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HardState {
    /// The highest view that the replica has entered.
    pub view: View,
    /// The last view whose starting log the replica held, synced.
    pub log_view: View,
    /// How much of the log `log_view` vouches for.
    pub log_view_op: OpNumber,
    /// The log is synced at least this far.
    pub mark: OpNumber,
    /// The log is committed at least this far. Never above `mark`.
    pub commit: OpNumber,
    /// The replica has acknowledged no offset at or above this one.
    pub ceiling: Offset,
    /// Why the replica may have forgotten something, if it may.
    pub suspicion: Option<Suspicion>,
    /// The last decision to go on without a quorum.
    pub waiver: Waiver,
}

/// How a replica may have forgotten, from the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    /// What lay above the mark may be gone, as after a power cut.
    Tail,
    /// Entries are gone that no crash could have taken, such as those below the mark.
    Damaged,
    /// The disk is new: the views and the ceiling are gone too.
    Wiped,
    /// An operator has given up on replicas that may know more than this one.
    Overruled,
}

/// What follows the last whole entry of a log that was just opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Nothing.
    Clean,
    /// The first bytes of an entry and then the end of the last file, as a kill leaves it.
    Short,
    /// Anything else.
    Broken,
}

impl HardState {
    /// The state of a replica whose node was wiped after the group was created.
    pub(crate) fn wiped() -> Self {
        Self { suspicion: Some(Suspicion::Wiped), ..Self::default() }
    }

    /// What a peer may conclude if the log of a replica that does not lead lacks an entry.
    pub fn lack(&self) -> Lack {
        match self.suspicion {
            None | Some(Suspicion::Tail) => Lack::NeverSynced,
            Some(_) => Lack::Lost,
        }
    }

    /// The state to go on from, given the log that a restart found.
    ///
    /// Make the result durable before cutting the log's broken end: the cut destroys the
    /// evidence, and a second crash would leave a forgetful replica trusted.
    #[must_use]
    pub fn after_restart(
        self,
        durability: Durability,
        head: Position,
        ending: Ending,
        page_cache_survived: bool,
    ) -> Self {
        let below_ceiling = durability == Durability::Replicated && head.end_offset < self.ceiling;
        let found = match ending {
            _ if head.op < self.mark && !Bug::TrustShortLog.is_planted() => {
                Some(Suspicion::Damaged)
            }
            // A kill cannot scramble bytes, so this was a whole entry, and perhaps a synced one.
            Ending::Broken if page_cache_survived => Some(Suspicion::Damaged),
            _ if page_cache_survived => None,
            Ending::Broken | Ending::Short => Some(Suspicion::Tail),
            Ending::Clean if Bug::TrustAfterPowerCut.is_planted() => None,
            Ending::Clean => below_ceiling.then_some(Suspicion::Tail),
        };
        Self {
            mark: self.mark.min(head.op),
            commit: self.commit.min(head.op),
            suspicion: self.suspicion.max(found),
            ..self
        }
    }

    /// The state to wait in while a hole hides the end of the log. Make it durable before the
    /// page cache is trusted again, since [`after_restart`](Self::after_restart) may have to wait
    /// for a later run of the process.
    #[must_use]
    pub fn before_repair(self, page_cache_survived: bool) -> Self {
        let found = (!page_cache_survived).then_some(Suspicion::Tail);
        Self { suspicion: self.suspicion.max(found), ..self }
    }
}
