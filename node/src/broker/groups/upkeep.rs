//! What a coordinator's primary does unasked: it removes overdue members, has the groups follow
//! the catalog, and lets unused groups expire. Each is a command, judged in log order like any other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::{ExpireAction, FollowAction, GroupCommand, LeaveAction, StoredMember};
use stamplog_storage::GroupId;
use stamplog_vsr::View;
use tokio::time::{Instant, sleep_until, timeout};

use super::{command, kafka, shape};
use crate::broker::Broker;
use crate::broker::metadata::PATIENCE;
use crate::machine::{Catalog, Key, State, coordinators, member_id};

/// While there are members to watch. Otherwise once a beat.
const SWEEP: Duration = Duration::from_millis(100);
/// How late an unused group may expire.
const LONGEST_REVIEW: Duration = Duration::from_secs(60);

/// Leaves room for the clients' commands. The others wait for the next round.
pub(in crate::broker) const COMMANDS_AT_ONCE: usize = 256;

impl Broker {
    /// Runs for as long as the node serves.
    pub(crate) async fn tend_coordinators(&self) {
        let mut catalog = self.context.catalog.subscribe();
        _ = catalog.wait_for(|catalog| catalog.coordinators().is_some()).await;
        let tend = |coordinator| async move {
            tokio::join!(
                self.sweep_members(coordinator),
                self.review_groups(coordinator),
                self.tend_transactions(coordinator)
            )
        };
        join_all(coordinators().map(tend)).await;
    }

    async fn sweep_members(&self, coordinator: GroupId) {
        let desk = self.groups.desk(coordinator);
        loop {
            let is_idle = desk.timers.lock().unwrap().is_empty()
                && desk.kafka_timers.lock().unwrap().is_empty();
            sleep_until(if is_idle { self.context.next_beat() } else { Instant::now() + SWEEP })
                .await;
            let (Ok((progress, _)), Ok(state)) = (self.led(coordinator), self.state(coordinator))
            else {
                *desk.timers.lock().unwrap() = Default::default();
                *desk.kafka_timers.lock().unwrap() = Default::default();
                *desk.checkpoint_deadlines.lock().unwrap() = Default::default();
                desk.deposed.notify_waiters();
                continue;
            };
            let mut removals = self.overdue_members(coordinator, progress.view, &state.borrow());
            removals.extend(self.overdue_kafka_members(
                coordinator,
                progress.view,
                &state.borrow(),
            ));
            removals.extend(self.overdue_checkpoints(coordinator, &state.borrow()));
            self.execute_all(coordinator, removals).await;
        }
    }

    fn overdue_members(
        &self,
        coordinator: GroupId,
        view: View,
        state: &State,
    ) -> Vec<GroupCommand> {
        let mut timers = self.groups.desk(coordinator).timers.lock().unwrap();
        let (mut sweep, mut overdue) = (timers.sweep(view, Instant::now()), BTreeMap::new());
        for (key, group) in state.groups() {
            for (member, revoked_at) in group.revocations() {
                if sweep.is_withholding(member, revoked_at) {
                    let why = "it does not release a revoked partition";
                    overdue.insert((key, member.id), (member, why));
                }
            }
            for member in group.members().filter(|member| sweep.is_silent(member)) {
                overdue.insert((key, member.id), (member, "its heartbeats have stopped"));
            }
        }
        let removal = |((key, id), (member, why)): ((&Key, u64), (&StoredMember, &str))| {
            let (member, name) = (member_id(id), &member.client_name);
            tracing::info!(group = key.name, %member, name, "removing a member: {why}");
            command(Some(key), id, Action::Leave(LeaveAction {}))
        };
        overdue.into_iter().take(COMMANDS_AT_ONCE).map(removal).collect()
    }

    fn overdue_kafka_members(
        &self,
        coordinator: GroupId,
        view: View,
        state: &State,
    ) -> Vec<GroupCommand> {
        let mut timers = self.groups.desk(coordinator).kafka_timers.lock().unwrap();
        let overdue = timers.sweep(view, Instant::now(), state).into_iter().take(COMMANDS_AT_ONCE);
        overdue.map(|(key, request)| command(Some(key), 0, kafka::action(request))).collect()
    }

    async fn review_groups(&self, coordinator: GroupId) {
        let retention = self.context.config.group_retention;
        // What the last review looked at if it found nothing, and when time alone calls for another.
        let mut in_vain = None;
        loop {
            sleep_until(self.context.next_beat()).await;
            let (Ok((progress, _)), Ok(state)) = (self.led(coordinator), self.state(coordinator))
            else {
                continue;
            };
            let (catalog, now_ms) = (self.catalog(), self.context.environment.now_ms());
            let seen = (progress.commit, catalog.applied());
            if in_vain.is_some_and(|(last, until)| last == seen && Instant::now() < until) {
                continue;
            }
            let commands: Vec<_> = {
                let state = state.borrow();
                let expired = state.groups().filter_map(|(key, group)| {
                    let used_at = group.expiry(now_ms, retention)?;
                    tracing::info!(group = key.name, "an unused group expires");
                    Some(command(Some(key), 0, Action::Expire(ExpireAction { used_at })))
                });
                let follow =
                    news(&state, &catalog).map(|news| command(None, 0, Action::Follow(news)));
                follow.into_iter().chain(expired).take(COMMANDS_AT_ONCE).collect()
            };
            let pause = LONGEST_REVIEW.min(retention / 100);
            in_vain = commands.is_empty().then(|| (seen, Instant::now() + pause));
            self.execute_all(coordinator, commands).await;
        }
    }

    /// What fails is found again in the next round.
    pub(in crate::broker) async fn execute_all(
        &self,
        coordinator: GroupId,
        commands: Vec<GroupCommand>,
    ) {
        let all = join_all(commands.iter().map(|command| self.append(coordinator, command)));
        let _ = timeout(PATIENCE, all).await;
    }
}

/// What the catalog shows and the groups do not. A catalog that is behind them has nothing to add.
fn news(state: &State, catalog: &Catalog) -> Option<FollowAction> {
    let streams: BTreeSet<_> = state.groups().map(|(key, _)| key.stream_id).collect();
    let (mut topics, mut deleted) = (BTreeMap::new(), BTreeSet::new());
    for (key, group) in state.groups() {
        deleted.extend(group.topics().map(|topic| topic.id).filter(|&id| catalog.is_deleted(id)));
        let subscribed: BTreeSet<_> = group.members().flat_map(|member| &member.topics).collect();
        for name in subscribed {
            let parsed = Catalog::parse_name(name).ok();
            let Some(topic) = parsed.and_then(|name| catalog.named(&name).ok()) else { continue };
            let known = group.topic(name);
            let known =
                known.map(|it| (it.id, it.partitions, it.ranges.as_ref().map(|it| it.version)));
            let latest =
                (topic.id, topic.partitions, topic.layout.as_ref().map(|it| it.ranges.version));
            if topic.stream_id == key.stream_id && known < Some(latest) {
                topics.entry(topic.id).or_insert_with(|| shape(topic));
            }
        }
    }
    let news = FollowAction {
        topics: topics.into_values().collect(),
        deleted_topics: deleted.into_iter().collect(),
        deleted_streams: streams.into_iter().filter(|&id| catalog.is_stream_deleted(id)).collect(),
    };
    (news != FollowAction::default()).then_some(news)
}
