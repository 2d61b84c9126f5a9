//! What a partition knows of transactions: which are open, and which offsets are aborted.
//!
//! An order opens a transaction, and a marker ends it. Both have its serial, so a marker that comes
//! late cannot end the producer's next one. A marker that ends no records takes no offset, and so is
//! never read: to Kafka's clients it would end whatever transaction it happened to lie in.

mod aborted;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, BufMut, TryGetError};
use stamplog_proto::batch::Marker;
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_vsr::{Offset, OpNumber, Position};

pub(crate) use aborted::{Aborted, AbortedList, AbortedSet};

use super::Enlistment;

const MAX_OPEN: usize = 100_000;
/// Beyond this, new transactions are refused: forgetting one would show its records.
const MAX_ABORTED: usize = 500_000;
const REMEMBERED_MARKERS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Open {
    pub(crate) epoch: i16,
    /// 0 if it began before the base that the state was restored from. Its marker then follows.
    pub(crate) serial: u64,
    begun: OpNumber,
    /// That of its first record.
    pub(crate) first: Option<Offset>,
}

/// What an entry does to a producer's transaction.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Begin {
        epoch: i16,
        serial: u64,
    },
    Write {
        epoch: i16,
        offset: Offset,
    },
    /// With the marker's offset, if it has one.
    End(Marker, Option<Offset>),
}

/// By producer id.
#[derive(Clone, Debug, Default)]
struct Table(BTreeMap<i64, Open>);

impl Table {
    fn apply(&mut self, op: OpNumber, id: i64, step: Step) -> Option<Aborted> {
        let new = |epoch, serial| Open { epoch, serial, begun: op, first: None };
        match step {
            Step::Begin { epoch, serial } => _ = self.0.entry(id).or_insert(new(epoch, serial)),
            Step::Write { epoch, offset } => {
                self.0.entry(id).or_insert(new(epoch, 0)).first.get_or_insert(offset);
            }
            Step::End(marker, Some(offset)) => {
                let first = self.0.remove(&id)?.first.filter(|_| !marker.commits)?;
                return Some(Aborted { producer_id: id, first, marker: offset });
            }
            Step::End(marker, None) => {
                self.0
                    .get(&id)
                    .filter(|open| open.first.is_none() && open.serial <= marker.serial)?;
                self.0.remove(&id);
            }
        }
        None
    }

    fn first(&self) -> Option<Offset> {
        self.0.values().filter_map(|open| open.first).min()
    }
}

#[derive(Debug, Default)]
pub(super) struct Transactions {
    committed: Table,
    /// The lowest `first` of those.
    stable: Option<Offset>,
    pub(super) aborted: AbortedList,
    /// As of the log's last entry.
    head: Table,
    uncommitted: VecDeque<(OpNumber, i64, Step)>,
    /// The last markers' ops and producers, and the op of the last that is no longer among them.
    markers: VecDeque<(OpNumber, i64)>,
    forgotten: OpNumber,
}

impl Transactions {
    pub(super) fn stable(&self) -> Option<Offset> {
        self.stable
    }

    pub(super) fn open(&self) -> impl Iterator<Item = (i64, Open)> {
        self.committed.0.iter().map(|(&id, &open)| (id, open))
    }

    pub(super) fn takes(&self, producer_id: i64, epoch: i16) -> bool {
        self.head.0.get(&producer_id).is_some_and(|open| open.epoch == epoch)
    }

    /// Whether `marker` ends records, and so takes an offset.
    pub(super) fn is_ended_by(&self, marker: &Marker) -> bool {
        let open = self.head.0.get(&marker.producer_id);
        open.is_some_and(|open| open.first.is_some() && open.serial <= marker.serial)
    }

    /// The view is still the one in which the coordinator was asked.
    pub(super) fn check_begin(&self, begin: &Enlistment) -> Result<(), Error> {
        let (id, (_, asked_at)) = (begin.producer_id, begin.asked_at);
        let mut since = self.markers.iter().rev().take_while(|(op, _)| *op > asked_at);
        // The transaction may have ended since the coordinator's answer. Nothing would end it again.
        let is_overtaken = self.forgotten > asked_at || since.any(|(_, other)| *other == id);
        if is_overtaken || self.head.0.get(&id).is_some_and(|open| open.serial != begin.serial) {
            let why = format!("a transaction of producer {id} is just ending in the partition");
            return Err(Error::new(ErrorCode::Unavailable, why));
        }
        let why = if self.head.0.len() >= MAX_OPEN {
            format!("the partition has {MAX_OPEN} open transactions")
        } else if self.aborted.len() >= MAX_ABORTED {
            format!(
                "the partition holds {MAX_ABORTED} aborted transactions; give the topic a retention \
                 limit, or truncate it"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorCode::LimitExceeded, why))
    }

