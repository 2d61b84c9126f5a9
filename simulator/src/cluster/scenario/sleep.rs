//! Scenarios in which a fault meets a partition that sleeps. No write comes to wake it.

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::plan::Plan;
use crate::cluster::trouble::Trouble;

pub(super) fn soon(plan: &mut Plan) {
    plan.settings.limits.idle_ticks = 20;
}

/// Gives the primary.
fn fall_asleep(s: &mut Script<'_>) -> Outcome<usize> {
    let [a, ..] = s.cast();
    s.write(5)?;
    s.until(&format!("node {a} leads"), |s| s.primary() == a)?;
    s.cluster.run_for(SECOND)?;
    s.cluster.await_sleep()?;
    s.say("all replicas are asleep");
    Ok(a)
}

fn expect_successor(s: &mut Script<'_>, old: usize, within_ms: u128) -> Outcome {
    let began = s.cluster.now();
    s.until("another node leads", |s| s.primary() != old)?;
    let took = s.cluster.now() - began;
    s.expect(took.as_millis() < within_ms, &format!("that took {took:?}, less than {within_ms} ms"))
}

pub(super) fn failover(s: &mut Script<'_>) -> Outcome {
    let a = fall_asleep(s)?;
    s.kill(a);
    expect_successor(s, a, 250)?;
    s.start(&[a]);

    let hang = Trouble::HungShard(a, s.group.topic as usize);
    for (fault, trouble) in [("hung-shard", hang), ("pause", Trouble::Paused(a))] {
        fall_asleep(s)?;
        s.impose(fault, &format!("node {a} falls silent: {trouble:?}"), [trouble]);
        expect_successor(s, a, 1500)?;
        s.lift(&format!("node {a} goes on, and takes itself for the primary"));
    }
    fall_asleep(s).map(drop)
}

pub(super) fn mute(s: &mut Script<'_>) -> Outcome {
    let a = fall_asleep(s)?;
    let what = format!("node {a} loses the connections that it opened, and can open no more");
    s.impose("no-descriptors", &what, [Trouble::NoSockets(a)]);
    for peer in s.peers(a) {
        let host = s.cluster.stage.plan.host_name(peer);
        s.cluster.stage.conditions[a].reset_connections(host);
    }
    expect_successor(s, a, 4000)?;
    s.lift(&format!("node {a} has descriptors again"));
    s.write(5).map(drop)
}
