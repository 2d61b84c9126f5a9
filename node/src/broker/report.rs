//! Each node's account of its own replicas, and the gathering of all nodes' accounts.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{join, join_all, join3};
use stamplog_proto::peer::{Remains, ReplicaReport, ReportRequest, ReportResponse};
use stamplog_proto::v1::{Error, TierState};
use stamplog_storage::GroupId;
use stamplog_vsr::{NodeId, Obstacle, Role};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Broker, gap_to_wire};
use crate::cluster::{configuration_to_wire, group_from_wire, group_to_wire};
use crate::host::offload;
use crate::peer::SILENCE;
use crate::peer::wire::{encode_suspicion, encode_waiver};
use crate::shard::{Chore, Command};

/// Under load some backup always lacks the last commit for a moment. That is not being behind.
const CATCH_UP: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(30);
/// What each partition adds to the time that a node has for its report.
const PER_PARTITION: Duration = Duration::from_micros(200);
const REPORTS_AT_ONCE: usize = 2048;

/// What all nodes say, by node and by group.
#[derive(Default)]
pub(super) struct Reports {
    /// What a node says of itself as a whole, or why it did not answer.
    pub(super) nodes: BTreeMap<NodeId, Result<ReportResponse, String>>,
    groups: BTreeMap<(GroupId, NodeId), ReplicaReport>,
}

impl Reports {
    pub(super) fn of(
        answers: impl IntoIterator<Item = (NodeId, Result<ReportResponse, String>)>,
    ) -> Self {
        let mut reports = Self::default();
        for (node, mut answer) in answers {
            for replica in answer.iter_mut().flat_map(|report| report.replicas.drain(..)) {
                let group = group_from_wire(replica.group.unwrap_or_default());
                reports.groups.insert((group, node), replica);
            }
            reports.nodes.insert(node, answer);
        }
        reports
    }

    pub(super) fn replicas(
        &self,
        group: GroupId,
    ) -> impl Iterator<Item = (NodeId, &ReplicaReport)> {
        let all = (group, NodeId(0))..=(group, NodeId(u32::MAX));
        self.groups.range(all).map(|((_, node), report)| (*node, report))
    }

    pub(super) fn replica(&self, group: GroupId, node: NodeId) -> Option<&ReplicaReport> {
        self.groups.get(&(group, node))
    }

    pub(super) fn is_up(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(Result::is_ok)
    }

    /// The confirmed primary. If two were confirmed in turn, the later one.
    pub(super) fn primary(&self, group: GroupId) -> Option<(NodeId, &ReplicaReport)> {
        self.replicas(group).filter(|(_, report)| report.leads).max_by_key(|(_, r)| r.view)
    }
}

impl Broker {
    fn report_limit(&self, request: &ReportRequest) -> Duration {
        let catalog = self.catalog();
        let partitions = match request.topic {
            _ if !request.groups.is_empty() => request.groups.len() as u32,
            Some(id) => catalog.with_id(id).map_or(0, |topic| topic.partitions),
            None => catalog.topics().map(|topic| topic.partitions).sum(),
        };
        SILENCE + PER_PARTITION * partitions
    }

    /// Asks every node about one topic's groups, or about all.
    pub(super) async fn gather(&self, topic: Option<u64>) -> Reports {
        self.ask_all(ReportRequest { topic, ..ReportRequest::default() }).await
    }

    /// Asks every node about a few groups. With none, it asks nobody.
    pub(super) async fn gather_on(&self, groups: impl Iterator<Item = GroupId>) -> Reports {
        let groups: Vec<_> = groups.map(group_to_wire).collect();
        match groups.is_empty() {
            true => Reports::default(),
            false => self.ask_all(ReportRequest { groups, ..ReportRequest::default() }).await,
        }
    }

    async fn ask_all(&self, request: ReportRequest) -> Reports {
        let request = &ReportRequest { sender: Some(self.context.roster.sender()), ..request };
        let limit = self.report_limit(request) + 2 * CATCH_UP;
        let ask = async |node| {
            if node == self.context.id() {
                return (node, Ok(self.report(request).await));
            }
            let Some(mut client) = self.context.liveness.client(node) else {
                return (node, Err(self.context.liveness.get(node).trouble));
            };
            let answer = match timeout(limit, client.report(request.clone())).await {
                Ok(Ok(report)) => Ok(report.into_inner()),
                Ok(Err(status)) => Err(status.message().to_owned()),
                Err(_) => Err("it does not answer".to_owned()),
            };
            (node, answer)
        };
        let asked: Vec<_> = self.context.roster.nodes().into_iter().map(ask).collect();
        Reports::of(join_all(asked).await)
    }

    pub(crate) async fn report(&self, request: &ReportRequest) -> ReportResponse {
        let (deadline, topic) = (Instant::now() + self.report_limit(request), request.topic);
        let groups = match topic {
            _ if !request.groups.is_empty() => {
                request.groups.iter().copied().map(group_from_wire).collect()
            }
            Some(topic) => self.shards.groups_of(topic),
            None => self.shards.groups(),
        };
        // Most can answer at once, and take turns so that their questions need little memory.
        let may_wait = |&group: &GroupId| self.led(group).is_ok() || self.shards.is_hung(group);
        let (slow, quick): (Vec<_>, Vec<_>) = groups.into_iter().partition(may_wait);
        let in_turns = async {
            let mut replicas = Vec::new();
            for some in quick.chunks(REPORTS_AT_ONCE) {
                replicas.extend(self.report_on_all(some, topic.is_some(), deadline).await);
            }
            replicas
        };
        let (mut replicas, rest, store) = join3(
            self.report_on_all(&slow, topic.is_some(), deadline),
            in_turns,
            self.probe_store(topic.is_none() && request.groups.is_empty()),
        )
        .await;
        replicas.extend(rest);
        let incomplete = replicas.len() < slow.len() + quick.len();

        let down =
            self.context.roster.others().filter(|&it| !self.is_up(it)).map(|it| it.0).collect();
        let mut problems = Vec::from_iter(store.err().map(|error| error.message));
        if self.shards.pulses().contains(&false) {
            problems.push("a shard makes no progress".to_owned());
        }
        let reserve = self.context.config.reserve_bytes;
        if self.context.dir.available_bytes().is_ok_and(|free| free < reserve) {
            problems.push(format!("its disk is full: less than {reserve} bytes are free"));
        }
        ReportResponse { replicas, problems, unreachable: down, incomplete }
    }

