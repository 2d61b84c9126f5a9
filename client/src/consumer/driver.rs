//! Connects a consumer's state to its heartbeats, jobs and fetches.
//!
//! It moves only within the application's calls. So a member whose application hangs does not
//! release a partition early, and does not join again to take more.

mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::v1::{Assignment, ConfirmCheckpointRequest, Session};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::coordinator::{Coordinator, Membership};
use super::feed::{Feed, Step};
use super::heartbeat::Heartbeat;
use super::jobs::{Done, Job, Subscription};
use super::state::{Changes, Claim, Key, State};
use super::{ConsumerEvent, ConsumerOptions};
use crate::locate::Located;
use crate::moment::Moment;
use crate::reader::{AutoCommit, Fetcher, Span};
use crate::{Error, ErrorCode, ErrorKind, Position};

enum Role {
    Lone,
    Member {
        heartbeat: Heartbeat,
        id: u64,
        session_timeout: Duration,
        joined: Instant,
    },
    /// A member that has been fenced, with the session that it had.
    Fenced(Option<Session>),
    Joining,
}

/// How near a member is to the end of `until_end`.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Unasked,
    Asking,
    /// It may end while its assignment has this version.
    Allowed(u64),
}

pub(crate) struct Driver {
    coordinator: Arc<Coordinator>,
    options: Arc<ConsumerOptions>,
    /// By topic id.
    subscriptions: BTreeMap<u64, Subscription>,
    /// By `member_id`. A lone consumer has a further one for each addition of partitions.
    sessions: BTreeMap<u64, Session>,
    role: Role,
    state: State,
    feed: Feed,
    /// The partitions whose fetches are to begin wherever their records do.
    floating: BTreeSet<Key>,
    jobs: JoinSet<(Job, Result<Done, Error>)>,
    ending: Ending,
    /// A final error.
    failure: Option<Error>,
    /// Its position is part of a transaction whose outcome it has not been told.
    has_offered: bool,
    /// When it last began at its stored positions.
    rewound_at: Moment,
}

impl Driver {
    pub(super) fn new(
        coordinator: Coordinator,
        topics: Vec<Located>,
        options: ConsumerOptions,
        membership: Membership,
    ) -> Result<Self, Error> {
        let names = topics.iter().map(|topic| (topic.id, topic.name.to_string().into())).collect();
        let subscriptions = topics.into_iter().map(|topic| {
            (
                topic.id,
                Subscription { first_partitions: topic.opened_partitions(), topic: topic.into() },
            )
        });
        let mut driver = Self {
            coordinator: Arc::new(coordinator),
            state: State::new(names, options.auto_commit),
            options: Arc::new(options),
            subscriptions: subscriptions.collect(),
            sessions: BTreeMap::new(),
            role: Role::Lone,
            feed: Feed::default(),
            floating: BTreeSet::new(),
            jobs: JoinSet::new(),
            ending: Ending::Unasked,
            failure: None,
            has_offered: false,
            rewound_at: Moment::now(),
        };
        driver.on_admitted(membership)?;
        Ok(driver)
    }

    pub(super) fn name(&self) -> &str {
        &self.coordinator.name
    }

    pub(super) fn position(&self) -> Position {
        self.state.position(|id| self.subscriptions[&id].first_partitions)
    }

    pub(super) fn hand_back(&mut self, processed: &Position, is_closing: bool) {
        self.state.hand_back(processed, is_closing);
    }

    pub(super) fn checkpoint_at(&mut self, processed: &Position) {
        self.state.checkpoint_at(processed);
    }

    /// Unless it `reads`, it starts no fetch, returns only notices, and never ends.
    pub(super) async fn next(&mut self, reads: bool) -> Result<Option<ConsumerEvent>, Error> {
        self.abandon_offer();
        loop {
            if let notice @ Some(_) = self.state.take_notice() {
                return Ok(notice);
            }
            if let Some(failure) = &self.failure {
                return Err(failure.clone());
            }
            self.hand_over();
            if let Some(turns) = self.state.take_turns() {
                self.feed.stop(&turns.stop);
                for (claim, offsets) in turns.begin {
                    let floats = self.floating.remove(&claim.key);
                    self.fetch(claim, Span { offsets, floats });
                }
                continue;
            }
            let reads = reads && !self.state.is_checkpointing();
            let result = match self.take_step(reads) {
                Ok(Some(Some(event))) => return Ok(Some(event)),
                Ok(Some(None)) => Ok(()),
                Ok(None) if reads && self.has_ended() => return Ok(None),
                Ok(None) => self.wait(reads).await,
                Err(error) => Err(error),
            };
            match result {
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => self.on_error(error),
                Ok(()) => {}
            }
        }
    }

