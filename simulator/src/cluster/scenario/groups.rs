//! Scenarios of consumer groups and stored positions.

use std::time::Duration;

use stamplog_client::{
    Consumer, ConsumerEvent, ConsumerOptions, Error, GroupDescription, GroupKind, GroupState,
    Record, Seek, Start,
};
use stamplog_storage::GroupId;

use super::script::{SECOND, Script};
use super::topics::put;
use crate::cluster::control::{Outcome, Task};
use crate::cluster::disks::StoredLog;
use crate::cluster::nodes::Death;
use crate::cluster::plan::Plan;
use crate::cluster::stage::Stage;
use crate::cluster::workload::consumer::{Checked, Name, Process};
use crate::cluster::workload::{self, TOPIC};

const GROUP: &str = "billing";

pub(super) fn consumers(plan: &mut Plan) {
    plan.has_consumers = true;
}

pub(super) fn short_memory(plan: &mut Plan) {
    (plan.has_consumers, plan.settings.group_retention) = (true, 3 * SECOND);
}

pub(super) fn small_snapshots(plan: &mut Plan) {
    (plan.has_consumers, plan.settings.snapshot_bytes) = (true, 1000);
}

fn name(stage: &Stage, name: &str) -> Name {
    Name::new(stage, name, GroupKind::Group, false)
}

/// What a member has got while it read.
#[derive(Debug, Default, PartialEq)]
struct Got {
    starts: Vec<Option<u64>>,
    records: usize,
    gaps: usize,
    /// Revocations and losses.
    ends: usize,
}

impl Script<'_> {
    fn succeed<T>(&mut self, task: Task<Result<T, Error>>) -> Outcome<T> {
        let result = self.cluster.finish(task, "a consumer's call did not end")?;
        result.or_else(|error| self.cluster.fail(format!("a consumer's call failed: {error}")))
    }

    fn join(&mut self) -> Outcome<Checked> {
        let client = self.client.clone();
        self.succeed(self.cluster.spawn(async move |stage| {
            Checked::open(stage, &client, &name(stage, GROUP), ConsumerOptions::default()).await
        }))
    }

    /// Reads `count` records.
    fn consume(&mut self, mut member: Checked, count: usize) -> Outcome<(Checked, Got)> {
        self.succeed(self.cluster.spawn(async move |stage| {
            let mut got = Got::default();
            while got.records < count {
                match member.next(stage, SECOND).await {
                    Ok(Some(ConsumerEvent::Record { .. })) => got.records += 1,
                    Ok(Some(ConsumerEvent::Gap { .. })) => got.gaps += 1,
                    Ok(Some(ConsumerEvent::Assigned(given))) => got.starts.push(given[0].offset),
                    Ok(other) => got.ends += usize::from(other.is_some()),
                    Err(error) => workload::pause(stage, &error).await,
                }
            }
            Ok((member, got))
        }))
    }

    fn begin_commit(&mut self, mut member: Checked) -> Task<Result<Checked, Error>> {
        self.cluster.spawn(async move |stage| member.commit(stage).await.map(|()| member))
    }

    /// Reads `count` records, and commits.
    fn process(&mut self, member: Checked, count: usize) -> Outcome<(Checked, Got)> {
        let (member, got) = self.consume(member, count)?;
        let committing = self.begin_commit(member);
        Ok((self.succeed(committing)?, got))
    }

    /// Writes `count` records, which a new member reads and commits.
    fn begin_group(&mut self, count: usize) -> Outcome<Checked> {
        self.write(count)?;
        let member = self.join()?;
        let (member, _) = self.process(member, count)?;
        self.say(&format!("a member of `{GROUP}` reads them, and commits"));
        Ok(member)
    }

    fn begin_describe(
        &mut self,
        group: &'static str,
    ) -> Task<Result<Option<GroupDescription>, Error>> {
        let client = self.client.clone();
        self.cluster.spawn(async move |stage| name(stage, group).describe(stage, &client).await)
    }

    fn describe(&mut self, group: &'static str) -> Outcome<Option<GroupDescription>> {
        let asking = self.begin_describe(group);
        self.succeed(asking)
    }

    fn log_of(&self, node: usize, group: GroupId) -> StoredLog {
        StoredLog::of(&self.cluster.stage.disks[node], group)
    }

    /// The one that has been used most, and its primary.
    pub(super) fn coordinator(&self) -> (GroupId, usize) {
        let length = |group: &GroupId| (0..3).map(|node| self.log_of(node, *group).head()).max();
        let group = self.cluster.stage.plan.coordinators().max_by_key(length).expect("it has some");
        (group, self.cluster.timeline.record().leader(group).expect("it has had a primary").1)
    }
}

/// The position and the owner of the first partition.
fn first(found: Option<GroupDescription>) -> Option<(Option<u64>, Option<u64>)> {
    found?.partitions.first().map(|partition| (partition.committed, partition.member))
}

