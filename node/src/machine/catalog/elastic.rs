//! The key ranges of elastic topics, and the commands that change them.
//!
//! A scale event is two commands. The first makes pending successors. The second, which follows
//! the closing of the parents' logs, opens them. So two partitions never take one key at once, and
//! a controller that finds pending partitions knows what is left to do.

#[cfg(test)]
mod tests;

use std::sync::Arc;

use stamplog_proto::keys::{SPACE, even_cuts};
use stamplog_proto::peer::scale::Step;
use stamplog_proto::peer::{BeginScale, Changed, Elastic, FinishScale, RemovePartition, Scale};
use stamplog_proto::v1::key_range::Phase;
use stamplog_proto::v1::{Error, ErrorCode, KeyRange, KeyRanges, ScaleEvent};

use super::{Catalog, Draft, Outcome, PARTITIONS, SCALE_FACTORS, Scaling, Topic, invalid};

const KEPT_EVENTS: usize = 100;
const MAX_CAUSE_BYTES: usize = 500;

/// What an elastic topic has beyond a fixed one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    pub(crate) ranges: KeyRanges,
    pub(crate) events: Vec<ScaleEvent>,
}

impl Layout {
    /// `at` is the end offset of the entry that makes the topic.
    pub(super) fn new(partitions: u32, scaling: &Scaling, at: u64) -> Result<Self, Error> {
        let Scaling { min_partitions: least, max_partitions: most, .. } = *scaling;
        if !(least..=most).contains(&partitions) {
            return Err(invalid(format!(
                "the topic is to have {least} to {most} partitions, and cannot begin with {partitions}"
            )));
        }
        let partitions = pieces(0, &even_cuts(0, SPACE, partitions), SPACE, Phase::Open);
        Ok(Self { ranges: KeyRanges { version: at, partitions }, events: Vec::new() })
    }

    pub(super) fn from_wire(elastic: Elastic, partitions: u32) -> Result<Self, Error> {
        let layout = Self { ranges: elastic.ranges.unwrap_or_default(), events: elastic.events };
        let pending: Vec<_> = (layout.ranges.opened()..partitions).collect();
        let is_open = |&id: &u32| layout.ranges.get(id).is_some_and(|it| it.phase() == Phase::Open);
        let is_under_way =
            |it: &ScaleEvent| it.children == pending && it.parents.iter().all(is_open);
        let is_valid = layout.ranges.is_valid(partitions)
            && (pending.is_empty() || layout.events.last().is_some_and(is_under_way));
        is_valid.then_some(layout).ok_or_else(|| invalid("a topic's key ranges are impossible"))
    }

    pub(crate) fn to_wire(&self) -> Elastic {
        Elastic { ranges: Some(self.ranges.clone()), events: self.events.clone() }
    }

    /// The event that has begun, and is not finished.
    pub(crate) fn pending(&self) -> Option<&ScaleEvent> {
        let last = self.ranges.partitions.last();
        self.events.last().filter(|_| last.is_some_and(|range| range.phase() == Phase::Pending))
    }

