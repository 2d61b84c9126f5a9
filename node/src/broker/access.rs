//! Decides what a caller may do, for every listener.
//!
//! `login` turns credentials into a [`Caller`]. That is only a reference to a password or a token,
//! which each request looks up again for its [`Permit`]. So a change takes effect on open connections.
//! `rules` says what each request needs, `shown` cuts answers down, and `quota` paces records.

mod login;
mod quota;
mod rules;
mod shown;

use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) use login::Credentials;
pub(super) use quota::Flow;
pub(crate) use rules::Rule;
use stamplog_proto::peer::{Author, StoredToken, StoredUser};
use stamplog_proto::v1::{Error, ErrorCode, Right};
use stamplog_vsr::planted::Bug;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::Broker;
use crate::Config;
use crate::machine::{Catalog, Object, administration, allows, right_name};
use crate::memory::{Account, Lease, Side};

/// A node that is cut off cannot hear of a revocation. So it serves users only for this long after
/// the controller has confirmed its catalog. That outlasts an election.
const LEASE: Duration = Duration::from_secs(8);
const RENEW_AFTER: Duration = Duration::from_secs(1);

/// How long an operator's request waits for a confirmation that it can do without.
const OUTAGE_PATIENCE: Duration = Duration::from_millis(300);

/// Who has logged in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Caller {
    Anonymous,
    /// With the id of its password or token.
    User {
        id: u64,
        credential: u64,
    },
    /// Has given the node's own admin password, while that [stands in](Broker::stand_in).
    Operator,
}

/// One call of a client, and the memory that it is charged.
pub(crate) struct Visit {
    pub(crate) caller: Caller,
    pub(crate) request: Lease,
    pub(crate) call: Lease,
    pub(crate) answer: Lease,
}

impl Visit {
    /// What an open call costs beside its messages.
    pub(crate) const CALL_BYTES: usize = 4 << 10;

    pub(crate) fn new(caller: Caller, account: &Arc<Account>) -> Self {
        Self {
            caller,
            request: account.lease(Side::Requests),
            call: account.lease(Side::Calls),
            answer: account.lease(Side::Answers),
        }
    }
}

/// What a caller may do, as of a moment ago.
#[derive(Clone)]
pub(crate) struct Permit {
    /// `None` where no login is needed, and there was none. That allows everything.
    user: Option<Arc<StoredUser>>,
    credential: u64,
}

impl Permit {
    /// For the node itself, and where no login is needed.
    pub(super) const UNLIMITED: Self = Self { user: None, credential: 0 };

    pub(super) fn of(user: Arc<StoredUser>) -> Self {
        Self { user: Some(user), credential: 0 }
    }

    pub(super) fn author(&self) -> Option<Author> {
        let (user, credential) = (self.user()?, self.credential);
        let is_administrator = user.permissions.contains(&administration());
        Some(Author { user_id: user.id, credential, is_administrator })
    }

    pub(crate) fn user(&self) -> Option<&StoredUser> {
        self.user.as_deref()
    }

    /// The one that it logged in with.
    pub(super) fn token(&self) -> Option<&StoredToken> {
        self.user()?.tokens.iter().find(|token| token.id == self.credential)
    }

    pub(crate) fn allows(&self, right: Right, object: Object) -> bool {
        self.user().is_none_or(|user| user.permissions.iter().any(|it| allows(it, right, object)))
    }

    /// The refusal does not tell whether the object exists.
    pub(crate) fn check(&self, right: Right, object: Object) -> Result<(), Error> {
        self.allows(right, object).then_some(()).ok_or_else(|| self.denial(right, object))
    }

    /// For a request that names a topic by its id. Only one who may see the topic learns its name.
    pub(super) fn check_topic(
        &self,
        right: Right,
        id: u64,
        catalog: &Catalog,
    ) -> Result<(), Error> {
        if self.user.is_none() {
            return Ok(());
        }
        let name = &catalog.with_id(id)?.name;
        let topic = Object::topic(name.stream(), name.topic());
        match self.check(right, topic) {
            Err(_) if !self.allows(Right::Describe, topic) => {
                Err(self.denial(right, format_args!("the topic with id {id}")))
            }
            verdict => verdict,
        }
    }

    fn denial(&self, right: Right, object: impl std::fmt::Display) -> Error {
        let (user, right) = (self.user().map_or("", |user| &user.name), right_name(right));
        let why = format!(
            "user {user} lacks the permission {right} on {object}; an administrator can give it \
             with `stamplog user grant`"
        );
        Error::new(ErrorCode::PermissionDenied, why)
    }
}

pub(super) struct Access {
    /// The latest catalog that the controller has confirmed, and when it was asked.
    confirmed: Mutex<Option<(Instant, Arc<Catalog>)>>,
    renewal: Notify,
    logins: login::Logins,
    quotas: quota::Quotas,
}

