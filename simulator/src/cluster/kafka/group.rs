//! What the members of the one Kafka group were told, and whether that keeps the protocol's promises.
//!
//! A *seat* is what outlives a restart: a static member's instance id, or else the member's id.

use std::collections::{BTreeMap, BTreeSet};

use crate::cluster::positions::Tick;

/// A member as of one join.
#[derive(Clone, Debug, Default)]
pub(in crate::cluster) struct Caller {
    pub(in crate::cluster) id: String,
    pub(in crate::cluster) generation: i32,
}

pub(in crate::cluster) const STATIC: &str = "static";

/// A member's id begins with its instance id, and ends in a dash and digits.
pub(in crate::cluster) fn seat(id: &str) -> &str {
    id.rsplit_once('-').filter(|_| id.starts_with(STATIC)).map_or(id, |(instance, _)| instance)
}

/// What a leader has sent: the partitions of each seat.
struct Proposal {
    generation: i32,
    shares: BTreeMap<String, Vec<u32>>,
}

struct Generation {
    seen: Tick,
    leader: String,
    /// The proposal that its members were given.
    chosen: Option<usize>,
    /// The seats that have worked in it since the faults ended.
    working: BTreeSet<String>,
}

/// When a member asked for its id, and when it had first joined with it.
struct Life {
    asked: Tick,
    seen: Tick,
}

#[derive(Default)]
pub(in crate::cluster) struct Group {
    generations: BTreeMap<i32, Generation>,
    proposals: Vec<Proposal>,
    lives: BTreeMap<String, Life>,
}

impl Group {
    pub(in crate::cluster) fn generation(&self) -> Option<i32> {
        self.generations.keys().next_back().copied()
    }

    /// A join that began at `asked` was answered. The caller had been told that `ended` was over.
    pub(in crate::cluster) fn on_joined(
        &mut self,
        (asked, now): (Tick, Tick),
        Caller { id, generation }: &Caller,
        leader: &str,
        ended: Option<i32>,
    ) -> Result<(), String> {
        let known = self.generations.iter().rfind(|(_, it)| it.seen < asked).map(|it| *it.0);
        if Some(*generation) < known || Some(*generation) <= ended {
            let known = known.max(ended);
            return Err(format!("{id} joined generation {generation}, after {known:?}"));
        }
        if self.is_replaced(id, asked) {
            return Err(format!("{id} joined again, after its instance had a successor"));
        }
        self.lives.entry(id.clone()).or_insert(Life { asked, seen: now });
        let (chosen, working) = Default::default();
        let new = Generation { seen: now, leader: seat(leader).into(), chosen, working };
        match &self.generations.entry(*generation).or_insert(new).leader {
            first if first == seat(leader) => Ok(()),
            first => Err(format!("generation {generation} has the leaders {first} and {leader}")),
        }
    }

    /// Whether a later member of the same instance had joined by `moment`.
    fn is_replaced(&self, id: &str, moment: Tick) -> bool {
        let Some(own) = self.lives.get(id) else { return false };
        let mut same = self.lives.iter().filter(|(other, _)| seat(other) == seat(id));
        same.any(|(_, other)| other.asked > own.seen && other.seen < moment)
    }

    /// Whether the caller is known to have no right to commit any more.
    pub(in crate::cluster) fn is_fenced(&self, caller: &Caller, now: Tick) -> bool {
        Some(caller.generation) < self.generation() || self.is_replaced(&caller.id, now)
    }

    /// Gives each of a leader's members its bytes. No two proposals have the same.
    pub(in crate::cluster) fn propose(
        &mut self,
        generation: i32,
        members: &[String],
        partitions: u32,
    ) -> Vec<String> {
        let number = self.proposals.len();
        let share = |index| {
            (0..partitions).filter(|&p| (p as usize + number) % members.len() == index).collect()
        };
        let shares = members.iter().zip(0..).map(|(id, index)| (seat(id).into(), share(index)));
        self.proposals.push(Proposal { generation, shares: shares.collect() });
        members.iter().map(|id| format!("{number} {}", seat(id))).collect()
    }

    /// A member was given its assignment. Gives the partitions that this stands for.
    pub(in crate::cluster) fn on_synced(
        &mut self,
        Caller { id, generation }: &Caller,
        assignment: &str,
    ) -> Result<Vec<u32>, String> {
        let wrong =
            |why: &str| format!("in generation {generation}, {id} got {assignment:?}, {why}");
        let own = assignment.split_once(' ').filter(|(_, to)| *to == seat(id));
        let number = own.and_then(|(number, _)| number.parse::<usize>().ok());
        let proposal = number.and_then(|number| self.proposals.get(number));
        let share =
            proposal.filter(|it| it.generation == *generation).map(|it| &it.shares[seat(id)]);
        let share = share.ok_or_else(|| wrong("which its leader did not assign to it"))?;
        let joined = self.generations.get_mut(generation).ok_or_else(|| wrong("out of turn"))?;
        joined.chosen = joined.chosen.or(number);
        if joined.chosen == number { Ok(share.clone()) } else { Err(wrong("unlike the others")) }
    }

    /// After the faults, a member's heartbeat and commit have succeeded.
    pub(in crate::cluster) fn on_working(&mut self, Caller { id, generation }: &Caller) {
        self.generations.entry(*generation).and_modify(|it| _ = it.working.insert(seat(id).into()));
    }

    /// Whether the latest generation has just `count` members, and all of them work.
    pub(in crate::cluster) fn has_settled(&self, count: usize) -> bool {
        self.generations.values().max_by_key(|it| it.seen).is_some_and(
            |Generation { chosen, working, .. }| {
                working.len() == count
                    && chosen.is_some_and(|number| self.proposals[number].shares.keys().eq(working))
            },
        )
    }
}
