//! A real consumer of the workload's topic, whose every event and commit is checked.

use std::collections::BTreeMap;
use std::time::Duration;

use stamplog_client::{
    Client, Consumer, ConsumerEvent, ConsumerOptions, Error, ErrorCode, ErrorKind,
    GroupDescription, GroupKind, Reset, TopicPartition,
};
use tokio::time::timeout;

use super::{TOPIC, connect_from, records};
use crate::cluster::host::{Condition, Symptoms};
use crate::cluster::plan::NODE_NAMES;
use crate::cluster::positions::{Commits, Tick};
use crate::cluster::stage::Stage;
use crate::history::ReadLog;

/// A client whose process can fall silent, while the others on its machine go on.
#[derive(Clone)]
pub(in crate::cluster) struct Process {
    pub(in crate::cluster) client: Client,
    condition: Condition,
}

impl Process {
    pub(in crate::cluster) async fn start(stage: &Stage, purpose: u64) -> Self {
        let condition = Condition::default();
        Self { client: connect_from(stage, purpose, condition.clone()).await, condition }
    }

    /// No heartbeat and no farewell gets out.
    pub(in crate::cluster) fn silence(&self) {
        self.condition.set(Symptoms { out_of_sockets: true, ..Symptoms::default() });
        NODE_NAMES.iter().for_each(|node| self.condition.reset_connections(node));
    }

    pub(in crate::cluster) fn resume(&self) {
        self.condition.set(Symptoms::default());
    }
}

/// A group or a lone consumer.
#[derive(Clone)]
pub(in crate::cluster) struct Name {
    pub(in crate::cluster) name: String,
    pub(in crate::cluster) kind: GroupKind,
    pub(in crate::cluster) commits: Commits,
}

impl Name {
    pub(in crate::cluster) fn new(stage: &Stage, name: &str, kind: GroupKind, auto: bool) -> Self {
        let moves = stage.plan.policy.moves_start();
        let commits = if auto { Commits::Auto } else { Commits::Explicit { moves } };
        Self { name: name.into(), kind, commits }
    }

    /// Checks the positions that the cluster reports. `None` if it does not know the name.
    pub(in crate::cluster) async fn describe(
        &self,
        stage: &Stage,
        client: &Client,
    ) -> Result<Option<GroupDescription>, Error> {
        let asked = stage.positions.borrow_mut().tick();
        let found = match client.describe_group(&self.name, Some(self.kind)).await {
            Err(error) if error.code() == Some(ErrorCode::UnknownGroup) => None,
            result => Some(result?),
        };
        for partition in 0..stage.plan.partitions {
            let mut listed = found.iter().flat_map(|found| &found.partitions);
            let position = listed.find(|it| it.partition == partition).and_then(|it| it.committed);
            stage.check_positions(|all| {
                all.of(&self.name, partition).on_read(self.commits, asked, position)
            });
        }
        Ok(found)
    }
}

struct Holding {
    /// Its number among the partition's ownerships.
    own: usize,
    /// Absent until it is known where reading starts.
    log: Option<ReadLog>,
    is_revoked: bool,
    /// Otherwise a commit may leave the partition out, and its success proves nothing.
    has_news: bool,
}

pub(in crate::cluster) struct Checked {
    name: Name,
    pub(in crate::cluster) consumer: Consumer,
    /// When it began to join.
    asked: Tick,
    holdings: BTreeMap<u32, Holding>,
}

impl Checked {
    pub(in crate::cluster) async fn open(
        stage: &Stage,
        client: &Client,
        name: &Name,
        options: ConsumerOptions,
    ) -> Result<Self, Error> {
        let asked = stage.positions.borrow_mut().tick();
        let options = options.reset(Reset::Start).auto_commit(name.commits == Commits::Auto);
        let consumer = match name.kind {
            GroupKind::Group => client.join_group(&name.name, &[TOPIC], options).await?,
            _ => client.lone_consumer(&name.name, TOPIC, options).await?,
        };
        Ok(Self { name: name.clone(), consumer, asked, holdings: BTreeMap::new() })
    }

    /// The next event, if it comes within `limit`.
    pub(in crate::cluster) async fn next(
        &mut self,
        stage: &Stage,
        limit: Duration,
    ) -> Result<Option<ConsumerEvent>, Error> {
        // This call may release the revoked ones.
        self.holdings.values_mut().for_each(|holding| holding.has_news &= !holding.is_revoked);
        let event = timeout(limit, self.consumer.next()).await.unwrap_or(Ok(None))?;
        event.iter().for_each(|event| self.on_event(stage, event));
        Ok(event)
    }

