//! Tries credentials on one node, over one connection for as long as that lasts.
//!
//! The client library would turn to another node, so a prober makes the call itself. It locates
//! the topic by its id, which a node that is cut off can answer alone.

use std::cell::RefCell;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rand::seq::IndexedRandom;
use stamplog_client::transport::{Environment, open_channel};
use stamplog_proto::v1::stamplog_client::StamplogClient;
use stamplog_proto::v1::{self, ErrorCode, LocateRequest, locate_request};
use tokio::time::{sleep, timeout};
use tonic::Request;
use tonic::transport::Channel;

use crate::cluster::host::World;
use crate::cluster::plan::{NODE_NAMES, up_to};
use crate::cluster::stage::Stage;
use crate::cluster::users::{Credential, Verdict};
use crate::cluster::workload::{PAUSE, choices};

/// Longer than a node delays a failed login, or waits for the controller.
const TIMEOUT: Duration = Duration::from_secs(4);
const REST: Duration = Duration::from_millis(500);

pub(in crate::cluster) struct Prober {
    node: usize,
    channel: RefCell<Option<Channel>>,
}

impl Prober {
    pub(in crate::cluster) fn new(node: usize) -> Self {
        Self { node, channel: RefCell::default() }
    }

    /// Tries old and current credentials at random.
    pub(super) async fn roam(&self, stage: &Stage) {
        let random = &mut choices(stage, 320 + self.node as u64);
        loop {
            sleep(up_to(random, REST)).await;
            let known = stage.users.borrow().known();
            if let Some(credential) = known.choose(random) {
                self.ask(stage, credential).await;
            }
        }
    }

    /// Keeps to one credential until it is refused, as a client would whose login the node remembers.
    pub(super) async fn cling(&self, stage: &Stage) {
        let (random, mut held) = (&mut choices(stage, 330 + self.node as u64), None);
        loop {
            sleep(up_to(random, REST)).await;
            held = held.or_else(|| stage.users.borrow().known().pop());
            if let Some(credential) = &held
                && self.ask(stage, credential).await == Some(Verdict::Unauthenticated)
            {
                held = None;
            }
        }
    }

    /// Asks until the node gives a verdict.
    pub(in crate::cluster) async fn insist(
        &self,
        stage: &Stage,
        credential: &Credential,
    ) -> Verdict {
        loop {
            match self.ask(stage, credential).await {
                Some(verdict) => return verdict,
                None => sleep(PAUSE).await,
            }
        }
    }

    /// Asks once, and has the verdict judged if there is one.
    pub(in crate::cluster) async fn ask(
        &self,
        stage: &Stage,
        credential: &Credential,
    ) -> Option<Verdict> {
        let secret = credential.secret.as_ref().expect("it is known");
        let began = turmoil::elapsed();
        // A token also serves as its user's password.
        let login = match credential.token {
            Some(_) if began.as_millis().is_multiple_of(2) => format!("Bearer {secret}"),
            _ => {
                let pair = format!("{}:{secret}", credential.account.name);
                format!("Basic {}", BASE64_STANDARD.encode(pair))
            }
        };
        let (node, verdict) = (self.node, self.call(stage, Some(login)).await?);
        tracing::debug!("node {node} answers {verdict:?} to {credential}");
        stage.check_users(|users| {
            if verdict != Verdict::Unauthenticated
                && !users.may_be(credential.is_valid, true, began)
            {
                tracing::debug!("a removed credential is accepted");
            }
            users.judge(node, credential, verdict, began, turmoil::elapsed())
        });
        Some(verdict)
    }

    /// `login` is the value of the metadata `authorization`.
    pub(in crate::cluster) async fn call(
        &self,
        stage: &Stage,
        login: Option<String>,
    ) -> Option<Verdict> {
        let topic = Some(locate_request::Topic::Id(stage.ledger.borrow().groups[0].topic));
        let mut request = Request::new(LocateRequest { topic, ..LocateRequest::default() });
        if let Some(login) = login {
            request.metadata_mut().insert("authorization", login.parse().expect("it is ASCII"));
        }
        let mut stub = StamplogClient::new(self.channel(stage).await?);
        let Err(status) = timeout(TIMEOUT, stub.locate(request)).await.ok()? else {
            return Some(Verdict::Served);
        };
        let error = v1::Error::from_status(&status)?;
        match error.code() {
            ErrorCode::Unauthenticated => return Some(Verdict::Unauthenticated),
            ErrorCode::PermissionDenied => return Some(Verdict::Denied),
            // A node that is behind may not know the topic.
            ErrorCode::Unavailable | ErrorCode::UnknownTopic => {
                tracing::debug!("node {} gives a prober no verdict: {}", self.node, error.message);
            }
            _ => stage.violate_within_budget(format!("a correct request was refused: {status}")),
        }
        None
    }

    /// Once opened, it dials again by itself.
    async fn channel(&self, stage: &Stage) -> Option<Channel> {
        if self.channel.borrow().is_none() {
            let condition = stage.conditions[stage.plan.clients()].clone();
            let world = World::new(stage.plan.random(320), condition);
            let address = format!("{}:7400", NODE_NAMES[self.node]);
            let target = address.clone();
            let channel =
                open_channel(&address, TIMEOUT, move || world.connect(&target)).await.ok()?;
            self.channel.replace(Some(channel));
        }
        self.channel.borrow().clone()
    }
}
