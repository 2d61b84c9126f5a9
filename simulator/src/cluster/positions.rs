//! What consumers were given and have committed, and whether that keeps the promises of groups.
//!
//! The workload's readers only go forward, so between two seeks a position that is committed
//! explicitly never falls. With auto-commit it may, but never below what has been delivered.
//!
//! Clients do not see epochs, so the order of ownerships is inferred: one is later than another if
//! it had not ended when the other was known to have begun.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

/// Orders what the clients do, more finely than the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tick(u64);

/// One reader's time with one partition, or a seek's moment.
struct Ownership {
    /// It had begun by then.
    seen: Tick,
    /// It had not ended by then.
    held: Tick,
    start: Option<u64>,
    /// The furthest that it is known to have stored.
    stored: Option<u64>,
}

/// One partition's position under one name.
#[derive(Default)]
pub(super) struct Stored {
    /// For messages.
    place: String,
    clock: Tick,
    ownerships: Vec<Ownership>,
    /// What an owner has tried to commit since the last seek.
    offered: BTreeSet<u64>,
    /// It has been at least this since then.
    floors: Vec<(Tick, u64)>,
    delivered: BTreeSet<u64>,
}

/// How positions come to be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Commits {
    /// A reader that finds none first stores the partition's start, which is 0 unless it `moves`.
    Explicit {
        moves: bool,
    },
    Auto,
}

#[derive(Default)]
pub(super) struct Positions {
    clock: Tick,
    stored: BTreeMap<(String, u32), Stored>,
    /// The first promise that was broken over the budget.
    pub(super) doubt: Option<String>,
}

impl Positions {
    pub(super) fn tick(&mut self) -> Tick {
        self.clock.0 += 1;
        self.clock
    }

    /// For taking note of what has happened just now.
    pub(super) fn of(&mut self, name: &str, partition: u32) -> &mut Stored {
        let clock = self.tick();
        let new =
            || Stored { place: format!("{name} in partition {partition}"), ..Stored::default() };
        let stored = self.stored.entry((name.into(), partition)).or_insert_with(new);
        stored.clock = clock;
        stored
    }
}

impl Stored {
    /// A position was reported, in answer to a question that began at `asked`.
    pub(super) fn on_read(
        &mut self,
        commits: Commits,
        asked: Tick,
        position: Option<u64>,
    ) -> Result<(), String> {
        let place = &self.place;
        let floor = self.floors.iter().filter(|(at, _)| *at < asked).map(|floor| floor.1).max();
        if position < floor {
            return Err(format!(
                "{place} is said to be at {position:?}, after {floor:?} was stored"
            ));
        }
        match (commits, position) {
            (Commits::Explicit { .. }, Some(position)) if self.offered.contains(&position) => {
                self.floors.push((self.clock, position));
            }
            (Commits::Explicit { moves }, Some(position))
                if floor.is_some() || (position > 0 && !moves) =>
            {
                return Err(format!(
                    "{place} is said to be at {position}, which no owner committed"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    /// A reader that began to join at `asked` was given the partition. Gives the ownership's number.
    pub(super) fn on_assigned(&mut self, asked: Tick, start: Option<u64>) -> usize {
        self.ownerships.push(Ownership { seen: self.clock, held: asked, start, stored: None });
        self.ownerships.len() - 1
    }

    /// The ownerships that began after number `own` had ended.
    fn successors(&self, own: usize) -> impl Iterator<Item = &Ownership> {
        let seen = self.ownerships[own].seen;
        let others = self.ownerships.iter().zip(0..).filter(move |(_, number)| *number != own);
        others.map(|(other, _)| other).filter(move |other| other.held > seen)
    }

    /// A commit is about to be sent.
    pub(super) fn on_offered(&mut self, own: usize, position: u64) {
        if self.successors(own).next().is_none() {
            self.offered.insert(position);
        }
    }

    /// A commit that began at `asked` was acknowledged.
    pub(super) fn on_committed(
        &mut self,
        own: usize,
        asked: Tick,
        position: u64,
    ) -> Result<(), String> {
        if self.successors(own).any(|later| later.seen < asked) {
            return Err(format!("{} took {position} from a former owner", self.place));
        }
        self.ownerships[own].held = asked;
        self.on_stored(own, position)
    }

    /// Also checks that each owner started no earlier than where those before it had got to.
    fn on_stored(&mut self, own: usize, position: u64) -> Result<(), String> {
        self.floors.push((self.clock, position));
        self.ownerships[own].stored = Some(position);
        for (number, Ownership { stored, .. }) in self.ownerships.iter().enumerate() {
            if let Some(later) = self.successors(number).find(|later| later.start < *stored) {
                let (place, start) = (&self.place, later.start);
                return Err(format!(
                    "a new owner of {place} began at {start:?}, after {stored:?} was stored"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn on_delivered(
        &mut self,
        commits: Commits,
        own: usize,
        offset: u64,
    ) -> Result<(), String> {
        match (commits, self.delivered.insert(offset)) {
            (Commits::Explicit { .. }, _) => Ok(()),
            (Commits::Auto, true) => self.on_stored(own, offset + 1),
            (Commits::Auto, false) => {
                Err(format!("auto-commit gave {} offset {offset} twice", self.place))
            }
        }
    }

    pub(super) fn has_delivered(&self, offset: u64) -> bool {
        self.delivered.contains(&offset)
    }

    /// A seek or a deletion that began at `asked` was acknowledged. Nobody read meanwhile.
    pub(super) fn on_moved(&mut self, asked: Tick, position: Option<u64>) {
        self.ownerships.iter_mut().for_each(|ownership| ownership.stored = None);
        self.on_assigned(asked, position);
        self.offered = position.into_iter().collect();
        self.floors = position.map(|position| (self.clock, position)).into_iter().collect();
        self.delivered.clear();
    }
}
