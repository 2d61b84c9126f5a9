//! Shares partitions among members, evenly and stickily.
//!
//! Free partitions go to the least loaded subscribers. Then partitions move, one at a time, from
//! the most loaded member to a subscriber that has at least two fewer, until none can. Where all
//! subscribe to the same topics, the loads end within one of each other, by the fewest moves.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Partition;

/// A member's place in the list of subscriptions. Of two equal choices, the earlier one wins.
type Index = usize;

struct Plan {
    /// For each member and each topic that it subscribes to, its partitions. The last moves first.
    held: Vec<BTreeMap<u64, Vec<u32>>>,
    loads: Vec<usize>,
    /// For each topic, its subscribers by their load.
    subscribers: BTreeMap<u64, BTreeSet<(usize, Index)>>,
}

/// Says who is to have each partition. `kept` ones move only if they must, and `free` ones are
/// handed out in their order. One that nobody subscribes to is left out.
pub(super) fn assign(
    subscriptions: &[Vec<u64>],
    kept: &[(Partition, Index)],
    free: &[Partition],
) -> BTreeMap<Partition, Index> {
    let (mut plan, mut free) = (Plan::new(subscriptions, kept), free.to_vec());
    // A topic with few subscribers has few choices, so it chooses first.
    free.sort_by_key(|(topic, _)| plan.subscribers.get(topic).map(BTreeSet::len));
    for partition in free {
        if let Some((_, member)) = plan.least_loaded(partition.0) {
            plan.give(member, partition);
        }
    }
    while plan.level() {}

    let mut owners = BTreeMap::new();
    for (member, topics) in plan.held.into_iter().enumerate() {
        for (topic, partitions) in topics {
            owners.extend(partitions.into_iter().map(|partition| ((topic, partition), member)));
        }
    }
    owners
}

impl Plan {
    fn new(subscriptions: &[Vec<u64>], kept: &[(Partition, Index)]) -> Self {
        let nothing = |topics: &Vec<u64>| topics.iter().map(|&topic| (topic, Vec::new())).collect();
        let mut held: Vec<BTreeMap<_, _>> = subscriptions.iter().map(nothing).collect();
        for &((topic, partition), member) in kept {
            held[member].entry(topic).or_default().push(partition);
        }
        let loads: Vec<_> = held.iter().map(|topics| topics.values().map(Vec::len).sum()).collect();
        let mut subscribers = BTreeMap::<_, BTreeSet<_>>::new();
        for (member, topics) in held.iter().enumerate() {
            for &topic in topics.keys() {
                subscribers.entry(topic).or_default().insert((loads[member], member));
            }
        }
        Self { held, loads, subscribers }
    }

    fn least_loaded(&self, topic: u64) -> Option<(usize, Index)> {
        self.subscribers.get(&topic)?.first().copied()
    }

    fn give(&mut self, member: Index, (topic, partition): Partition) {
        self.held[member].entry(topic).or_default().push(partition);
        self.set_load(member, self.loads[member] + 1);
    }

    fn set_load(&mut self, member: Index, load: usize) {
        let before = std::mem::replace(&mut self.loads[member], load);
        for topic in self.held[member].keys() {
            let subscribers = self.subscribers.entry(*topic).or_default();
            subscribers.remove(&(before, member));
            subscribers.insert((load, member));
        }
    }

    /// One pass over the members, the most loaded first. Says whether anything moved. Each move
    /// lowers the sum of the loads' squares, so the passes end.
    fn level(&mut self) -> bool {
        let mut givers: BTreeSet<_> = self.loads.iter().copied().zip(0..).collect();
        let mut moved = false;
        while let Some((load, giver)) = givers.pop_last() {
            let Some((taker, topic)) = self.best_move(giver) else { continue };
            let partition = self.held[giver].get_mut(&topic).and_then(Vec::pop);
            self.set_load(giver, load - 1);
            givers.remove(&(self.loads[taker], taker));
            self.give(taker, (topic, partition.expect("the move is of a topic that it holds")));
            givers.extend([(load - 1, giver), (self.loads[taker], taker)]);
            moved = true;
        }
        moved
    }

    /// The taker, and the topic in which the two differ most, so that each topic is spread too.
    fn best_move(&self, giver: Index) -> Option<(Index, u64)> {
        let offered = self.held[giver].iter().filter(|(_, partitions)| !partitions.is_empty());
        let moves = offered.filter_map(|(&topic, partitions)| {
            let (load, taker) = self.least_loaded(topic)?;
            let surplus = partitions.len() as isize - self.held[taker][&topic].len() as isize;
            (load + 2 <= self.loads[giver]).then_some((load, taker, Reverse(surplus), topic))
        });
        moves.min().map(|(_, taker, _, topic)| (taker, topic))
    }
}