    fn begin(&mut self, begin: BeginScale, scaling: &Scaling) -> Result<ScaleEvent, Error> {
        let BeginScale { mut parents, cuts, time_ms, mut cause } = begin;
        if self.pending().is_some() {
            return Err(Error::new(ErrorCode::Fenced, "another scale event is under way"));
        }
        let open = self.ranges.open();
        let place = |parent: &u32| {
            open.iter().position(|(id, _)| id == parent).ok_or_else(|| {
                let open: Vec<_> = open.iter().map(|(id, _)| id).collect();
                invalid(format!("partition {parent} is not open; by their ranges, {open:?} are"))
            })
        };
        let mut places = parents.iter().map(place).collect::<Result<Vec<_>, _>>()?;
        places.sort_unstable();
        let (first, last) = match places[..] {
            [only] => (only, only),
            [first, last] if first + 1 == last => (first, last),
            [_, _] => return Err(invalid(format!("the partitions {parents:?} are no neighbours"))),
            _ => return Err(invalid("name one partition to split, or two to merge")),
        };
        parents = open[first..=last].iter().map(|(id, _)| *id).collect();
        let children = pieces(open[first].1.low, &cuts, open[last].1.high, Phase::Pending);
        if children.len() > *SCALE_FACTORS.end() as usize
            || children.iter().any(|it| it.low >= it.high)
        {
            return Err(invalid("the cuts do not rise within the partition's range"));
        }

        let (has, gets) = (open.len() as u32, (open.len() + children.len() - parents.len()) as u32);
        let Scaling { min_partitions: least, max_partitions: most, .. } = *scaling;
        if gets > has.max(most) || gets < has.min(least) {
            let why = format!(
                "the topic would have {gets} open partitions, and is to have {least} to {most}; \
                 change that with --min-partitions or --max-partitions"
            );
            return Err(Error::new(ErrorCode::LimitExceeded, why));
        }
        let next = self.ranges.partitions.len() as u32;
        let ids = next..next + children.len() as u32;
        if ids.end > *PARTITIONS.end() {
            let why =
                format!("the topic has used {next} of its {} partition numbers", PARTITIONS.end());
            return Err(Error::new(ErrorCode::LimitExceeded, why));
        }

        cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
        let event = ScaleEvent { time_ms, parents, children: ids.collect(), cause };
        self.ranges.partitions.extend(children);
        self.events.drain(..self.events.len().saturating_sub(KEPT_EVENTS - 1));
        self.events.push(event.clone());
        Ok(event)
    }

    fn finish(&mut self, finish: &FinishScale) -> Result<(), Error> {
        let is_meant = |event: &&ScaleEvent| {
            event.children[0] == finish.first_child
                && event.parents.len() == finish.end_offsets.len()
        };
        let event = self.pending().filter(is_meant).cloned();
        let event =
            event.ok_or_else(|| Error::new(ErrorCode::Fenced, "that scale event is over"))?;
        for (&parent, &end_offset) in event.parents.iter().zip(&finish.end_offsets) {
            let range = &mut self.ranges.partitions[parent as usize];
            *range = KeyRange { phase: Phase::Sealed.into(), end_offset, ..*range };
        }
        for child in event.children {
            self.ranges.partitions[child as usize].set_phase(Phase::Open);
        }
        Ok(())
    }

    fn remove(
        &mut self,
        RemovePartition { partition, final_offset }: RemovePartition,
    ) -> Result<(), Error> {
        let range = self.ranges.partitions.get_mut(partition as usize);
        let range = range.filter(|range| range.phase() == Phase::Sealed);
        let range = range.ok_or_else(|| invalid(format!("partition {partition} is not sealed")))?;
        let final_offset = final_offset.max(range.end_offset);
        *range = KeyRange { phase: Phase::Removed.into(), final_offset, ..*range };
        Ok(())
    }
}

fn pieces(low: u32, cuts: &[u32], high: u32, phase: Phase) -> Vec<KeyRange> {
    let bounds = [&[low], cuts, &[high]].concat();
    let piece = |it: &[u32]| KeyRange {
        low: it[0],
        high: it[1],
        phase: phase.into(),
        ..Default::default()
    };
    bounds.windows(2).map(piece).collect()
}

impl Catalog {
    pub(super) fn scale(&mut self, Scale { topic_id, step, nodes }: Scale) -> Outcome {
        let mut topic = Topic::clone(self.with_id(topic_id)?);
        let mut layout = topic.elastic_layout()?.clone();
        let scale_event = match step.ok_or_else(|| invalid("the scale command is empty"))? {
            Step::Begin(begin) => Some(layout.begin(begin, &topic.settings.scaling)?),
            Step::Finish(finish) => layout.finish(&finish).map(|()| None)?,
            Step::Remove(remove) => layout.remove(remove).map(|()| None)?,
        };
        (topic.version, layout.ranges.version) = (self.end_offset(), self.end_offset());
        topic.layout = Some(Arc::new(layout));
        let draft = match &scale_event {
            Some(event) => self.grown(topic, event.children.len() as u32, &nodes, false)?,
            None => Draft { topic, rotation: self.rotation },
        };
        Ok(Changed { scale_event, ..self.adopt(draft) })
    }
}