impl Access {
    pub(super) fn new(config: &Config, key: [u8; 32]) -> Self {
        let (confirmed, renewal, quotas) = Default::default();
        Self { confirmed, renewal, logins: login::Logins::new(config, key), quotas }
    }
}

impl Broker {
    /// Refuses a request that the caller may not make.
    pub(crate) async fn admit<R: Rule>(
        &self,
        caller: Caller,
        request: &R,
    ) -> Result<Permit, Error> {
        let permit = match R::IS_FOR_OUTAGES {
            true => match timeout(OUTAGE_PATIENCE, self.permit(caller)).await {
                Ok(Ok(permit)) => permit,
                _ => self.last_permit(caller)?,
            },
            false => self.permit(caller).await?,
        };
        if permit.user.is_some() {
            request.check(&rules::Judge { permit: &permit, catalog: &self.latest_catalog() })?;
        }
        Ok(permit)
    }

    /// Fails once the caller's credentials have ended.
    pub(crate) async fn permit(&self, caller: Caller) -> Result<Permit, Error> {
        if caller == Caller::Operator {
            return Err(self.outage_only());
        }
        if caller != Caller::Anonymous {
            let age = self.access.confirmed.lock().unwrap().as_ref().map(|(at, _)| at.elapsed());
            match age.filter(|&age| age < LEASE || Bug::EndlessLease.is_planted()) {
                Some(age) if age < RENEW_AFTER => {}
                Some(_) => self.access.renewal.notify_waiters(),
                None => drop(Box::pin(self.confirm_users()).await?),
            }
        }
        self.last_permit(caller)
    }

    /// By what this node knows, however old that is.
    pub(crate) fn last_permit(&self, caller: Caller) -> Result<Permit, Error> {
        let (id, credential) = match caller {
            Caller::User { id, credential } => (id, credential),
            Caller::Anonymous => {
                return Self::check_anonymous(self.config()).map(|()| Permit::UNLIMITED);
            }
            Caller::Operator => {
                return self
                    .stand_in()
                    .map(|_| Permit::UNLIMITED)
                    .ok_or_else(|| self.outage_only());
            }
        };
        let ended =
            |why| Error::new(ErrorCode::Unauthenticated, format!("the login has ended: {why}"));
        let user = self.latest_catalog().users().with_id(id).cloned();
        let permit =
            Permit { user: Some(user.map_err(|_| ended("its user was deleted"))?), credential };
        let password = permit.user().and_then(|user| user.password.as_ref());
        match permit.token() {
            Some(token) if self.has_expired(token) => Err(ended("its token has expired")),
            None if password.is_none_or(|it| it.id != credential) => {
                Err(ended("its password was changed, or its token revoked"))
            }
            _ => Ok(permit),
        }
    }

    fn outage_only(&self) -> Error {
        let why = format!("node {} cannot confirm its users", self.context.id());
        Error::new(ErrorCode::Unavailable, why)
    }

    /// Whether a client may do without credentials.
    pub(crate) fn check_anonymous(config: &Config) -> Result<(), Error> {
        let why = "this cluster needs a login; put USER:PASSWORD@ or TOKEN@ before the host in the \
                   connection string";
        if config.security.auth { Err(Error::new(ErrorCode::Unauthenticated, why)) } else { Ok(()) }
    }

    fn has_expired(&self, token: &StoredToken) -> bool {
        token.expire_time_ms.is_some_and(|end| end <= self.now_ms())
    }

    /// This node's own, unless another node has lent it a later one. It never goes back.
    pub(super) fn latest_catalog(&self) -> Arc<Catalog> {
        let own = self.catalog();
        match &*self.access.confirmed.lock().unwrap() {
            Some((_, lent)) if lent.end_offset() > own.end_offset() => lent.clone(),
            _ => own,
        }
    }

    pub(super) async fn confirm_users(&self) -> Result<Arc<Catalog>, Error> {
        let asked_at = Instant::now();
        let catalog = self.confirmed_catalog().await.map_err(|error| {
            let (id, why) = (self.context.id(), &error.message);
            Error { message: format!("node {id} cannot confirm its users: {why}"), ..error }
        })?;
        let mut confirmed = self.access.confirmed.lock().unwrap();
        let (at, latest) = confirmed.get_or_insert_with(|| (asked_at, catalog.clone()));
        *at = asked_at.max(*at);
        if catalog.end_offset() > latest.end_offset() {
            *latest = catalog;
        }
        Ok(latest.clone())
    }

    /// Renews the lease before it ends, while there are requests. An idle node asks nothing.
    pub(crate) async fn keep_users_confirmed(self: Arc<Self>) {
        loop {
            self.access.renewal.notified().await;
            if self.confirm_users().await.is_err() {
                tokio::time::sleep(OUTAGE_PATIENCE).await;
            }
        }
    }
}
