//! An administrator who looks after one user at a time.

use std::collections::VecDeque;

use rand::seq::IndexedRandom;
use stamplog_client::{Client, Error, ErrorKind, Permission, Right, UserSettings};

use crate::cluster::plan::Random;
use crate::cluster::stage::Stage;
use crate::cluster::users::{Account, Fact};
use crate::cluster::workload::{TOPIC, connect, pause};

/// A name is used again once its token is revoked.
const TOKEN_NAMES: [&str; 2] = ["blue", "green"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cluster) enum Step {
    /// With a password and a permission.
    Create,
    Delete,
    ChangePassword,
    Grant,
    Revoke,
    CreateToken,
    /// The oldest.
    RevokeToken,
}

/// The user as its acknowledged changes have left it.
#[derive(Clone)]
struct Ward {
    account: Account,
    password: Fact,
    permission: Option<Permission>,
    tokens: VecDeque<(&'static str, Fact)>,
}

pub(in crate::cluster) struct Steward {
    client: Client,
    purpose: u64,
    /// How many names it has given up.
    names: usize,
    steps: usize,
    ward: Option<Ward>,
}

impl Steward {
    pub(in crate::cluster) async fn new(stage: &Stage, purpose: u64) -> Self {
        Self { client: connect(stage, purpose).await, purpose, names: 0, steps: 0, ward: None }
    }

    pub(super) fn draw(&self, random: &mut Random) -> Step {
        use Step::*;
        let steps =
            [Delete, ChangePassword, Grant, Grant, Revoke, CreateToken, CreateToken, RevokeToken];
        self.draw_from(random, &steps)
    }

    /// One of `steps` that can be taken now, or else a creation.
    pub(super) fn draw_from(&self, random: &mut Random, steps: &[Step]) -> Step {
        let Some(ward) = &self.ward else { return Step::Create };
        let is_possible = |step: &&Step| match step {
            Step::Create => false,
            Step::Delete | Step::ChangePassword => true,
            Step::Grant => ward.permission.is_none(),
            Step::Revoke => ward.permission.is_some(),
            Step::CreateToken => ward.tokens.len() < TOKEN_NAMES.len(),
            Step::RevokeToken => !ward.tokens.is_empty(),
        };
        **Vec::from_iter(steps.iter().filter(is_possible)).choose(random).expect("one is possible")
    }

    /// Says whether the step was acknowledged.
    pub(in crate::cluster) async fn take(&mut self, stage: &Stage, step: Step) -> bool {
        self.steps += 1;
        let name = format!("user-{}-{}", self.purpose, self.names);
        match self.attempt(stage, step, &name).await {
            Ok(ward) => {
                tracing::info!("{step:?} of {name} is acknowledged");
                self.ward = ward;
                true
            }
            Err(error) => {
                // The request may yet strike whoever has that name.
                if error.kind() != ErrorKind::Retry {
                    tracing::info!("{step:?} of {name} leaves a user in doubt");
                    (self.names, self.ward) = (self.names + 1, None);
                }
                pause(stage, &error).await;
                false
            }
        }
    }

    async fn attempt(&self, stage: &Stage, step: Step, name: &str) -> Result<Option<Ward>, Error> {
        let (client, settings) = (&self.client, UserSettings::default());
        let mut ward = match &self.ward {
            Some(ward) => ward.clone(),
            None => {
                let account = stage.users.borrow_mut().add_account(name.into());
                let password = self.add_password(stage, &account);
                Ward { account, password, permission: None, tokens: VecDeque::new() }
            }
        };
        let Account { exists, is_permitted, .. } = ward.account;
        match step {
            Step::Create => {
                let permission = ward.permission.insert(self.permission()).clone();
                let call =
                    client.create_user(name, settings.password(self.password()).grant(permission));
                record(stage, &[exists, is_permitted, ward.password].map(|it| (it, true)), call)
                    .await?;
            }
            Step::Delete => {
                let tokens = ward.tokens.iter().map(|(_, token)| *token);
                let facts = tokens.chain([exists, is_permitted, ward.password]);
                let changes = Vec::from_iter(facts.map(|fact| (fact, false)));
                return record(stage, &changes, client.delete_user(name)).await.map(|()| None);
            }
            Step::ChangePassword => {
                let new = self.add_password(stage, &ward.account);
                let changes = [(std::mem::replace(&mut ward.password, new), false), (new, true)];
                let call = client.alter_user(name, settings.password(self.password()));
                record(stage, &changes, call).await?;
            }
            Step::Grant => {
                let permission = ward.permission.insert(self.permission()).clone();
                let call = client.alter_user(name, settings.grant(permission));
                record(stage, &[(is_permitted, true)], call).await?;
            }
            Step::Revoke => {
                let permission = ward.permission.take().expect("it has a permission");
                let call = client.alter_user(name, settings.revoke(permission));
                record(stage, &[(is_permitted, false)], call).await?;
            }
            Step::CreateToken => {
                let is_free = |token: &&str| ward.tokens.iter().all(|(used, _)| used != token);
                let token = TOKEN_NAMES.into_iter().find(is_free).expect("a name is free");
                let fact =
                    stage.users.borrow_mut().add_credential(&ward.account, Some(token.into()));
                let made =
                    record(stage, &[(fact, true)], client.create_token(name, token, None)).await?;
                stage.users.borrow_mut().set_secret(fact, made.secret);
                ward.tokens.push_back((token, fact));
            }
            Step::RevokeToken => {
                let (token, fact) = ward.tokens.pop_front().expect("it has a token");
                record(stage, &[(fact, false)], client.revoke_token(name, token)).await?;
            }
        }
        Ok(Some(ward))
    }

    /// Each step has its own.
    fn password(&self) -> String {
        format!("password-{}", self.steps)
    }

    fn add_password(&self, stage: &Stage, account: &Account) -> Fact {
        let mut users = stage.users.borrow_mut();
        let fact = users.add_credential(account, None);
        users.set_secret(fact, self.password());
        fact
    }

    /// One of several that let a user describe the workload's topic.
    fn permission(&self) -> Permission {
        match self.steps % 3 {
            0 => Permission::topic(Right::Read, "default", TOPIC),
            1 => Permission::topic(Right::Write, "default", &TOPIC[..2]).prefix(),
            _ => Permission::stream(Right::Describe, "default"),
        }
    }
}

/// Makes a call, and notes what has become of the changes that it asks for.
async fn record<T>(
    stage: &Stage,
    changes: &[(Fact, bool)],
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    stage.users.borrow_mut().on_sent(changes);
    let (result, mut users) = (call.await, stage.users.borrow_mut());
    match &result {
        Ok(_) => users.on_acknowledged(changes, turmoil::elapsed()),
        Err(error) if error.kind() == ErrorKind::Retry => users.on_failed(changes),
        Err(_) => {}
    }
    result
}
