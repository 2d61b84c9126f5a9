//! Checks credentials. A refusal never tells whether a user exists, and takes as long either way.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use ring::hmac;
use stamplog_proto::peer::{StoredPassword, StoredUser};
use stamplog_proto::v1::{Error, ErrorCode};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::Caller;
use crate::Config;
use crate::broker::Broker;
use crate::broker::users::FIRST_ADMINISTRATOR;
use crate::machine::Catalog;
use crate::security::credentials::{hash_password, is_password, printable, token_digest};
use crate::security::scram::{self, Challenge, Greeting, Proof};
use crate::security::{Throttle, random_bytes};

/// A token cannot be guessed. This only keeps a client that retries from spinning.
const WRONG_TOKEN_DELAY: Duration = Duration::from_millis(100);

/// Twice the users that there can be.
const MAX_REMEMBERED: usize = 20_000;

/// What a client logs in with. A token needs no user.
pub(crate) struct Credentials {
    pub(crate) user: Option<String>,
    pub(crate) secret: String,
}

impl Credentials {
    /// Reads the value of an `authorization` header.
    pub(crate) fn parse(authorization: &[u8]) -> Result<Self, Error> {
        let parse = || {
            let (scheme, rest) = str::from_utf8(authorization).ok()?.split_once(' ')?;
            match (&*scheme.to_ascii_lowercase(), rest.trim()) {
                ("bearer", token) => Some(Self { user: None, secret: token.into() }),
                ("basic", encoded) => {
                    let text = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
                    let (user, secret) = text.split_once(':')?;
                    Some(Self {
                        user: (!user.is_empty()).then(|| user.into()),
                        secret: secret.into(),
                    })
                }
                _ => None,
            }
        };
        let why =
            "`authorization` is `Basic` and the base64 of USER:PASSWORD, or `Bearer` and a token";
        parse().ok_or_else(|| Error::new(ErrorCode::Unauthenticated, why))
    }
}

pub(super) struct Logins {
    throttle: Throttle,
    hashes: Arc<Semaphore>,
    changes: tokio::sync::Mutex<()>,
    /// Known to this process alone.
    key: hmac::Key,
    /// A fast hash of each password that has passed the slow one, by its id. A thousand clients
    /// that connect at once then cost one slow hash.
    remembered: Mutex<BTreeMap<u64, hmac::Tag>>,
}

impl Logins {
    pub(super) fn new(config: &Config, key: [u8; 32]) -> Self {
        let (throttle, changes, remembered) = Default::default();
        let hashes = Arc::new(Semaphore::new(config.shares().hashes()));
        Self { throttle, hashes, changes, key: hmac::Key::new(hmac::HMAC_SHA256, &key), remembered }
    }
}

impl Broker {
    pub(crate) async fn log_in(&self, from: IpAddr, given: &Credentials) -> Result<Caller, Error> {
        let known = self.latest_catalog();
        if let Some(caller) = self.by_token(&known, given) {
            return Ok(caller);
        }
        let Some(name) = &given.user else {
            sleep(WRONG_TOKEN_DELAY).await;
            let caller = self.by_token(&*self.users_to_log_in().await?, given);
            return caller
                .ok_or_else(|| self.refuse(from, "the token is wrong, expired or revoked"));
        };
        let stand_in = self.stand_in().filter(|_| name == FIRST_ADMINISTRATOR);
        if stand_in.is_none() && self.awaits_administrator(&known) {
            self.users_to_log_in().await?;
        }
        let check = async {
            if stand_in.is_some_and(|it| it.as_bytes().ct_eq(given.secret.as_bytes()).into()) {
                return Ok(Caller::Operator);
            }
            let known = self.latest_catalog();
            if let Some(caller) = self.by_password(from, &known, name, &given.secret).await {
                return Ok(caller);
            }
            // The password or the token may be newer than this node's catalog.
            let current = self.users_to_log_in().await?;
            let mut caller = self.by_token(&current, given);
            if caller.is_none() && password_of(&current, name) != password_of(&known, name) {
                caller = self.by_password(from, &current, name, &given.secret).await;
            }
            caller.ok_or_else(|| self.refuse(from, WRONG))
        };
        self.access.logins.throttle.attempt(from, name, check).await
    }

    /// The server's first message of SCRAM.
    pub(crate) async fn challenge(&self, greeting: Greeting) -> Result<Challenge, Error> {
        let catalog = self.users_to_log_in().await?;
        let (salt, iterations) = match catalog.users().named(&greeting.user) {
            Ok(user) => (user.scram_salt.clone(), user.scram_iterations),
            // The same on every node and at every attempt, like a real one.
            Err(_) => {
                let salt = catalog.users().keyed_hash(&[b"salt", greeting.user.as_bytes()]);
                (Bytes::copy_from_slice(&salt[..16]), scram::ITERATIONS)
            }
        };
        let nonce = printable(&random_bytes::<24>(&*self.context.environment));
        Ok(greeting.challenge(&nonce, &salt, iterations))
    }