    /// Only for a report on the whole cluster, and only if that needs the store.
    async fn probe_store(&self, is_whole: bool) -> Result<(), Error> {
        if !is_whole || !self.catalog().topics().any(|topic| topic.settings.tiered) {
            return Ok(());
        }
        self.context.tier.probe(self.cluster_id(), self.context.id()).await
    }

    async fn tier_state(&self, group: GroupId) -> Option<TierState> {
        let topic = self.topic_with_id(group.topic).ok().filter(|topic| topic.settings.tiered)?;
        let survey = self.shards.ask(group, |reply| Command::Upkeep(Chore::Survey(reply))).await?;
        let uploads = survey.history.iter().flat_map(|history| history.uploads.iter());
        Some(TierState {
            local_offset: survey.local.max(survey.start).0,
            uploaded_offset: survey.uploaded().0,
            uploaded_bytes: uploads.map(|upload| upload.bytes).sum(),
            restoring: survey.is_restoring(&topic, group),
            problem: self.context.tier.problem(group).unwrap_or_default(),
        })
    }

    /// Leaves out those that do not answer in time. A description has sizes, and waits for no backup.
    async fn report_on_all(
        &self,
        groups: &[GroupId],
        describes: bool,
        deadline: Instant,
    ) -> Vec<ReplicaReport> {
        let asked = groups.iter().copied().map(async |group| {
            if !describes {
                return self.report_on(group, deadline, CATCH_UP).await;
            }
            let report = self.report_on(group, deadline, Duration::ZERO).await?;
            if !report.leads {
                return Some(report);
            }
            let details = join(self.size_of(group), self.tier_state(group));
            let (bytes, tier) = timeout_at(deadline + CATCH_UP, details).await.unwrap_or_default();
            Some(ReplicaReport {
                bytes: bytes.unwrap_or(0),
                tier,
                rates: self.rates(group),
                ..report
            })
        });
        let asked: Vec<_> = asked.collect();
        join_all(asked).await.into_iter().flatten().collect()
    }

    /// The free space on this node's disk, if that can be found out.
    pub(crate) fn free_bytes(&self) -> Option<u64> {
        self.context.dir.available_bytes().ok()
    }

    /// The size of this node's replica, if that is running.
    pub(crate) async fn size_of(&self, group: GroupId) -> Option<u64> {
        let log = self.shards.ask(group, |reply| Command::Upkeep(Chore::Survey(reply))).await?.log;
        let _turn = self.reads.acquire().await;
        Some(offload(&*self.context.host, move || log.bytes()).await)
    }

    async fn report_on(
        &self,
        group: GroupId,
        deadline: Instant,
        patience: Duration,
    ) -> Option<ReplicaReport> {
        let watch = self.shards.progress(group)?;
        let confirmed = timeout_at(deadline, self.confirmed(group)).await.ok().and_then(Result::ok);
        let progress = confirmed.unwrap_or_else(|| *watch.borrow());
        let led = confirmed.filter(|it| it.role == Role::Primary);
        let caught_up_by = Instant::now() + patience;
        let inspection = loop {
            let through = progress.commit.op;
            let asked = self.shards.ask(group, |reply| Command::Inspect { through, reply });
            let inspection = timeout_at(deadline + CATCH_UP, asked).await.ok()??;
            let awaited = inspection.behind.iter().any(|n| self.context.liveness.get(*n).is_up());
            if led.is_none() || !awaited || Instant::now() + POLL >= caught_up_by.min(deadline) {
                break inspection;
            }
            sleep(POLL).await;
        };
        let epoch = inspection.configuration.epoch();
        // It may have gone on to another view since it was confirmed.
        let leads = led.is_some_and(|it| it.epoch == epoch);
        Some(ReplicaReport {
            group: Some(group_to_wire(group)),
            view: progress.view.0,
            leads,
            configuration: (epoch > 0).then(|| configuration_to_wire(&inspection.configuration)),
            start_offset: progress.start.0,
            stable_offset: progress.stable.0,
            trouble: inspection.trouble,
            has_hole: self.context.holes.first_op(group).is_some(),
            bytes: 0,
            rates: None,
            tier: None,
            end_offset: progress.commit.end_offset.0,
            gaps: inspection.gaps.iter().map(gap_to_wire).collect(),
            behind: inspection.behind.iter().filter(|_| leads).map(|node| node.0).collect(),
            problems: inspection
                .problems
                .into_iter()
                .chain(self.context.tier.problem(group))
                .collect(),
            remains: Some(Remains {
                stored_offset: inspection.stored.0,
                suspicion: encode_suspicion(inspection.suspicion).into(),
                waiver: encode_waiver(inspection.waiver),
                stalled: matches!(progress.role, Role::Unavailable(Obstacle::Damaged { .. })),
                in_doubt: progress.role == Role::Unavailable(Obstacle::InDoubt),
            }),
            obstacle: match progress.role {
                Role::Unavailable(obstacle) => obstacle.to_string(),
                _ => String::new(),
            },
        })
    }
}
