//! Who is in a group, and the steps by which that changes.

use std::fmt;
use std::sync::Arc;

use crate::{Incarnation, NodeId, View};

/// The most replicas that vote in a group, outside a move.
pub const MAX_REPLICAS: usize = 5;

/// The most members that a group can have, with those that do not vote.
pub const MAX_MEMBERS: usize = 63;

/// What a member is there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    /// It counts towards every quorum.
    Voter,
    /// It counts until the move is over.
    Leaving,
    /// It copies the log, and counts once the move is [joint](Configuration::is_joint).
    Joining,
    /// It only keeps a copy.
    Observer,
}

/// One node of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// The node.
    pub node: NodeId,
    /// What it is there for.
    pub seat: Seat,
    /// The epoch that added it, or 0. A replica from an earlier stay of the node is of no use.
    pub since: u64,
}

/// A change from one configuration to the next. See [moves](crate#moves).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Begins a move. One with nobody to catch up is joint at once.
    Begin {
        /// The voter that goes.
        leaving: Option<NodeId>,
        /// The observer or the new member that comes.
        joining: Option<NodeId>,
    },
    /// From now on, everything needs a quorum of the old voters and one of the new.
    Join,
    /// Ends a joint move. **Take it only once a primary has served in the joint epoch**: that shows
    /// that the new voters have every commit, and that the old ones can no longer go on alone.
    Finish,
    /// Goes back to the old voters. That is safe at any time.
    Abandon,
    /// Makes this voter the preferred primary.
    Prefer(NodeId),
    /// Adds an observer.
    Observe(NodeId),
    /// Removes an observer.
    Dismiss(NodeId),
}

/// A group's members during one epoch. It is cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Configuration(Arc<Inner>);

#[derive(PartialEq, Eq)]
struct Inner {
    epoch: u64,
    members: Box<[Member]>,
    nodes: Box<[NodeId]>,
    is_joint: bool,
    past_wipes: u64,
    /// The voters before and after the move, with a bit for each member.
    voters: [u64; 2],
}

impl fmt::Debug for Configuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "epoch {}{}:", self.epoch(), if self.is_joint() { ", joint" } else { "" })?;
        self.members()
            .iter()
            .try_for_each(|it| write!(f, " {} {:?} since {};", it.node, it.seat, it.since))
    }
}

impl Configuration {
    /// `None` unless there are 1 to [`MAX_REPLICAS`] different nodes. All vote, and the first is the
    /// preferred primary.
    pub fn new(epoch: u64, nodes: Vec<NodeId>) -> Option<Self> {
        let voter = |node| Member { node, seat: Seat::Voter, since: 0 };
        Self::from_parts(epoch, nodes.into_iter().map(voter).collect(), false, 0)
    }

    /// Takes one from a file or a peer. `None` if no steps could have led to it.
    pub fn from_parts(
        epoch: u64,
        members: Vec<Member>,
        is_joint: bool,
        past_wipes: u64,
    ) -> Option<Self> {
        (members.len() <= MAX_MEMBERS).then_some(())?;
        let nodes: Box<[_]> = members.iter().map(|member| member.node).collect();
        let seated = |seat| {
            let places = members.iter().enumerate().filter(|(_, member)| member.seat == seat);
            places.map(|(at, _)| 1 << at).sum::<u64>()
        };
        let (leaving, joining) = (seated(Seat::Leaving), seated(Seat::Joining));
        let voters = [leaving, joining].map(|moving| seated(Seat::Voter) | moving);
        let is_sound = nodes.iter().enumerate().all(|(at, node)| !nodes[..at].contains(node))
            && voters.iter().all(|side| (1..=MAX_REPLICAS as u32).contains(&side.count_ones()))
            && voters[0] & 1 == 1
            && leaving.count_ones().max(joining.count_ones()) <= 1
            && (joining != 0 || is_joint == (leaving != 0))
            && members.iter().all(|member| member.since <= epoch);
        let members = members.into();
        is_sound
            .then(|| Self(Arc::new(Inner { epoch, members, nodes, is_joint, past_wipes, voters })))
    }

    /// It rises with each step.
    pub fn epoch(&self) -> u64 {
        self.0.epoch
    }

    /// All members, the preferred primary first.
    pub fn members(&self) -> &[Member] {
        &self.0.members
    }

    /// Their nodes.
    pub fn nodes(&self) -> &[NodeId] {
        &self.0.nodes
    }

    /// The member on `node`.
    pub fn member(&self, node: NodeId) -> Option<Member> {
        self.members().iter().copied().find(|member| member.node == node)
    }

    /// The nodes that have this seat.
    pub fn seated(&self, seat: Seat) -> impl Iterator<Item = NodeId> {
        self.members().iter().filter(move |member| member.seat == seat).map(|member| member.node)
    }

    /// The voters until the move under way, if there is one, is finished.
    pub fn voters(&self) -> Vec<NodeId> {
        self.nodes_in(self.0.voters[0])
    }

