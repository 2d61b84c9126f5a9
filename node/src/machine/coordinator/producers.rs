//! All transactional ids of one coordinator, and the limits on them.

use std::collections::{BTreeMap, BTreeSet};

use stamplog_proto::peer::transaction_action::Step;
use stamplog_proto::peer::{
    GroupKey, ProducerEpoch, StoredProducer, StoredTransaction, TransactionAction,
    TransactionAnswer,
};
use stamplog_proto::v1::{Error, ErrorCode, TransactionState};

use super::producer::{Producer, is_undecided, unknown_producer, weight, weight_of_positions};
use super::state::within;
use super::{Key, Moment};

const MAX_IDS: usize = 50_000;
/// A position counts as a partition, and a group as a hundred.
const MAX_PARTITIONS: usize = 40_000;
const MAX_ALL_PARTITIONS: usize = 500_000;

#[derive(Debug, Default)]
pub(crate) struct Producers {
    by_key: BTreeMap<Key, Producer>,
    /// By the current producer id.
    by_id: BTreeMap<i64, Key>,
    by_serial: BTreeMap<u64, Key>,
    /// The serials of the transactions that are past being open.
    ending: BTreeSet<u64>,
    weight: usize,
}

impl Producers {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Key, &Producer)> {
        self.by_key.iter()
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Producer> {
        self.by_key.get(key)
    }

    /// The transactional id whose current producer has this id.
    pub(crate) fn owner(&self, producer_id: i64) -> Option<&Key> {
        self.by_id.get(&producer_id)
    }

    /// A transaction that is not over.
    pub(crate) fn transaction(&self, serial: u64) -> Option<(&Key, &StoredTransaction)> {
        let key = self.by_serial.get(&serial)?;
        Some((key, self.by_key[key].open()?))
    }

    /// Those that have one.
    pub(crate) fn with_transactions(&self) -> impl Iterator<Item = (&Key, &Producer)> {
        self.by_serial.values().map(|key| (key, &self.by_key[key]))
    }

    pub(crate) fn ending(&self) -> impl Iterator<Item = u64> {
        self.ending.iter().copied()
    }

    pub(crate) fn is_ending(&self, serial: u64) -> bool {
        self.ending.contains(&serial)
    }

    pub(super) fn restore(stored: Vec<StoredProducer>) -> Result<Self, &'static str> {
        let mut all = Self::default();
        for stored in stored {
            let key = Key::from_wire(stored.key.as_ref().ok_or("a transactional id has no name")?);
            let producer = Producer(stored);
            let is_repeated = all.by_key.contains_key(&key)
                || all.by_id.contains_key(&producer.current().id)
                || all.by_serial.contains_key(&producer.serial());
            if is_repeated {
                return Err("a transactional id, a producer id or a transaction occurs twice");
            }
            all.insert(key, producer);
        }
        Ok(all)
    }

    pub(super) fn skip(&mut self, at: u64) {
        for (key, mut producer) in std::mem::take(self).by_key {
            producer.skip(at);
            self.insert(key, producer);
        }
    }

    pub(super) fn judge(
        &mut self,
        wire: GroupKey,
        session: u64,
        action: TransactionAction,
        now: Moment,
    ) -> Result<TransactionAnswer, Error> {
        let step = action.step.expect("the command was checked");
        let sender = action.producer.unwrap_or_default();
        let key = match step {
            Step::Enlist(_) => self.owner(sender.id).cloned().ok_or_else(|| replaced(sender))?,
            _ => Key::from_wire(&wire),
        };
        let mut producer = match (self.remove(&key), &step) {
            (Some(producer), _) => producer,
            (None, &Step::Open(timeout_ms)) => {
                within(self.by_key.len() + 1, MAX_IDS, "a coordinator", "transactional ids")?;
                let producer = Producer::new(wire, session, timeout_ms, now);
                return Ok(self.answer(key, producer, now));
            }
            (None, Step::Add(_) | Step::End(_)) => return Err(unknown_producer(&key.name)),
            (None, _) => return Ok(TransactionAnswer::default()),
        };

        let is_idle = producer.open().is_none();
        let judged = self.check_room(&producer, sender, &step).and_then(|()| match step {
            Step::Open(timeout_ms) => producer.take_over(session, action.producer, timeout_ms, now),
            Step::Add(ref added) => producer.add(sender, added.clone(), now),
            Step::Enlist(ref asker) => producer.enlist(sender, asker, now),
            Step::End(ref end) => producer.end((session, sender), end.clone(), now),
            Step::Decide(ref decide) if decide.serial == producer.serial() => {
                producer.rule(decide.abort_cause.clone(), now);
                Ok(())
            }
            Step::Complete(serial) => {
                producer.0.open.take_if(|open| open.serial == serial && !is_undecided(open));
                Ok(())
            }
            Step::Decide(_) | Step::Expire(_) | Step::Close(_) => Ok(()),
        });
        match (judged, step) {
            (_, Step::Expire(used_at)) if is_idle && used_at == producer.0.used_at => {}
            (_, Step::Close(_)) if is_idle && session == producer.0.session => {}
            (Ok(()), _) => return Ok(self.answer(key, producer, now)),
            (Err(error), _) => {
                self.insert(key, producer);
                return Err(error);
            }
        }
        Ok(TransactionAnswer::default())
    }

    /// A repeat of a request that was taken must not be refused, since it asks for the outcome.
    fn check_room(
        &self,
        producer: &Producer,
        sender: ProducerEpoch,
        step: &Step,
    ) -> Result<(), Error> {
        let is_open = producer.open().is_none_or(|open| open.state() == TransactionState::Open);
        let growth = match step {
            Step::Add(added) | Step::Enlist(added) => weight(added),
            Step::End(end) if is_open && sender == producer.current() => {
                weight_of_positions(&end.positions)
            }
            _ => 0,
        };
        if growth > 0 {
            let own = producer.weight() + growth;
            within(own, MAX_PARTITIONS, "a transaction", "partitions and positions")?;
            within(
                self.weight + own,
                MAX_ALL_PARTITIONS,
                "a coordinator",
                "partitions in transactions",
            )?;
        }
        Ok(())
    }

    fn answer(&mut self, key: Key, mut producer: Producer, now: Moment) -> TransactionAnswer {
        (producer.0.used_at, producer.0.used_ms) = (now.at, now.ms);
        let (serial, current) = (producer.serial(), producer.0.current);
        self.insert(key, producer);
        TransactionAnswer { serial, producer: current, ..TransactionAnswer::default() }
    }

    fn insert(&mut self, key: Key, producer: Producer) {
        self.by_id.insert(producer.current().id, key.clone());
        if let Some(open) = producer.open() {
            self.by_serial.insert(open.serial, key.clone());
            self.ending.extend((open.state() != TransactionState::Open).then_some(open.serial));
        }
        self.weight += producer.weight();
        self.by_key.insert(key, producer);
    }

    fn remove(&mut self, key: &Key) -> Option<Producer> {
        let producer = self.by_key.remove(key)?;
        self.by_id.remove(&producer.current().id);
        if let Some(open) = producer.open() {
            self.by_serial.remove(&open.serial);
            self.ending.remove(&open.serial);
        }
        self.weight -= producer.weight();
        Some(producer)
    }
}

pub(crate) fn replaced(sender: ProducerEpoch) -> Error {
    let why = format!("producer {} has no transactional id, or no longer", sender.id);
    Error::new(ErrorCode::Fenced, why)
}
