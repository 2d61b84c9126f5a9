//! The producer's state against a model of one partition, in any order of events.
//!
//! The model's nodes share one log. A stream keeps its order, but streams overtake each other, a
//! broken one may still deliver what it carried, and answers come in any order.

mod conditions;
mod transactions;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stamplog_proto::batch::{self, ProducerStamp};
use stamplog_proto::name::TopicName;
use stamplog_proto::v1::{self, ErrorCode, ProduceAck, ProduceBatch, produce_ack};
use tokio::time::Instant;

use super::state::State;
use super::{Delivery, ProducerOptions, Record};
use crate::locate::Located;
use crate::route::Route;
use crate::transport::{BoxFuture, Environment, Io};
use crate::{Error, ErrorKind};

const NODES: u32 = 3;

#[derive(Default)]
struct Counter(AtomicU64);

impl Environment for Counter {
    fn connect(&self, _: &str) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
        unreachable!("the state does no I/O")
    }

    fn now_ms(&self) -> i64 {
        0
    }

    fn random(&self) -> u64 {
        self.0.fetch_add(2, Relaxed)
    }
}

#[derive(Clone, Debug)]
enum Step {
    Send,
    Pull(u32),
    Serve(u32, Fault),
    /// A request of a broken stream arrives after all.
    ServeStray(usize),
    Answer(usize),
    Break(u32),
    Elect(u32),
    Probe,
    Wait(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Refuse(ErrorCode),
    WriteButDoubt,
}

struct World {
    state: State,
    now: Instant,
    deliveries: Vec<Delivery>,
    requests: [VecDeque<ProduceBatch>; NODES as usize],
    strays: Vec<(u32, ProduceBatch)>,
    answers: Vec<(u32, ProduceAck)>,
    primary: u32,
    view: u64,
    /// Each record is the number of its delivery.
    log: Vec<usize>,
    /// The stamp, count and offset of the last five batches.
    recent: VecDeque<(ProducerStamp, u32, u64)>,
}

fn route(primary: u32, view: u64) -> v1::Route {
    v1::Route { partition: 0, replicas: (0..NODES).collect(), primary: Some(primary), view }
}

impl World {
    fn new(options: &ProducerOptions) -> Self {
        let topic = Located {
            ranges: None,
            name: TopicName::parse("t", "s").unwrap(),
            id: 1,
            routes: vec![Route::new(&route(0, 0)).unwrap()],
            max_record_bytes: 100,
            rules: crate::locate::Rules::of(&v1::Topic::default()),
        };
        let (now, env) = (Instant::now(), Arc::new(Counter::default()));
        Self {
            state: State::new(&topic, options, Duration::from_secs(2), env, now),
            now,
            deliveries: Vec::new(),
            requests: Default::default(),
            strays: Vec::new(),
            answers: Vec::new(),
            primary: 0,
            view: 0,
            log: Vec::new(),
            recent: VecDeque::new(),
        }
    }

    fn step(&mut self, step: Step) {
        let now = self.now;
        match step {
            Step::Send if self.state.has_room() == Ok(true) => {
                let record = Record::new(self.deliveries.len().to_string());
                self.deliveries.push(self.state.add(None, &record, 0, || now));
            }
            Step::Pull(node) => {
                let request = self.state.take_request(node, now).unwrap_or_default();
                self.requests[node as usize].extend(request.batches);
            }
            Step::Serve(node, fault) => {
                if let Some(batch) = self.requests[node as usize].pop_front() {
                    let result = Some(match self.serve(node, &batch, fault) {
                        Ok(offset) => produce_ack::Result::BaseOffset(offset),
                        Err(error) => produce_ack::Result::Error(error),
                    });
                    self.answers.push((node, ProduceAck { id: batch.id, result }));
                }
            }
            Step::ServeStray(pick) if !self.strays.is_empty() => {
                let (node, batch) = self.strays.remove(pick % self.strays.len());
                let _nobody_listens = self.serve(node, &batch, Fault::None);
            }
            Step::Answer(pick) if !self.answers.is_empty() => {
                let (_, ack) = self.answers.remove(pick % self.answers.len());
                self.state.on_ack(&ack, now);
            }
            Step::Break(node) => {
                let carried = self.requests[node as usize].drain(..);
                self.strays.extend(carried.map(|batch| (node, batch)));
                self.answers.retain(|&(from, _)| from != node);
                self.state.on_link_failure(node, &Error::new(ErrorKind::Unknown, "reset"), now);
            }
            Step::Elect(node) => (self.primary, self.view) = (node, self.view + 1),
            Step::Probe => self.state.on_routes(&[route(self.primary, self.view)], now),
            Step::Wait(ms) => {
                self.now += Duration::from_millis(ms);
                self.state.tick(self.now);
            }
            Step::Send | Step::ServeStray(_) | Step::Answer(_) => {}
        }
    }