/// The partitions that a consumer is given next, with their positions.
async fn assigned(consumer: &mut Consumer) -> Result<Vec<Option<u64>>, Error> {
    loop {
        if let Some(ConsumerEvent::Assigned(given)) = consumer.next().await? {
            return Ok(given.iter().map(|partition| partition.offset).collect());
        }
    }
}

pub(super) fn recreated(s: &mut Script<'_>) -> Outcome {
    const KINDS: [Option<GroupKind>; 2] = [Some(GroupKind::Group), Some(GroupKind::LoneConsumer)];
    let settings = s.cluster.stage.plan.topic_settings();
    let again = settings.clone();
    let stored = s.call(async |client| {
        client.create_topic("events", settings).await?;
        put(&client, "events", Record::new("old")).await?;
        let mut stored = Vec::new();
        for kind in KINDS {
            let moved =
                client.seek_group(GROUP, kind, Seek::to(Start::End).topic("events")).await?;
            stored.extend(moved.iter().map(|position| position.offset));
        }
        Ok(stored)
    })?;
    s.expect(stored == [1, 1], "a group and a lone consumer are at the end of `events`")?;

    s.kill(s.coordinator().1);
    let (shown, starts) = s.call(async |client| {
        client.delete_topic("events").await?;
        client.create_topic("events", again).await?;
        let mut shown = Vec::new();
        for kind in KINDS {
            let found = client.describe_group(GROUP, kind).await?;
            shown.extend(found.partitions.iter().filter_map(|partition| partition.committed));
        }
        let options = ConsumerOptions::default;
        let mut member = client.join_group(GROUP, &["events"], options()).await?;
        let mut lone = client.lone_consumer(GROUP, "events", options()).await?;
        Ok((shown, [assigned(&mut member).await?, assigned(&mut lone).await?]))
    })?;
    s.expect(shown.is_empty(), "`events` is deleted and created again, and shows no position")?;
    s.expect(starts == [[None], [None]], "neither reader is given one")?;
    s.write(10).map(drop)
}

pub(super) fn coordinator_moves(s: &mut Script<'_>) -> Outcome {
    let mut member = s.begin_group(5)?;
    let (_, owner) = first(s.describe(GROUP)?).unwrap_or_default();
    // From before the request arrives until after its entry has committed.
    for (round, delay_ms) in (2..).zip([0, 2, 4, 6, 8, 11]) {
        s.write(5)?;
        let (reader, got) = s.consume(member, 5)?;
        s.expect(got == Got { records: 5, ..Got::default() }, "the member reads on")?;
        let (group, primary) = s.coordinator();
        let (committing, asking) = (s.begin_commit(reader), s.begin_describe(GROUP));
        s.cluster.run_for(Duration::from_millis(delay_ms))?;
        s.say(&format!("node {primary} coordinates a commit and a report, for {delay_ms} ms"));
        match round % 2 {
            0 => s.kill(primary),
            _ => s.isolate(primary),
        }
        member = s.succeed(committing)?;
        s.succeed(asking)?;
        let now = first(s.describe(GROUP)?);
        let has_moved = s.cluster.timeline.record().leader(group).is_some_and(|it| it.1 != primary);
        s.expect(
            has_moved && owner.is_some() && now == Some((Some(5 * round), owner)),
            &format!("another node reports offset {}, and the same member", 5 * round),
        )?;
        s.cluster.heal_all();
        s.await_health()?;
    }
    Ok(())
}

pub(super) fn dead_rebalance(s: &mut Script<'_>) -> Outcome {
    let settings = s.cluster.stage.plan.topic_settings().partitions(4);
    let state = s.succeed(s.cluster.spawn(async |stage| {
        let processes = [Process::start(stage, 70).await, Process::start(stage, 71).await];
        let [a, b] = processes.each_ref().map(|process| &process.client);
        a.create_topic("events", settings).await?;
        a.seek_group(GROUP, None, Seek::to(Start::End).topic("events")).await?;
        let mut old = a.join_group(GROUP, &["events"], ConsumerOptions::default()).await?;
        let _new = b.join_group(GROUP, &["events"], ConsumerOptions::default()).await?;
        while !matches!(old.next().await?, Some(ConsumerEvent::Revoked(_))) {}
        let state = a.describe_group(GROUP, None).await?.group.state;
        processes.iter().for_each(Process::silence);
        Ok(state)
    }))?;
    s.expect(
        state == GroupState::Rebalancing,
        "both members die, while one owes the other two of four partitions",
    )?;
    s.kill(s.coordinator().1);
    let died_at = s.cluster.now();
    let starts = s.call(async |client| {
        let mut member = client.join_group(GROUP, &["events"], ConsumerOptions::default()).await?;
        let mut starts = Vec::new();
        while starts.len() < 4 {
            starts.extend(assigned(&mut member).await?);
        }
        Ok(starts)
    })?;
    let in_time = s.cluster.now() < died_at + 10 * SECOND;
    s.expect(
        in_time && starts == [Some(0); 4],
        "within 10 s a newcomer has all four, at their positions",
    )?;
    s.write(10).map(drop)
}