    fn on_event(&mut self, stage: &Stage, event: &ConsumerEvent) {
        let Name { name, commits, .. } = &self.name.clone();
        match event {
            ConsumerEvent::Assigned(partitions) => {
                for &TopicPartition { partition, offset, .. } in partitions {
                    tracing::debug!("a reader of {name} is given {partition}@{offset:?}");
                    stage.check_positions(|all| {
                        all.of(name, partition).on_read(*commits, self.asked, offset)
                    });
                    let own = stage
                        .positions
                        .borrow_mut()
                        .of(name, partition)
                        .on_assigned(self.asked, offset);
                    let log = offset.map(|offset| ReadLog::starting_at(partition, offset));
                    self.holdings.insert(
                        partition,
                        Holding { own, log, is_revoked: false, has_news: false },
                    );
                }
            }
            ConsumerEvent::Revoked(partitions) => {
                for TopicPartition { partition, .. } in partitions {
                    tracing::debug!("a member of {name} is asked to hand over {partition}");
                    self.holdings.entry(*partition).and_modify(|holding| holding.is_revoked = true);
                }
            }
            ConsumerEvent::Lost(_) => {
                tracing::debug!("a member of {name} has lost its partitions");
                self.holdings.clear();
                self.asked = stage.positions.borrow_mut().tick();
            }
            ConsumerEvent::Record { record, .. } => {
                let (partition, offset) = (record.partition, record.offset);
                let Some((own, log)) = self.reading(stage, partition, offset) else { return };
                records::on_record(stage, log, record);
                stage.check_positions(|all| {
                    all.of(name, partition).on_delivered(*commits, own, offset)
                });
            }
            ConsumerEvent::Gap { partition, offsets, .. } => {
                tracing::debug!("a reader of {name} is told of the gap {partition}@{offsets:?}");
                let Some((_, log)) = self.reading(stage, *partition, offsets.start) else { return };
                stage.history.borrow_mut().on_gap(log, offsets.clone());
            }
            ConsumerEvent::Skipped { partition, offsets, .. } => {
                let Some((_, log)) = self.reading(stage, *partition, offsets.start) else { return };
                records::on_overtaken(stage, log, offsets.clone(), offsets.end);
            }
            other => stage.violate(format!("a reader of {name} got {other:?}")),
        }
    }

    /// The ownership under which something was delivered at `offset`.
    fn reading(
        &mut self,
        stage: &Stage,
        partition: u32,
        offset: u64,
    ) -> Option<(usize, &mut ReadLog)> {
        let Some(holding) = self.holdings.get_mut(&partition).filter(|it| !it.is_revoked) else {
            let name = &self.name.name;
            stage.violate(format!(
                "a reader of {name} got {partition}@{offset}, which is not its own"
            ));
            return None;
        };
        holding.has_news = true;
        // Without a position it starts wherever the records do.
        let first = if stage.plan.policy.moves_start() { offset } else { 0 };
        Some((
            holding.own,
            holding.log.get_or_insert_with(|| ReadLog::starting_at(partition, first)),
        ))
    }

    pub(in crate::cluster) async fn commit(&mut self, stage: &Stage) -> Result<(), Error> {
        let Name { name, commits: Commits::Explicit { .. }, .. } = &self.name else {
            return Ok(());
        };
        let (asked, mut sent) = (stage.positions.borrow_mut().tick(), Vec::new());
        for (_, partition, position) in self.consumer.position().offsets() {
            if let Some(holding) = self.holdings.get(&partition) {
                // Compaction can move a position without an event, but the first is only a start.
                if holding.log.is_some() || stage.plan.policy.compaction.is_some() {
                    stage
                        .positions
                        .borrow_mut()
                        .of(name, partition)
                        .on_offered(holding.own, position);
                }
                sent.extend(holding.has_news.then_some((partition, holding.own, position)));
            }
        }
        self.consumer.commit().await.inspect_err(|error| match (error.code(), error.kind()) {
            (Some(ErrorCode::Fenced), _) => {
                tracing::debug!("a reader of {name} has a commit fenced")
            }
            (_, ErrorKind::Unknown) => tracing::debug!("a reader of {name} has a commit in doubt"),
            _ => {}
        })?;
        for (partition, own, position) in sent {
            tracing::debug!("a reader of {name} has committed {partition}@{position}");
            stage.check_positions(|all| all.of(name, partition).on_committed(own, asked, position));
            self.holdings.entry(partition).and_modify(|holding| holding.has_news = false);
        }
        Ok(())
    }
}