    pub(super) fn on_append(&mut self, op: OpNumber, id: i64, step: Step) {
        match step {
            Step::Write { .. } if self.head.0.get(&id).is_some_and(|it| it.first.is_some()) => {
                return;
            }
            Step::End(..) => {
                if self.markers.len() == REMEMBERED_MARKERS {
                    self.forgotten = self.markers.pop_front().map_or(self.forgotten, |(op, _)| op);
                }
                self.markers.push_back((op, id));
            }
            _ => {}
        }
        self.head.apply(op, id, step);
        self.uncommitted.push_back((op, id, step));
    }

    pub(super) fn on_cut(&mut self, head: OpNumber) {
        self.uncommitted.retain(|(op, ..)| *op <= head);
        self.markers.retain(|(op, _)| *op <= head);
        self.forgotten = self.forgotten.min(head);
        self.head = self.committed.clone();
        self.uncommitted.iter().for_each(|&(op, id, step)| _ = self.head.apply(op, id, step));
    }

    pub(super) fn on_commit(&mut self, commit: OpNumber) {
        let mut has_changed = false;
        while let Some((op, id, step)) = self.uncommitted.pop_front_if(|(op, ..)| *op <= commit) {
            self.committed.apply(op, id, step).into_iter().for_each(|it| self.aborted.push(it));
            has_changed = true;
        }
        if has_changed {
            self.stable = self.committed.first();
        }
    }

    /// A state from which the entries after `at` lead to the committed one. It lacks the
    /// transactions that were open at `at` and have since committed, which hides and shows nothing.
    pub(super) fn encode(&self, at: Position, out: &mut Vec<u8>) {
        let is_before = |offset: &Offset| *offset < at.end_offset;
        let (aborted, later): (Vec<_>, Vec<_>) = self
            .aborted
            .iter()
            .filter(|it| is_before(&it.first))
            .partition(|it| is_before(&it.marker));
        let still_open = self.open().filter(|(_, open)| open.begun <= at.op);
        let mut open: Vec<_> = still_open.collect();
        open.extend(later.iter().map(|it| {
            (it.producer_id, Open { epoch: 0, serial: 0, begun: at.op, first: Some(it.first) })
        }));

        out.put_u32_le(open.len() as u32);
        for (id, open) in open {
            out.put_i64_le(id);
            out.put_i16_le(open.epoch);
            out.put_u64_le(open.serial);
            out.put_u64_le(open.begun.0);
            out.put_u64_le(open.first.filter(is_before).map_or(u64::MAX, |first| first.0));
        }
        out.put_u32_le(aborted.len() as u32);
        for it in aborted {
            out.put_i64_le(it.producer_id);
            out.put_u64_le(it.first.0);
            out.put_u64_le(it.marker.0);
        }
    }

    pub(super) fn decode(bytes: &mut &[u8]) -> Result<Self, TryGetError> {
        let mut all = Self::default();
        for _ in 0..bytes.try_get_u32_le()? {
            let id = bytes.try_get_i64_le()?;
            let open = Open {
                epoch: bytes.try_get_i16_le()?,
                serial: bytes.try_get_u64_le()?,
                begun: OpNumber(bytes.try_get_u64_le()?),
                first: Some(bytes.try_get_u64_le()?).filter(|&it| it != u64::MAX).map(Offset),
            };
            all.committed.0.insert(id, open);
        }
        for _ in 0..bytes.try_get_u32_le()? {
            all.aborted.push(Aborted {
                producer_id: bytes.try_get_i64_le()?,
                first: Offset(bytes.try_get_u64_le()?),
                marker: Offset(bytes.try_get_u64_le()?),
            });
        }
        (all.head, all.stable) = (all.committed.clone(), all.committed.first());
        Ok(all)
    }
}