    /// Does what had to wait until the application had dealt with the notices.
    fn hand_over(&mut self) {
        let releases = self.state.take_releases();
        if !releases.is_empty() {
            self.spawn(Job::Release {
                requests: self.coordinator.prepare(&self.sessions, &releases),
            });
        }
        if let Some((checkpoint_id, positions)) = self.state.take_confirmation() {
            let session = self.sessions.values().next().cloned();
            self.spawn(Job::Confirm {
                request: ConfirmCheckpointRequest { session, checkpoint_id, positions },
            });
        }
        if let Role::Fenced(old) = &mut self.role {
            let topics = self.subscriptions.values().map(|it| it.topic.name.to_string()).collect();
            let job = Job::Join { topics, old: old.take() };
            self.role = Role::Joining;
            self.spawn(job);
        }
    }

    /// `None` if there is nothing to do but wait, and otherwise the event that the step led to.
    fn take_step(&mut self, reads: bool) -> Result<Option<Option<ConsumerEvent>>, Error> {
        if let Role::Member { heartbeat, id, .. } = &mut self.role {
            let id = *id;
            if let Some(pulse) = heartbeat.take() {
                pulse.error.map_or(Ok(()), Err)?;
                return self.on_assignment(id, &pulse.assignment).map(|()| Some(None));
            } else if !heartbeat.is_in_touch() {
                return Ok(None);
            }
        }
        if !reads {
            return Ok(None);
        }
        Ok(self.feed.take()?.map(|Step { key, next, event }| {
            match event {
                Some(_) => self.state.on_delivered(key, next),
                None => self.state.on_passed(key, next),
            }
            event.map(|event| ConsumerEvent::read(self.state.topic(key.0), event))
        }))
    }

    fn has_ended(&mut self) -> bool {
        if !self.options.reading.until_end || !self.state.is_at_end() {
            return false;
        }
        match self.role {
            Role::Lone => return true,
            Role::Member { id, .. } if self.ending == Ending::Allowed(self.state.version(id)) => {
                return true;
            }
            Role::Member { id, joined, .. } if self.ending != Ending::Asking => {
                self.ending = Ending::Asking;
                self.spawn(Job::Settle { member: id, joined });
            }
            _ => {}
        }
        false
    }