    fn serve(&mut self, node: u32, batch: &ProduceBatch, fault: Fault) -> Result<u64, v1::Error> {
        let end = self.log.len() as u64;
        let refuse =
            |code: ErrorCode| v1::Error { end_offset: end, ..v1::Error::new(code, "refused") };
        if node != self.primary {
            let primary = Some(v1::Node { id: self.primary, address: String::new() });
            return Err(v1::Error { primary, view: self.view, ..refuse(ErrorCode::NotPrimary) });
        }
        match fault {
            Fault::None => self.append(batch).map_err(refuse),
            Fault::Refuse(code) => Err(refuse(code)),
            Fault::WriteButDoubt => {
                Err(refuse(self.append(batch).err().unwrap_or(ErrorCode::OutcomeUnknown)))
            }
        }
    }

    fn append(&mut self, batch: &ProduceBatch) -> Result<u64, ErrorCode> {
        let header = batch::validate(&batch.batch, 100).unwrap();
        let stamp = header.producer.unwrap();
        if let Some(&(_, _, offset)) = self.recent.iter().find(|known| known.0 == stamp) {
            return Ok(offset);
        }
        let expected = match self.recent.back() {
            Some((last, ..)) if last.epoch > stamp.epoch => return Err(ErrorCode::StaleSequence),
            Some((last, count, _)) if last.epoch == stamp.epoch => last.sequence + *count as i32,
            _ => 0,
        };
        if stamp.sequence < expected {
            return Err(ErrorCode::StaleSequence);
        } else if stamp.sequence > expected {
            return Err(ErrorCode::OutOfOrderSequence);
        }
        let offset = self.log.len() as u64;
        if batch.expected_offset.is_some_and(|expected| expected != offset) {
            return Err(ErrorCode::OffsetConflict);
        }
        for record in batch::records(&batch.batch).unwrap() {
            self.log
                .push(str::from_utf8(&record.unwrap().1.value.unwrap()).unwrap().parse().unwrap());
        }
        self.recent.retain(|known| known.0.epoch == stamp.epoch);
        self.recent.push_back((stamp, header.records, offset));
        if self.recent.len() > 5 {
            self.recent.pop_front();
        }
        Ok(offset)
    }

    /// Runs without faults until nothing is left anywhere. No time passes while anything moves.
    fn settle(&mut self) {
        for _ in 0..10_000 {
            for node in 0..NODES {
                self.step(Step::Pull(node));
                self.step(Step::Serve(node, Fault::None));
            }
            let busy = !self.answers.is_empty() || !self.strays.is_empty();
            self.step(Step::Answer(0));
            self.step(Step::ServeStray(0));
            if !busy && self.state.is_empty() {
                return;
            } else if !busy && self.state.wanted_nodes().is_empty() {
                self.step(Step::Wait(10));
            }
        }
        panic!("the producer does not come to rest");
    }

    fn play(&mut self, steps: impl IntoIterator<Item = Step>) {
        steps.into_iter().for_each(|step| self.step(step));
    }

    /// Comes to rest, and holds every outcome against the log.
    fn finish(&mut self) {
        self.settle();
        assert!(self.log.is_sorted_by(|a, b| a < b), "doubled or reordered: {:?}", self.log);
        for (record, delivery) in self.deliveries.iter().enumerate() {
            match delivery.result().expect("every record has an outcome") {
                Ok(ack) => assert_eq!(self.log[ack.offset as usize], record),
                Err(error) if error.kind() == ErrorKind::Unknown => {}
                Err(error) => assert!(!self.log.contains(&record), "{record} failed: {error}"),
            }
        }
    }