    /// The voters after that.
    pub fn next_voters(&self) -> Vec<NodeId> {
        self.nodes_in(self.0.voters[1])
    }

    /// Whether a move is under way.
    pub fn is_moving(&self) -> bool {
        self.0.voters[0] != self.0.voters[1]
    }

    /// Whether a quorum is a majority of the old voters and one of the new.
    pub fn is_joint(&self) -> bool {
        self.0.is_joint
    }

    /// How often its former members had been wiped. Gaps need a count of wipes that only rises.
    pub fn past_wipes(&self) -> u64 {
        self.0.past_wipes
    }

    /// A majority of its [`voters`](Self::voters).
    pub fn quorum(&self) -> usize {
        self.0.voters[0].count_ones() as usize / 2 + 1
    }

    /// The only node that may lead `view`.
    pub fn primary(&self, view: View) -> NodeId {
        self.nodes()[(view.0 % self.nodes().len() as u64) as usize]
    }

    /// Whether `node` has been a member all the way from `earlier` to this.
    pub fn keeps(&self, earlier: &Self, node: NodeId) -> bool {
        self.member(node)
            .zip(earlier.member(node))
            .is_some_and(|(now, then)| now.since == then.since)
    }

    /// The configuration that `step` leads to, if it can be taken. A voter that goes stays as an
    /// observer if `all_observe`. `departed` is the incarnation of the member that goes, if one does.
    pub fn after(
        &self,
        step: Step,
        epoch: u64,
        all_observe: bool,
        departed: Incarnation,
    ) -> Option<Self> {
        let (mut members, mut is_joint) = (self.members().to_vec(), self.is_joint());
        let place = |members: &[Member], node, seat| {
            members.iter().position(|it: &Member| (it.node, it.seat) == (node, seat))
        };
        match step {
            Step::Begin { leaving, joining } if !self.is_moving() => {
                let mut after = self.voters().len();
                if let Some(node) = leaving {
                    after = place(&members, node, Seat::Voter)? + 1;
                    members[after - 1].seat = Seat::Leaving;
                }
                if let Some(node) = joining {
                    let observer = place(&members, node, Seat::Observer);
                    let since = observer.map_or(epoch, |at| members.remove(at).since);
                    members.insert(
                        after.min(members.len()),
                        Member { node, seat: Seat::Joining, since },
                    );
                }
                is_joint = joining.is_none();
            }
            Step::Join if self.is_moving() && !is_joint => is_joint = true,
            Step::Finish | Step::Abandon
                if self.is_moving() && (is_joint || step == Step::Abandon) =>
            {
                let goes = if step == Step::Finish { Seat::Leaving } else { Seat::Joining };
                for member in members.iter_mut().filter(|it| it.seat != Seat::Observer) {
                    member.seat = if member.seat == goes { Seat::Observer } else { Seat::Voter };
                }
                members.sort_by_key(|member| member.seat == Seat::Observer);
                members.retain(|it| {
                    all_observe || self.member(it.node).is_none_or(|it| it.seat != goes)
                });
                is_joint = false;
            }
            Step::Prefer(node) if !self.is_moving() => {
                let at = place(&members, node, Seat::Voter)?;
                members[..=at].rotate_right(1);
            }
            Step::Observe(node) => {
                members.push(Member { node, seat: Seat::Observer, since: epoch })
            }
            Step::Dismiss(node) => drop(members.remove(place(&members, node, Seat::Observer)?)),
            _ => return None,
        }
        let wipes =
            if members.len() < self.members().len() { departed.0.saturating_sub(1) } else { 0 };
        Self::from_parts(epoch, members, is_joint, self.past_wipes().saturating_add(wipes))
            .filter(|_| epoch > self.epoch())
    }

    /// The first view after `view` that `node` may lead.
    pub(crate) fn next_view_of(&self, node: NodeId, view: View) -> View {
        (1..=self.nodes().len() as u64)
            .map(|step| View(view.0 + step))
            .find(|&view| self.primary(view) == node)
            .expect("the node is a member")
    }

    /// The members among `nodes`, with a bit for each.
    pub fn set_of(&self, nodes: impl IntoIterator<Item = NodeId>) -> u64 {
        let places =
            nodes.into_iter().filter_map(|node| self.nodes().iter().position(|it| *it == node));
        places.fold(0, |set, at| set | 1 << at)
    }

    pub(crate) fn everyone(&self) -> u64 {
        (1 << self.nodes().len()) - 1
    }

    /// The sets of which a quorum has a majority each.
    pub(crate) fn sides(&self) -> [u64; 2] {
        if self.is_joint() { self.0.voters } else { [self.0.voters[0]; 2] }
    }

    fn nodes_in(&self, set: u64) -> Vec<NodeId> {
        let places = self.nodes().iter().enumerate().filter(|(at, _)| set & 1 << at != 0);
        places.map(|(_, node)| *node).collect()
    }
}
