//! The Kafka group's commits. Each stores its own number as the offset, so a position names it.

use crate::cluster::positions::Tick;

struct Commit {
    partition: u32,
    generation: i32,
    sent: Tick,
    /// It was sent by a member that had been fenced, or it was refused.
    is_void: bool,
    /// When it was first known to be stored.
    stored: Option<Tick>,
}

#[derive(Default)]
pub(in crate::cluster) struct Commits(Vec<Commit>);

impl Commits {
    /// Gives the offset to send.
    pub(in crate::cluster) fn on_sent(
        &mut self,
        now: Tick,
        partition: u32,
        generation: i32,
        is_fenced: bool,
    ) -> usize {
        self.0.push(Commit { partition, generation, sent: now, is_void: is_fenced, stored: None });
        self.0.len() - 1
    }

    /// It was acknowledged, or reported.
    pub(in crate::cluster) fn on_stored(&mut self, now: Tick, number: usize) -> Result<(), String> {
        self.0[number].stored.get_or_insert(now);
        self.check(number)
    }

    pub(in crate::cluster) fn on_refused(&mut self, number: usize) -> Result<(), String> {
        self.0[number].is_void = true;
        self.check(number)
    }

    fn check(&self, number: usize) -> Result<(), String> {
        match self.0[number] {
            Commit { is_void: true, stored: Some(_), generation, .. } => {
                Err(format!("commit {number} of generation {generation} is stored, though fenced"))
            }
            _ => Ok(()),
        }
    }

    /// A position was reported, in answer to a question that began at `asked`.
    ///
    /// As in Kafka, a commit that got no answer may come in after a later one of its generation.
    pub(in crate::cluster) fn on_fetched(
        &mut self,
        (asked, now): (Tick, Tick),
        partition: u32,
        position: Option<usize>,
    ) -> Result<(), String> {
        let said = format!("OffsetFetch gives {position:?} for partition {partition}");
        let found =
            position.map(|number| self.0.get(number).filter(|it| it.partition == partition));
        let found =
            found.map(|it| it.ok_or(format!("{said}, which nobody committed"))).transpose()?;
        let hides = |other: &Commit| {
            found.is_none_or(|found| {
                other.generation > found.generation
                    || found.stored.is_some_and(|at| at < other.sent)
            })
        };
        let is_known =
            |it: &Commit| it.partition == partition && it.stored.is_some_and(|at| at < asked);
        match self.0.iter().rposition(|other| is_known(other) && hides(other)) {
            Some(later) => Err(format!("{said}, after {later} was stored")),
            None => position.map_or(Ok(()), |number| self.on_stored(now, number)),
        }
    }

    pub(in crate::cluster) fn stored(&self) -> usize {
        self.0.iter().filter(|commit| commit.stored.is_some()).count()
    }
}
