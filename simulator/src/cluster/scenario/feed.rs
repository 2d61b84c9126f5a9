//! Scenarios with an elastic or a tiered topic, whose clients work all through them.

use stamplog_client::{PartitionState, ScaleBy};
use stamplog_storage::GroupId;

use super::script::{SECOND, Script};
use crate::cluster::control::{Outcome, Task};
use crate::cluster::disks::StoredLog;
use crate::cluster::feed::{FEED, Feed};
use crate::cluster::nodes::Death;
use crate::cluster::paths;
use crate::cluster::plan::Plan;
use crate::cluster::store::Mood;
use crate::cluster::trouble::Trouble;
use crate::cluster::workload::{self, feed};

pub(super) fn elastic(plan: &mut Plan) {
    plan.feed =
        Some(Feed { scale_by: Some(ScaleBy::Manual), is_tiered: false, is_operated: false });
    plan.has_consumers = true;
}

pub(super) fn tiered(plan: &mut Plan) {
    plan.feed = Some(Feed { scale_by: None, is_tiered: true, is_operated: false });
    plan.has_consumers = true;
}

fn begin(s: &mut Script<'_>) -> Outcome<Task<()>> {
    let feeding = s.cluster.spawn(feed::run);
    s.cluster.run_for(4 * SECOND)?;
    s.say("the feed is written and read");
    Ok(feeding)
}

fn end(s: &mut Script<'_>, feeding: Task<()>) -> Outcome {
    s.cluster.run_for(2 * SECOND)?;
    s.cluster.heal_all();
    s.cluster.stage.calm.cancel();
    s.cluster.close_feed(feeding)?;
    let records = s.cluster.stage.feed.borrow().log.len();
    s.expect(
        records > 0,
        &format!("every reader has had the feed's {records} records, each key's in order"),
    )
}

/// Ends the writers, and waits until the store has all that they wrote.
fn upload_all(s: &mut Script<'_>, feeding: Task<()>) -> Outcome {
    s.cluster.stage.calm.cancel();
    s.cluster.finish(feeding, "the writers did not end")?;
    s.cluster.finish(s.cluster.spawn(feed::check::settle), "the feed was not uploaded")
}

fn first_partition(s: &mut Script<'_>) -> Outcome<(GroupId, PartitionState)> {
    let mut described = s.call(async |client| client.describe_topic(FEED).await)?;
    Ok((GroupId { topic: described.topic.id, partition: 0 }, described.partitions.remove(0)))
}

fn split(s: &Script<'_>) -> Task<()> {
    s.cluster.spawn(async |stage| {
        // Whatever it is told, the split has begun.
        let _ = workload::consumer::Process::start(stage, 440)
            .await
            .client
            .split_partition(FEED, 0)
            .await;
    })
}

pub(super) fn interrupted(s: &mut Script<'_>) -> Outcome {
    let feeding = begin(s)?;
    let controller =
        s.call(async |client| client.cluster_status().await)?.controller.unwrap_or(0) as usize;
    // Its command to open the successors then commits nowhere.
    let splitting = split(s);
    s.until("the controller has closed partition 0", |s| s.reached(paths::PARENTS_CLOSED) > 0)?;
    s.end_nodes(&[controller], Death::Kill);
    s.cluster.finish(splitting, "the split did not end")?;
    let is_sealed = first_partition(s)?.1.range.is_some_and(|range| range.sealed_at > Some(0));
    s.expect(is_sealed, "the next controller has sealed it")?;
    end(s, feeding)
}

pub(super) fn lost_reply(s: &mut Script<'_>) -> Outcome {
    let feeding = begin(s)?;
    let (primary, clients) =
        (first_partition(s)?.1.primary.unwrap_or(0) as usize, s.cluster.stage.plan.clients());
    s.impose(
        "one-way",
        &format!("nothing from node {primary} reaches the clients"),
        [Trouble::OneWay(primary, clients)],
    );
    s.cluster.run_for(SECOND / 2)?;
    drop(split(s));
    s.until("partition 0 is closed", |s| s.reached(paths::PARENTS_CLOSED) > 0)?;
    s.lift("the clients connect again");
    s.cluster.reset_connections(primary, clients);
    end(s, feeding)
}

