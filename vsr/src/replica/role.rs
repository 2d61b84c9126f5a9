//! What a replica tells its driver about itself.

use std::fmt;

use super::{Replica, Status};
use crate::election::Verdict;
use crate::{
    Configuration, Lack, NodeId, OpNumber, Position, Suspicion, Trust, View, ViewTable, Waiver,
    WriteId,
};

/// What a replica can do for a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It serves: its starting log is committed.
    Primary,
    /// It follows this primary.
    Backup(NodeId),
    /// It knows of no primary that serves.
    Unavailable(Obstacle),
}

/// Why a group has no primary, as far as one replica can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Too few replicas can be reached.
    NoQuorum {
        /// How many can, this one included.
        reachable: usize,
        /// How many must.
        quorum: usize,
    },
    /// Too few of the reachable replicas are trusted, so the group waits for the others.
    TooFewTrusted,
    /// A quorum has lost synced entries, and what remains cannot be shown to be committed.
    InDoubt,
    /// A view change is under way.
    Electing,
    /// This replica was elected, and waits for a quorum to hold its log.
    CatchingUp,
    /// This replica has not started, because its log cannot be read to its end.
    Damaged {
        /// There is no other replica to repair it from.
        alone: bool,
    },
    /// This replica is stopping.
    Closed,
    /// The group has gone on without this replica.
    Moved,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoQuorum { reachable, quorum } => {
                return write!(
                    f,
                    "no quorum: {quorum} replicas are needed and {reachable} can be reached"
                );
            }
            Self::TooFewTrusted => {
                "no quorum of trusted replicas: some may have forgotten acknowledged records, so \
                 the absent replicas must return"
            }
            Self::InDoubt => {
                "a quorum of replicas has lost its data, and the last records of the others cannot \
                 be shown to be committed"
            }
            Self::Electing => "a primary is being elected",
            Self::CatchingUp => "the new primary waits for a quorum to catch up",
            Self::Damaged { alone: false } => "a damaged replica waits to be repaired from another",
            Self::Damaged { alone: true } => "its only replica is damaged",
            Self::Closed => "the node is stopping",
            Self::Moved => "its replica has moved to another node",
        })
    }
}

impl Replica {
    /// What this replica can do for a client now.
    pub fn role(&self) -> Role {
        Role::Unavailable(match &self.status {
            Status::Primary(primary) if primary.established => return Role::Primary,
            Status::Backup(_) if !self.wants_view_change() => {
                return Role::Backup(self.primary_id());
            }
            Status::Closed if self.is_retired() => Obstacle::Moved,
            Status::Closed => Obstacle::Closed,
            _ if let Some((reachable, quorum)) = self.quorums().shortfall(self.within_reach()) => {
                Obstacle::NoQuorum { reachable, quorum }
            }
            Status::Primary(_) => Obstacle::CatchingUp,
            _ => {
                let standings = self.pre_vote_standings();
                match self.judge(&standings) {
                    Verdict::TooFew
                        if self.quorums().is_met(self.set_of(standings.keys().copied())) =>
                    {
                        Obstacle::TooFewTrusted
                    }
                    Verdict::InDoubt => Obstacle::InDoubt,
                    _ => Obstacle::Electing,
                }
            }
        })
    }

    /// The group's members.
    pub fn configuration(&self) -> &Configuration {
        &self.setup.configuration
    }

    /// The current view, which may not be durable yet.
    pub fn view(&self) -> View {
        self.hard.view
    }

    /// Why this replica is suspect, if it is.
    pub fn suspicion(&self) -> Option<Suspicion> {
        self.hard.suspicion
    }

    /// The last decision to go on without a quorum.
    pub fn waiver(&self) -> Waiver {
        self.hard.waiver
    }

    /// Whether the log holds records that this replica does not know to be committed.
    pub fn has_uncommitted_records(&self) -> bool {
        self.log.certain() < self.log.head().op
    }

    /// The end of the log.
    pub fn head(&self) -> Position {
        self.log.head()
    }

    /// The end of what is committed and written here.
    pub fn commit(&self) -> Position {
        self.log.commit()
    }

    /// The end of what is synced here.
    pub fn synced(&self) -> Position {
        self.log.synced()
    }

    /// The views of the log's entries.
    pub fn views(&self) -> &ViewTable {
        &self.log.views
    }

    /// The last write id that was given out.
    pub fn last_id(&self) -> WriteId {
        self.last_id
    }

    /// What a peer may conclude if this log does not have an entry.
    pub fn lack(&self) -> Lack {
        match self.role() {
            Role::Primary => Lack::Leads,
            _ => self.hard.lack(),
        }
    }

    /// On a primary, the backups whose disks are full, if the others do not make a quorum.
    pub fn full_backups_in_the_way(&self) -> Vec<NodeId> {
        let Status::Primary(primary) = &self.status else { return Vec::new() };
        let joined = |full: bool| {
            let followers = primary.followers.iter().filter(|f| self.counts(f.node));
            followers.filter(move |f| f.stream.as_ref().is_some_and(|stream| stream.full == full))
        };
        if self.quorums().is_met(primary.bit | joined(false).map(|f| f.bit).sum::<u64>()) {
            return Vec::new();
        }
        joined(true).map(|follower| follower.node).collect()
    }

    /// The other replicas that are suspect or not known to have the log through `op`. Only a
    /// primary knows anything of them, so one that has stepped down names them all.
    pub fn backups_behind(&self, op: OpNumber) -> Vec<NodeId> {
        let Status::Primary(primary) = &self.status else {
            let all = self.setup.configuration.nodes().iter().copied();
            return all.filter(|&node| node != self.setup.id).collect();
        };
        let behind = primary.followers.iter().filter(|follower| {
            follower.stream.as_ref().is_none_or(|s| s.trust != Trust::Trusted || s.received < op)
        });
        behind.map(|follower| follower.node).collect()
    }
}