pub(super) fn idle(s: &mut Script<'_>) -> Outcome {
    let member = s.begin_group(5)?;
    let (_, primary) = s.coordinator();
    s.call(async |client| {
        client.seek_group("empty", None, Seek::to(Start::Beginning).topic(TOPIC)).await
    })?;
    s.cluster.run_for(2 * SECOND)?;
    let is_kept = s.describe("empty")?.is_some();
    s.expect(
        is_kept,
        "a group without members has had a position for 2 s, of the 3 s that it is kept",
    )?;
    s.kill(primary);
    s.cluster.run_for(8 * SECOND)?;
    let is_gone = s.describe("empty")?.is_none();
    s.expect(is_gone, "that group has expired")?;
    let position = first(s.describe(GROUP)?).and_then(|(position, _)| position);
    s.expect(position == Some(5), "the one with a member keeps its position")?;

    s.call(async |_| member.consumer.close().await)?;
    s.cluster.run_for(2 * SECOND)?;
    let is_kept = s.describe(GROUP)?.is_some();
    s.expect(is_kept, "its member left 2 s ago, and its time runs only from then")
}

pub(super) fn position_in_gap(s: &mut Script<'_>) -> Outcome {
    let member = s.begin_group(100)?;
    s.cluster.run_for(2 * SECOND)?;
    s.write(100)?;
    let (member, _) = s.process(member, 100)?;
    s.call(async |_| member.consumer.close().await)?;
    s.say("the member commits offset 200, and leaves");
    s.end_nodes(&[0, 1, 2], Death::PowerCut);
    s.start(&[0, 1, 2]);
    s.expects_gap = true;
    s.write(10)?;
    let lag = s.describe(GROUP)?.and_then(|found| found.partitions[0].lag);
    s.expect(lag == Some(10), "the lag is 10")?;
    let member = s.join()?;
    let (_, got) = s.process(member, 10)?;
    s.expect(
        got == Got { starts: vec![Some(200)], records: 10, gaps: 1, ends: 0 },
        "the next member starts at 200, is told of a gap, and gets the 10 new records",
    )
}

pub(super) fn snapshots(s: &mut Script<'_>) -> Outcome {
    let mut member = s.begin_group(5)?;
    let ((group, a), before) = (s.coordinator(), first(s.describe(GROUP)?));
    let (b, c) = ((a + 1) % 3, (a + 2) % 3);
    s.kill(b);
    s.write(150)?;
    for _ in 0..150 {
        (member, _) = s.process(member, 1)?;
    }
    s.until("after 150 more commits, the coordinator's logs have under 40 entries", |s| {
        [a, c].iter().all(|&node| s.log_of(node, group).entries.len() < 40)
    })?;
    s.start(&[b]);
    s.await_health()?;
    let has_snapshot = s.reached("coordinator-snapshot-installed") > 0;
    s.expect(has_snapshot, "it has taken a peer's snapshot")?;
    s.until("it has the entries after that too", |s| {
        s.log_of(b, group).head() == s.log_of(a, group).head()
    })?;
    // The election passes over a replica that was behind when it was last heard.
    s.cluster.run_for(SECOND)?;
    s.kill(a);
    let after = first(s.describe(GROUP)?);
    s.expect(
        s.coordinator().1 == b && after == before.map(|(_, owner)| (Some(155), owner)),
        &format!("node {b} coordinates, and reports offset 155 and the same member"),
    )?;
    s.write(5)?;
    let (_, got) = s.process(member, 5)?;
    s.expect(got == Got { records: 5, ..Got::default() }, "the member reads on, and commits")
}

pub(super) fn lost_quorum(s: &mut Script<'_>) -> Outcome {
    let [a, b, _] = s.cast();
    let member = s.begin_group(5)?;
    s.cluster.run_for(2 * SECOND)?;
    s.cluster.stage.ledger.borrow_mut().over_budget = true;
    s.end_nodes(&[a, b], Death::Wipe);
    s.cluster.run_for(5 * SECOND)?;
    let plan = s.call(async |client| client.plan_recovery().await)?;
    s.recover(plan)?;
    s.say("an operator goes on with the third node");
    s.expects_gap = true;
    s.write(5)?;
    let (_, got) = s.process(member, 5)?;
    s.expect(
        got == Got { starts: vec![Some(5)], records: 5, gaps: 1, ends: 1 },
        "the member loses its partition, joins again, and reads on from its commit",
    )
}
