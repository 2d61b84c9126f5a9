//! Which sets of a group's members are enough for what.

use crate::planted::Bug;
use crate::{Configuration, Seat, Waiver};

/// The rules of one epoch, under one waiver. A set has a [bit](Configuration::set_of) for each member.
#[derive(Clone, Copy, Debug)]
pub struct Quorums {
    all: u64,
    /// A quorum has so many of each of these sets. They differ only in a joint move.
    sides: [(u64, u32); 2],
}

impl Quorums {
    /// The rules of `configuration`, unless `waiver` is open.
    pub fn new(configuration: &Configuration, waiver: Waiver) -> Self {
        let all = configuration.everyone() & !waiver.excused;
        let mut sides = configuration.sides().map(|side| (side, side.count_ones() / 2 + 1));
        if Bug::NewcomerCounts.is_planted() {
            let joining = configuration.set_of(configuration.seated(Seat::Joining));
            sides = sides.map(|(side, needed)| (side | joining, needed));
        }
        Self { all, sides: if waiver.is_open() { [(all, all.count_ones()); 2] } else { sides } }
    }

    /// The members that are not excused. Without a trusted quorum, an election needs them all.
    pub fn all(self) -> u64 {
        self.all
    }

    /// Those that count towards a quorum.
    pub fn voters(self) -> u64 {
        self.sides[0].0 | self.sides[1].0
    }

    /// Whether `set` is a quorum.
    pub fn is_met(self, set: u64) -> bool {
        self.shortfall(set).is_none()
    }

    /// If `set` is no quorum: how many it has of some voters, and how many of those it needs.
    pub(crate) fn shortfall(self, set: u64) -> Option<(usize, usize)> {
        let mut sides =
            self.sides.into_iter().map(|(side, needed)| ((side & set).count_ones(), needed));
        sides
            .find(|(has, needed)| has < needed)
            .map(|(has, needed)| (has as usize, needed as usize))
    }

    /// Whether `set` may be all that acknowledged some commit. Those of the epoch before a joint one
    /// had a quorum on one side only.
    pub(crate) fn may_hide_commit(self, set: u64) -> bool {
        self.sides.iter().any(|(side, needed)| (side & set).count_ones() >= *needed)
    }

    /// Whether `set` has a member of every quorum, also of the epochs next to this one.
    pub fn is_witnessed(self, set: u64) -> bool {
        !self.may_hide_commit(!set)
    }

    /// The highest value that a quorum has reached, given each member's bit and value.
    pub(crate) fn reached<T: Copy + Default + Ord>(
        self,
        values: impl Iterator<Item = (u64, T)> + Clone,
    ) -> T {
        let values = values.filter(|(bit, _)| bit & self.voters() != 0);
        let at_least = |least: T| values.clone().filter(|it| it.1 >= least).map(|it| it.0).sum();
        let candidates = values.clone().map(|(_, value)| value);
        candidates.filter(|&value| self.is_met(at_least(value))).max().unwrap_or_default()
    }

    /// With `bug`, any one voter passes for a quorum.
    pub(crate) fn unless_planted(self, bug: Bug) -> Self {
        if bug.is_planted() { Self { sides: [(self.voters(), 1); 2], ..self } } else { self }
    }
}