pub(super) fn outage(s: &mut Script<'_>) -> Outcome {
    let feeding = begin(s)?;
    s.cluster.stage.store.set_mood(Mood::Down);
    s.cluster.announce("store-down", "the object store is down");
    s.cluster.run_for(SECOND)?;
    let before = first_partition(s)?.1;
    s.cluster.run_for(6 * SECOND)?;
    let after = first_partition(s)?.1;
    s.expect(after.end_offset > before.end_offset, "the object store is down, and writes go on")?;
    let local = |state: PartitionState| state.tier.map(|tier| tier.local_offset);
    s.expect(local(after) == local(before), "nothing is dropped")?;
    let problems = s.cluster.problems()?;
    s.expect(problems.contains("the object store cannot"), "the status says so")?;
    end(s, feeding)
}

/// Each new primary sweeps the store. This one hears of its failure when it no longer leads.
pub(super) fn late_failure(s: &mut Script<'_>) -> Outcome {
    let feeding = begin(s)?;
    upload_all(s, feeding)?;
    s.cluster.run_for(5 * SECOND)?;
    let (group, state) = first_partition(s)?;
    let preferred = state.replicas[0] as usize;
    let leads = |s: &Script<'_>| {
        s.cluster.timeline.record().leader(group).is_some_and(|(_, node)| node == preferred)
    };
    s.cluster.stage.store.set_mood(Mood::Mute);
    s.cluster.announce("store-down", "the object store does not answer");
    s.kill(preferred);
    s.until("another node leads the feed, and calls the store in vain", |s| !leads(s))?;
    s.start(&[preferred]);
    s.until(&format!("node {preferred} leads again"), leads)?;
    s.cluster.stage.store.set_mood(Mood::Well);
    s.expect(s.reached("tiering-put-off") == 0, "the store is well, but the old call still waits")?;
    s.until("that call fails", |s| s.reached("tiering-put-off") > 0)?;
    s.await_health()
}

pub(super) fn wipe(s: &mut Script<'_>) -> Outcome {
    let feeding = begin(s)?;
    s.cluster.run_for(8 * SECOND)?;
    let (group, state) = first_partition(s)?;
    let (node, local) =
        (state.replicas[1] as usize, state.tier.map_or(0, |tier| tier.local_offset));
    s.expect(local > 0, &format!("the records below offset {local} are only in the store"))?;
    s.end_nodes(&[node], Death::Wipe);
    s.start(&[node]);
    s.await_health()?;
    let base = StoredLog::of(&s.cluster.stage.disks[node], group).base.end_offset;
    s.expect(base >= local, &format!("node {node} has copied only from offset {base}"))?;
    s.kill(state.replicas[0] as usize);
    end(s, feeding)
}

pub(super) fn restore(s: &mut Script<'_>) -> Outcome {
    let feeding = begin(s)?;
    s.cluster.run_for(6 * SECOND)?;
    upload_all(s, feeding)?;
    s.cluster.finish(s.cluster.spawn(feed::check::read_back), "the feed was not read")?;
    let restoring = s.cluster.spawn(feed::check::restore);
    s.cluster.run_for(SECOND / 4)?;
    s.cluster.stage.store.set_mood(Mood::Flaky);
    for node in s.cast() {
        s.end_nodes(&[node], Death::PowerCut);
        s.cluster.run_for(SECOND)?;
        s.start(&[node]);
        s.cluster.run_for(SECOND)?;
    }
    s.expect(s.reached("partition-restored") == 0, "the restore is still under way")?;
    s.cluster.heal_all();
    s.cluster.finish(restoring, "the feed was not restored")?;
    s.say("the restored topic has the same records at the same offsets");
    Ok(())
}
