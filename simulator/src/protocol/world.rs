//! All the state of one run, and the loop that moves it.

use std::ops::{Index, IndexMut};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use stamplog_storage::WriteError;
use stamplog_vsr::NodeId;

use super::agenda::{Agenda, Time};
use super::check::{Checker, Promise};
use super::clients::Client;
use super::network::{Envelope, Network};
use super::node::Machine;
use super::plan::Plan;
use super::trace::{Detail, Trace};
use crate::{Options, Report};

pub(super) type Random = Xoshiro256PlusPlus;

/// An error is one that ends the node's process.
pub(super) type Outcome<T = ()> = Result<T, WriteError>;
pub(super) type Task = Box<dyn FnOnce(&mut World) -> Outcome>;

/// More events than this, with no time between them, are a livelock.
const MAX_EVENTS_AT_ONCE: u32 = 100_000;

pub(super) enum Event {
    /// A step of one process. It waits while that is paused, and ends with it.
    Step {
        node: NodeId,
        run: u64,
        task: Task,
    },
    Arrival(Envelope),
    /// The work of a client, the nemesis or an operator.
    Outside(Box<dyn FnOnce(&mut World)>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Season {
    Faults,
    /// Faults neither begin nor end.
    Standstill,
    /// All is healed, and the clients have stopped.
    Rest,
}

pub(super) struct World {
    pub(super) plan: Plan,
    pub(super) random: Random,
    pub(super) agenda: Agenda<Event>,
    pub(super) season: Season,
    pub(super) machines: Vec<Machine>,
    pub(super) network: Network,
    pub(super) clients: Vec<Client>,
    pub(super) checker: Checker,
    pub(super) trace: Trace,
    /// Counts the processes and replicas of all nodes, to name them.
    pub(super) runs: u64,
    /// No fault is aimed at a moment before this, or each would set off the next.
    pub(super) next_aim: Time,
    /// No client acts before this, so that the group can fall asleep.
    pub(super) idle_until: Time,
}

impl Index<NodeId> for World {
    type Output = Machine;

    fn index(&self, node: NodeId) -> &Machine {
        &self.machines[node.0 as usize]
    }
}

impl IndexMut<NodeId> for World {
    fn index_mut(&mut self, node: NodeId) -> &mut Machine {
        &mut self.machines[node.0 as usize]
    }
}

impl World {
    pub(super) fn new(seed: u64, options: &Options, detail: Detail) -> Self {
        let mut random = Random::seed_from_u64(seed);
        let plan = Plan::draw(&mut random, options);
        let size = plan.configuration.nodes().len();
        let machines: Vec<_> = (0..size).map(|_| Machine::new(&mut random, size)).collect();
        Self {
            checker: Checker::new(&plan, machines.iter().map(|machine| machine.disk.clone())),
            clients: (0..plan.workload.clients).map(|_| Client::default()).collect(),
            network: Network::default(),
            agenda: Agenda::new(),
            season: Season::Faults,
            trace: Trace::new(detail),
            runs: 0,
            next_aim: 0,
            idle_until: 0,
            machines,
            plan,
            random,
        }
    }

    /// The whole run.
    pub(super) fn live(&mut self) {
        self.trace.tell(None, format_args!("{}; {:?}", self.plan, self.plan.limits));
        for node in self.nodes() {
            // A group may be created while one of its nodes is down.
            let delay = if self.chance(0.1) { self.outage() } else { 0 };
            self.start_after(node, delay);
        }
        (0..self.clients.len()).for_each(|client| self.schedule_client(client));
        self.schedule_fault();
        self.run_for(self.plan.mix.lasts);
        self.end();
    }

    pub(super) fn into_report(self, seed: u64) -> Report {
        let report = Report { seed, setup: self.plan.to_string(), ..self.trace.into_report() };
        self.checker.complete(report)
    }

    pub(super) fn run_for(&mut self, span: Time) {
        let limit = self.now() + span;
        let mut at_once = 0;
        while !self.checker.is_done()
            && let Some(event) = self.agenda.next(limit)
        {
            at_once = if self.trace.now == self.now() { at_once + 1 } else { 0 };
            if at_once > MAX_EVENTS_AT_ONCE {
                self.checker.fail(Promise::Liveness, "the replicas never come to rest".into());
            }
            self.trace.now = self.now();
            self.perform(event);
            self.bury_crashed();
        }
        self.trace.now = self.now();
    }

    fn perform(&mut self, event: Event) {
        match event {
            Event::Outside(action) => action(self),
            Event::Step { node, run, .. } if !self[node].is_in_run(run) => {}
            Event::Step { node, .. } | Event::Arrival(Envelope { to: node, .. })
                if self[node].is_paused() =>
            {
                self[node].process().backlog.push(event);
            }
            Event::Step { node, task, .. } => self.on_node(node, task),
            Event::Arrival(envelope) => self.on_node(envelope.to, |world| world.arrive(envelope)),
        }
    }

    /// Runs `task` in the process of `node`, now.
    pub(super) fn on_node(&mut self, node: NodeId, task: impl FnOnce(&mut Self) -> Outcome) {
        if let Err(error) = task(self) {
            self.stop_on_error(node, &error);
        }
    }

    /// Runs `task` after `delay`, unless the process of `node` has ended by then.
    pub(super) fn step_after(
        &mut self,
        node: NodeId,
        delay: Time,
        task: impl FnOnce(&mut Self) -> Outcome + 'static,
    ) {
        let run = self[node].process().run;
        self.agenda.after(delay, Event::Step { node, run, task: Box::new(task) });
    }

    pub(super) fn after(&mut self, delay: Time, action: impl FnOnce(&mut Self) + 'static) {
        self.agenda.after(delay, Event::Outside(Box::new(action)));
    }

    pub(super) fn now(&self) -> Time {
        self.agenda.now()
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.machines.len() as u32).map(NodeId)
    }

    pub(super) fn peers_of(&self, node: NodeId) -> impl Iterator<Item = NodeId> + use<> {
        self.nodes().filter(move |&peer| peer != node)
    }

    pub(super) fn any_node(&mut self) -> NodeId {
        NodeId(self.random.random_range(0..self.machines.len() as u32))
    }

    pub(super) fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.random.random_bool(probability)
    }

    pub(super) fn up_to(&mut self, most: u64) -> u64 {
        self.random.random_range(0..=most)
    }
}