    /// Cancel-safe.
    async fn wait(&mut self, reads: bool) -> Result<(), Error> {
        let heartbeat = match &mut self.role {
            Role::Member { heartbeat, .. } => Some(heartbeat),
            _ => None,
        };
        let may_fetch = reads && heartbeat.as_ref().is_none_or(|heartbeat| heartbeat.is_in_touch());
        let pulse = async {
            heartbeat?.ready().await;
            Some(())
        };
        let (job, result) = tokio::select! {
            biased;
            Some(()) = pulse => return Ok(()),
            Some(ended) = self.jobs.join_next() => ended.map_err(|error| {
                Error::new(ErrorKind::Invalid, format!("a task of the consumer has ended: {error}"))
            })?,
            () = self.feed.fill(!self.options.auto_commit), if may_fetch => return Ok(()),
            else => std::future::pending().await,
        };
        match result {
            Ok(done) => self.on_done(done),
            Err(error) if error.is_transient() => {
                self.retry(job);
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    fn spawn(&mut self, job: Job) {
        let (coordinator, options) = (self.coordinator.clone(), self.options.clone());
        self.jobs.spawn(async move {
            let result = job.run(&coordinator, &options).await;
            (job, result)
        });
    }

    fn retry(&mut self, mut job: Job) {
        if let Job::Start { claims, .. } = &mut job {
            claims.retain(|claim| self.state.awaits(claim));
        }
        self.spawn(job);
    }

    fn on_done(&mut self, done: Done) -> Result<(), Error> {
        match done {
            Done::Joined(membership) => self.on_admitted(membership)?,
            Done::Attached(topic, membership) => {
                self.on_located(&topic);
                self.on_admitted(membership)?;
            }
            Done::Scaled(topic) => {
                self.on_located(&topic);
                self.follow_alone();
            }
            Done::Started(topic, started) => {
                self.on_located(&topic);
                for (claim, Span { offsets, floats }) in started {
                    match self.state.on_started(&claim, offsets) {
                        true if floats => _ = self.floating.insert(claim.key),
                        true => _ = self.floating.remove(&claim.key),
                        false => {}
                    }
                }
            }
            Done::Released => {}
            Done::Confirmed(id) => self.state.on_confirmed(id),
            Done::Settled(member, assignment) => {
                self.ending = Ending::Allowed(assignment.version);
                self.on_assignment(member, &assignment)?;
            }
        }
        Ok(())
    }

    fn on_located(&mut self, topic: &Arc<Located>) {
        let known = self.subscriptions.get_mut(&topic.id);
        if let Some(known) = known.filter(|it| it.topic.version() < topic.version()) {
            known.topic = topic.clone();
        }
    }

    fn on_admitted(&mut self, membership: Membership) -> Result<(), Error> {
        let id = membership.session.member_id;
        self.sessions.insert(id, membership.session.clone());
        self.on_assignment(id, &membership.assignment)?;
        if !membership.session.lone {
            let (session_timeout, joined) = (membership.session_timeout, membership.asked);
            let heartbeat = Heartbeat::start(self.coordinator.clone(), membership);
            self.role = Role::Member { heartbeat, id, session_timeout, joined };
        } else {
            self.follow_alone();
        }
        Ok(())
    }

    /// Without a coordinator that assigns, it keeps to the topic's ranges and looks out for changes.
    fn follow_alone(&mut self) {
        let topics: Vec<_> = self.subscriptions.values().map(|it| it.topic.clone()).collect();
        for topic in topics {
            topic
                .ranges
                .clone()
                .into_iter()
                .for_each(|ranges| self.state.on_ranges(topic.id, ranges));
            if self.options.reading.partition.is_none() && !self.options.reading.until_end {
                self.spawn(Job::Attach { topic });
            }
        }
    }

    fn on_assignment(&mut self, session: u64, assignment: &Assignment) -> Result<(), Error> {
        let changes = self.state.on_assignment(session, assignment)?;
        for topic in &assignment.topics {
            if let Some(known) = self.subscriptions.get_mut(&topic.topic_id) {
                known.first_partitions = known.first_partitions.min(topic.first_partitions);
            }
        }
        self.carry_out(&changes);
        Ok(())
    }

    fn carry_out(&mut self, changes: &Changes) {
        self.feed.stop(&changes.stop);
        for claims in changes.start.chunk_by(|a, b| (a.key.0, a.session) == (b.key.0, b.session)) {
            self.spawn(Job::Start {
                subscription: self.subscriptions[&claims[0].key.0].clone(),
                session: self.sessions[&claims[0].session].clone(),
                claims: claims.to_vec(),
            });
        }
    }

    fn fetch(&mut self, claim: Claim, span: Span) {
        let topic = &self.subscriptions[&claim.key.0].topic;
        let fetcher = self.feed.fetcher(&claim, || {
            let pool = self.coordinator.client.pool.clone();
            let mut fetcher = Fetcher::new(pool, topic, &self.options.reading);
            fetcher.auto_commit = self.options.auto_commit.then(|| AutoCommit {
                session: self.sessions[&claim.session].clone(),
                sequence: self.coordinator.sequence.clone(),
                epochs: BTreeMap::new(),
                max_records: self.options.max_records,
            });
            fetcher
        });
        let partition = claim.key.1;
        if let Some(auto_commit) = &mut fetcher.auto_commit {
            auto_commit.epochs.insert(partition, claim.epoch);
        }
        fetcher.add(partition, topic.routes[partition as usize].clone(), span);
    }

    /// Takes an error that another attempt would not cure.
    fn on_error(&mut self, error: Error) {
        let is_fenced = matches!(error.code(), Some(ErrorCode::Fenced | ErrorCode::UnknownMember));
        (self.feed, self.jobs) = Default::default();
        if is_fenced && !matches!(self.role, Role::Lone) {
            self.state.on_fenced();
            self.role = Role::Fenced(std::mem::take(&mut self.sessions).into_values().next());
            self.ending = Ending::Unasked;
        } else if is_fenced {
            let name = self.name();
            let cause = format!("another reader has taken over {name}, or it was moved or deleted");
            let error = Error::coded(ErrorCode::Fenced, cause);
            self.failure.get_or_insert(error.context("could not store the position"));
        } else {
            self.failure.get_or_insert(error);
        }
    }

    pub(super) async fn commit(&mut self, limit: Option<&Position>) -> Result<(), Error> {
        self.check_no_offer()?;
        let commits = self.state.uncommitted(limit);
        let requests = self.coordinator.prepare(&self.sessions, &commits);
        match self.coordinator.commit(&requests).await {
            Ok(()) => {
                self.state.on_committed(&commits);
                Ok(())
            }
            Err(error) if error.code() == Some(ErrorCode::Fenced) => {
                self.on_error(error.clone());
                Err(self.failure.clone().filter(|it| it.code() == error.code()).unwrap_or(error))
            }
            Err(error) => Err(error),
        }
    }

    /// Stops everything, and returns the calls that are left to make. A second time there are none.
    pub(super) fn farewell(&mut self) -> impl Future<Output = Result<(), Error>> + use<> {
        let (sessions, mut jobs) =
            (std::mem::take(&mut self.sessions), std::mem::take(&mut self.jobs));
        let handed_back = self.coordinator.prepare(&sessions, &self.state.farewell());
        let role = std::mem::replace(&mut self.role, Role::Lone);
        let coordinator = self.coordinator.clone();
        self.feed = Feed::default();
        let patience = match role {
            Role::Member { session_timeout, .. } => session_timeout,
            _ => coordinator.client.pool.url.timeout(),
        };
        async move {
            coordinator.offer(&handed_back).await?;
            let leave = async {
                let session = match role {
                    Role::Fenced(session) => session,
                    Role::Joining => match jobs.join_next().await {
                        Some(Ok((_, Ok(Done::Joined(membership))))) => Some(membership.session),
                        _ => sessions.into_values().next(),
                    },
                    _ => sessions.into_values().find(|session| !session.lone),
                };
                let Some(session) = session else { return Ok(()) };
                coordinator.leave(&session).await
            };
            // By then the coordinator removes the member by itself, as soon as it can.
            timeout(patience, leave).await.unwrap_or(Ok(()))
        }
    }
}
