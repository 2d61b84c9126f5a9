//! Nodes that come and go.

use stamplog_client::{Moves, TopicSettings};

use super::script::{SECOND, Script};
use crate::cluster::control::{Outcome, PATIENCE};
use crate::cluster::damage::Damage;
use crate::cluster::nodes::Death;
use crate::cluster::paths;
use crate::cluster::plan::Plan;
use crate::cluster::trouble::Trouble;
use crate::cluster::workload::TOPIC;

pub(super) fn from_one(plan: &mut Plan) {
    (plan.nodes, plan.founders, plan.replicas) = (5, Some(1), 1);
}

/// The metadata is copied an entry at a time.
pub(super) fn from_one_slowly(plan: &mut Plan) {
    from_one(plan);
    plan.settings.limits.transfer_bytes = 1;
}

pub(super) fn with_spare(plan: &mut Plan) {
    (plan.nodes, plan.founders) = (5, Some(3));
    (plan.settings.move_bytes_per_second, plan.settings.limits.transfer_bytes) = (8 << 10, 1);
}

impl Script<'_> {
    /// Starts new nodes, and waits until they are members.
    fn add(&mut self, nodes: &[usize]) -> Outcome {
        self.start(nodes);
        self.until("they have joined", |s| nodes.iter().all(|&it| s.cluster.processes[it].serves))
    }

    /// Writes on, a record at a time, until the moves are as wanted.
    fn write_until(&mut self, what: &str, holds: impl Fn(&Moves) -> bool) -> Outcome {
        let deadline = self.cluster.now() + PATIENCE;
        loop {
            let pending = self.send();
            self.acknowledged(pending)?;
            let moves = self.call(async |client| client.moves().await)?;
            if holds(&moves) || self.cluster.now() >= deadline {
                return self.expect(holds(&moves), what);
            }
            self.cluster.run_for(SECOND / 10)?;
        }
    }

    fn set_replicas(&mut self, count: u32) -> Outcome {
        let settings = TopicSettings::default().replicas(count);
        self.call(async |client| client.alter_topic(TOPIC, settings).await)?;
        self.write_until(&format!("the topic has {count} replicas"), |it| it.remaining == 0)
    }

    fn drain(&mut self, node: usize) -> Outcome {
        self.call(async move |client| client.decommission(node as u32).await)
    }

    fn decommission(&mut self, node: usize) -> Outcome {
        self.drain(node)?;
        self.write_until(&format!("node {node} is decommissioned"), |it| it.draining.is_empty())
    }

    fn expect_replicas(&mut self, nodes: &[u32]) -> Outcome {
        let mut found =
            self.call(async |it| it.describe_topic(TOPIC).await)?.partitions.remove(0).replicas;
        found.sort_unstable();
        self.expect(found == nodes, &format!("the partition is on the nodes {nodes:?}"))
    }
}

pub(super) fn grow_and_shrink(s: &mut Script<'_>) -> Outcome {
    s.write(5)?;
    s.add(&[1, 2])?;
    s.set_replicas(3)?;
    s.add(&[3, 4])?;
    s.write_until("the metadata has five voters", |moves| moves.remaining == 0)?;
    s.kill(1);
    s.decommission(1)?;
    s.decommission(0)?;
    s.await_health()?;
    s.expect_replicas(&[2, 3, 4])
}

pub(super) fn interrupted(s: &mut Script<'_>) -> Outcome {
    s.write(5)?;
    s.add(&[3])?;
    s.drain(0)?;
    for round in 0..3 {
        let steps = s.reached(paths::MOVING);
        s.until("the controller proposes a step", |s| s.reached(paths::MOVING) > steps)?;
        let cue = s.cluster.cues.iter().find(|cue| cue.path == paths::MOVING);
        let nodes = if round % 2 == 0 {
            vec![cue.expect("it has just come").node]
        } else {
            vec![0, 1, 2, 3]
        };
        s.cluster.run_for(round * SECOND / 200)?;
        s.end_nodes(&nodes, Death::PowerCut);
        s.start(&nodes);
    }
    s.write_until("node 0 is decommissioned", |moves| moves.draining.is_empty())?;
    s.expect_replicas(&[1, 2, 3])
}

pub(super) fn newcomer_dies(s: &mut Script<'_>) -> Outcome {
    s.write(60)?;
    s.add(&[3, 4])?;
    s.await_health()?;
    s.drain(0)?;
    let copying =
        |moves: &Moves| moves.moves.iter().find(|it| it.has_begun && !it.topic.is_empty())?.to_node;
    s.write_until("a new node copies the partition", |moves| copying(moves).is_some())?;
    let dead = copying(&s.call(async |client| client.moves().await)?).expect("that takes a while");
    s.kill(dead as usize);
    let why = Some(format!("node {dead} is down"));
    s.write_until("the move says why it waits", |it| it.moves.iter().any(|it| it.obstacle == why))?;
    s.write_until("node 0 is decommissioned", |moves| moves.draining.is_empty())?;
    s.expect_replicas(&[1, 2, 3 + 4 - dead])
}

pub(super) fn last_sound_replica(s: &mut Script<'_>) -> Outcome {
    s.write(5)?;
    s.add(&[1])?;
    s.set_replicas(2)?;
    s.await_health()?;
    s.impose("no-descriptors", "node 0 cannot connect, to repair", [Trouble::NoSockets(0)]);
    s.damage(0, s.group, 2, Damage::Flip);
    s.until("its scrub finds that", |s| s.reached(paths::DAMAGE_FOUND) > 0)?;
    let settings = TopicSettings::default().replicas(1);
    s.call(async |client| client.alter_topic(TOPIC, settings).await)?;
    s.cluster.run_for(2 * SECOND)?;
    s.expect_replicas(&[0, 1])?;
    let moves = s.call(async |client| client.moves().await)?.moves;
    let says_why = |why: &String| why.starts_with("node 1 may have the only sound replica");
    s.expect(moves.iter().flat_map(|it| &it.obstacle).any(says_why), "the move says why it waits")?;
    s.lift("node 0 can connect");
    s.write_until("the move ends", |moves| moves.remaining == 0)?;
    s.expect_replicas(&[0])
}

pub(super) fn wiped_first_home(s: &mut Script<'_>) -> Outcome {
    s.write(5)?;
    for number in 0..40 {
        s.call(async move |client| client.create_stream(&format!("filler-{number}")).await)?;
    }
    s.add(&[1, 2])?;
    s.set_replicas(3)?;
    s.end_nodes(&[0], Death::Wipe);
    s.start(&[0]);
    s.await_health()?;
    s.write(5).map(drop)
}

pub(super) fn recover_and_replace(s: &mut Script<'_>) -> Outcome {
    s.write(5)?;
    s.cluster.run_for(2 * SECOND)?;
    s.end_nodes(&[0, 1], Death::Wipe);
    s.cluster.run_for(2 * SECOND)?;
    let plan = s.call(async |client| client.plan_recovery().await)?;
    s.expects_gap = true;
    s.recover(plan)?;
    s.add(&[3, 4])?;
    s.decommission(0)?;
    s.decommission(1)?;
    s.await_health()?;
    s.expect_replicas(&[2, 3, 4])?;
    s.kill(2);
    s.write(3).map(drop)
}