    /// With the server's last message.
    pub(crate) async fn log_in_by_proof(
        &self,
        from: IpAddr,
        proof: Proof,
    ) -> Result<(Caller, String), Error> {
        let user = self.latest_catalog().users().named(&proof.user).ok().cloned();
        let verify = |user: &StoredUser, credential, keys: &Option<_>| {
            Some((Caller::User { id: user.id, credential }, proof.verify(keys.as_ref()?)?))
        };
        let by_token = user.as_ref().and_then(|user| {
            let mut valid = user.tokens.iter().filter(|token| !self.has_expired(token));
            valid.find_map(|token| verify(user, token.id, &token.scram))
        });
        if let Some(login) = by_token {
            return Ok(login);
        }
        let check = async {
            let password = user.as_ref().and_then(|user| Some((user, user.password.as_ref()?)));
            let login = password.and_then(|(user, it)| verify(user, it.id, &it.scram));
            login.ok_or_else(|| self.refuse(from, WRONG))
        };
        self.access.logins.throttle.attempt(from, &proof.user, check).await
    }

    /// Runs a job that hashes a new secret. All of these take one place in the queue of the logins.
    pub(in crate::broker) async fn hashing<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let _turn = self.access.logins.changes.lock().await;
        self.in_turn(&self.access.logins.hashes, job).await
    }

    /// The password that opens an operator's calls when no user may be able to. Without a quorum a
    /// node cannot reset the administrator, and after a restart it may not know that one was made.
    pub(super) fn stand_in(&self) -> Option<&str> {
        let security = &self.config().security;
        let is_needed = security.reset_admin || self.awaits_administrator(&self.latest_catalog());
        let password = security.admin_password.as_ref();
        password.filter(|_| is_needed && self.controller().is_none()).map(|it| it.expose())
    }

    fn awaits_administrator(&self, catalog: &Catalog) -> bool {
        self.config().security.auth && !catalog.users().has_administrator()
    }

    /// A client takes a refusal as final, so none is given in a cluster's first moments.
    async fn users_to_log_in(&self) -> Result<Arc<Catalog>, Error> {
        let catalog = self.confirm_users().await?;
        let early = || Error::new(ErrorCode::Unavailable, "the first administrator is being made");
        if self.awaits_administrator(&catalog) { Err(early()) } else { Ok(catalog) }
    }

    fn by_token(&self, catalog: &Catalog, given: &Credentials) -> Option<Caller> {
        let (user, token) = catalog.users().token(&token_digest(&given.secret))?;
        let fits = given.user.as_ref().is_none_or(|name| *name == user.name);
        (fits && !self.has_expired(token))
            .then_some(Caller::User { id: user.id, credential: token.id })
    }

    async fn by_password(
        &self,
        from: IpAddr,
        catalog: &Catalog,
        name: &str,
        secret: &str,
    ) -> Option<Caller> {
        let (logins, stored) = (&self.access.logins, password_of(catalog, name));
        let caller = stored.map(|(id, password)| Caller::User { id, credential: password.id });
        let fast =
            stored.and_then(|(_, it)| logins.remembered.lock().unwrap().get(&it.id).copied());
        if fast.is_some_and(|it| hmac::verify(&logins.key, secret.as_bytes(), it.as_ref()).is_ok())
        {
            return caller;
        }
        let (given, hash) = (secret.to_owned(), stored.map(|(_, it)| it.hash.clone()));
        let is_cheap = self.config().security.cheap_hashes;
        let check = move || match hash {
            Some(hash) => is_password(&given, &hash),
            None => std::hint::black_box(hash_password(&given, [0; 16], is_cheap)).is_empty(),
        };
        let _turn = logins.throttle.turn_of(from).await;
        let is_right = self.in_turn(&logins.hashes, check).await;
        let (_, password) = stored.filter(|_| is_right)?;
        let mut remembered = logins.remembered.lock().unwrap();
        if remembered.len() == MAX_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(password.id, hmac::sign(&logins.key, secret.as_bytes()));
        caller
    }

    /// The name is not logged: it may be a password that was typed in the wrong place.
    fn refuse(&self, from: IpAddr, why: &str) -> Error {
        self.context.metrics.refused_logins.inc();
        self.complain(format_args!("refused a login from {from}: {why}"));
        Error::new(ErrorCode::Unauthenticated, why)
    }
}

const WRONG: &str = "the user name or the password is wrong, or the token has ended";

/// With its user's id.
fn password_of<'a>(catalog: &'a Catalog, name: &str) -> Option<(u64, &'a StoredPassword)> {
    let user = catalog.users().named(name).ok()?;
    Some((user.id, user.password.as_ref()?))
}