    fn run(options: &ProducerOptions, steps: Vec<Step>) -> Self {
        let mut world = Self::new(options);
        world.play(steps);
        world.finish();
        world
    }

    /// The offset of a record that has its outcome.
    fn outcome(&self, record: usize) -> Result<u64, Error> {
        self.deliveries[record].result().expect("it has an outcome").map(|ack| ack.offset)
    }
}

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..ProptestConfig::default() }
}

/// With `fatal`, batches are also refused for good and run out of time.
fn any_steps(fatal: bool) -> impl Strategy<Value = Vec<Step>> {
    let refusal = if fatal { ErrorCode::LimitExceeded } else { ErrorCode::DiskFull };
    let fault = prop_oneof![
        20 => Just(Fault::None),
        2 => Just(Fault::WriteButDoubt),
        1 => Just(Fault::Refuse(ErrorCode::Unavailable)),
        1 => Just(Fault::Refuse(refusal)),
    ];
    let step = prop_oneof![
        20 => Just(Step::Send),
        30 => (0..NODES).prop_map(Step::Pull),
        40 => (0..NODES, fault).prop_map(|(node, fault)| Step::Serve(node, fault)),
        3 => any::<usize>().prop_map(Step::ServeStray),
        15 => any::<usize>().prop_map(Step::Answer),
        3 => (0..NODES).prop_map(Step::Break),
        1 => (0..NODES).prop_map(Step::Elect),
        2 => Just(Step::Probe),
        10 => (0..if fatal { 400 } else { 40_u64 }).prop_map(Step::Wait),
    ];
    proptest::collection::vec(step, 0..500)
}

fn any_options() -> impl Strategy<Value = ProducerOptions> {
    (1..=5_usize, 0..130_usize, 0..2_u64).prop_map(|(in_flight, batch_bytes, linger)| {
        let options = ProducerOptions::default().in_flight(in_flight).batch_bytes(batch_bytes);
        options.linger(Duration::from_millis(20 * linger))
    })
}

proptest! {
    #[test]
    fn passing_faults_fail_no_record(options in any_options(), steps in any_steps(false)) {
        let world = World::run(&options.deadline(Duration::MAX), steps);
        prop_assert!(world.deliveries.iter().all(|delivery| delivery.result().unwrap().is_ok()));
    }

    #[test]
    fn outcomes_are_true_and_writing_resumes(options in any_options(), steps in any_steps(true)) {
        let mut world = World::run(&options, steps);
        world.step(Step::Send);
        world.settle();
        prop_assert!(world.deliveries.last().unwrap().result().unwrap().is_ok());
    }

    #[test]
    fn stopping_on_failure_leaves_a_prefix(options in any_options(), steps in any_steps(true)) {
        let world = World::run(&options.stop_on_failure(true), steps);
        prop_assert!(world.log.iter().copied().eq(0..world.log.len()), "{:?}", world.log);
    }
}

#[test]
fn a_producer_whose_replicas_have_moved_away_asks_the_way_at_once() {
    let mut world = World::new(&ProducerOptions::default());
    let refusal = Step::Serve(0, Fault::Refuse(ErrorCode::NotPrimary));
    world.play([Step::Send, Step::Wait(20), Step::Pull(0), refusal]);
    assert!(!world.state.tick(world.now).probe);

    world.play([Step::Answer(0)]);
    assert!(world.state.alarm_moved, "nothing would wake the driver");
    assert!(world.state.tick(world.now).probe);
    world.play([Step::Probe]);
    assert!(!world.state.tick(world.now).probe);
}

#[test]
fn a_producer_that_runs_out_of_epochs_takes_a_new_id() {
    let mut world = World::new(&ProducerOptions::default());
    let mut refuse_one = || {
        world.step(Step::Send);
        world.step(Step::Pull(0));
        let stamp = batch::validate(&world.requests[0][0].batch, 100).unwrap().producer.unwrap();
        world.step(Step::Serve(0, Fault::Refuse(ErrorCode::LimitExceeded)));
        world.step(Step::Answer(0));
        stamp
    };
    let first = refuse_one();
    for epoch in 1..=i16::MAX {
        assert_eq!(refuse_one(), ProducerStamp { epoch, ..first });
    }
    let next = refuse_one();
    assert!(next.id != first.id && next.epoch == 0, "{next:?}");
}
