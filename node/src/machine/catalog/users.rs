//! Users, with their permissions and the hashes of their passwords and tokens.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use ring::hmac;
use stamplog_proto::name::{self, NameError};
use stamplog_proto::peer::user_change::Step;
use stamplog_proto::peer::{AlterUser, Author, Changed, StoredToken, StoredUser, UserChange};
use stamplog_proto::v1::{Error, ErrorCode, Permission};

use super::permissions::{administration, check_permission, describe};
use super::{Catalog, Outcome, invalid};

const MAX_USERS: usize = 10_000;
const MAX_PERMISSIONS: usize = 1_000;
const MAX_TOKENS: usize = 100;
/// Every node holds them all in memory, and in each snapshot.
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Users {
    by_id: BTreeMap<u64, Arc<StoredUser>>,
    by_name: BTreeMap<String, u64>,
    /// The owner of each token.
    by_digest: BTreeMap<Bytes, u64>,
    bytes: usize,
    /// Empty until there has been a user.
    pub(super) secret: Bytes,
}

impl Users {
    /// In the order of their names.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<StoredUser>> {
        self.by_name.values().map(|id| &self.by_id[id])
    }

    pub(crate) fn with_id(&self, id: u64) -> Result<&Arc<StoredUser>, Error> {
        let deleted = || Error::new(ErrorCode::UnknownUser, "the user was deleted");
        self.by_id.get(&id).ok_or_else(deleted)
    }

    pub(crate) fn named(&self, name: &str) -> Result<&Arc<StoredUser>, Error> {
        name::check_user(name).map_err(misnamed)?;
        let unknown = || Error::new(ErrorCode::UnknownUser, format!("there is no user {name}"));
        self.with_id(*self.by_name.get(name).ok_or_else(unknown)?)
    }

    pub(crate) fn token(&self, digest: &[u8]) -> Option<(&Arc<StoredUser>, &StoredToken)> {
        let user = &self.by_id[self.by_digest.get(digest)?];
        Some((user, user.tokens.iter().find(|token| token.digest == digest)?))
    }

    /// The same on every node, and beyond any client's guess.
    pub(crate) fn keyed_hash(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut hash = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &self.secret));
        parts.iter().for_each(|part| hash.update(part));
        hash.sign().as_ref().try_into().expect("SHA-256 has 32 bytes")
    }

    pub(crate) fn has_administrator(&self) -> bool {
        self.by_id.values().any(|user| is_administrator(user))
    }

    /// Refuses what no state of the catalog would allow.
    pub(crate) fn check(user: &StoredUser) -> Result<(), Error> {
        name::check_user(&user.name).map_err(misnamed)?;
        Catalog::check_stream_name(&user.home_stream)?;
        user.permissions.iter().try_for_each(check_permission)?;
        user.tokens.iter().try_for_each(|it| name::check_token(&it.name)).map_err(misnamed)?;
        if user.scram_iterations == 0 {
            return Err(invalid("a user's SCRAM keys take no iterations"));
        }
        within(user.permissions.len(), MAX_PERMISSIONS, "a user", "permissions")?;
        within(user.tokens.len(), MAX_TOKENS, "a user", "tokens")
    }

    /// Adds a user, or replaces the one with its id.
    pub(super) fn put(&mut self, user: StoredUser) -> Result<(), Error> {
        Self::check(&user)?;
        let is_others = |owner: Option<&u64>| owner.is_some_and(|&owner| owner != user.id);
        if is_others(self.by_name.get(&user.name)) {
            let why = format!("user {} exists already", user.name);
            return Err(Error::new(ErrorCode::UserExists, why));
        }
        if user.tokens.iter().any(|token| is_others(self.by_digest.get(&token.digest))) {
            return Err(reused_entropy());
        }
        let old = self.by_id.get(&user.id);
        within(self.by_id.len() + usize::from(old.is_none()), MAX_USERS, "a cluster", "users")?;
        let bytes = self.bytes - old.map_or(0, |old| old.encoded_len()) + user.encoded_len();
        within(bytes, MAX_BYTES, "a cluster", "bytes of users, permissions and tokens")?;
        if !is_administrator(&user) {
            self.check_dispensable(user.id)?;
        }
        self.remove(user.id);
        self.bytes = bytes;
        self.by_name.insert(user.name.clone(), user.id);
        self.by_digest.extend(user.tokens.iter().map(|token| (token.digest.clone(), user.id)));
        self.by_id.insert(user.id, Arc::new(user));
        Ok(())
    }

    fn remove(&mut self, id: u64) {
        let Some(user) = self.by_id.remove(&id) else { return };
        self.bytes -= user.encoded_len();
        self.by_name.remove(&user.name);
        for token in &user.tokens {
            self.by_digest.remove(&token.digest);
        }
    }

    fn check_dispensable(&self, id: u64) -> Result<(), Error> {
        let Some(user) = self.by_id.get(&id).filter(|it| is_administrator(it)) else {
            return Ok(());
        };
        if self.by_id.values().any(|other| other.id != id && is_administrator(other)) {
            return Ok(());
        }
        Err(invalid(format!(
            "{} is the last administrator with a password; first give another user with one the \
             right to manage the cluster",
            user.name
        )))
    }

    fn check_author(&self, author: Author) -> Result<(), Error> {
        let is_logged_in = |user: &&Arc<StoredUser>| {
            let passwords = user.password.iter().map(|it| it.id);
            passwords.chain(user.tokens.iter().map(|it| it.id)).any(|id| id == author.credential)
        };
        let ended = || Error::new(ErrorCode::Unauthenticated, "the login has ended meanwhile");
        let user = self.by_id.get(&author.user_id).filter(is_logged_in).ok_or_else(ended)?;
        if author.is_administrator && !user.permissions.contains(&administration()) {
            let why = format!("user {} is no longer an administrator", user.name);
            return Err(Error::new(ErrorCode::PermissionDenied, why));
        }
        Ok(())
    }

    /// `at` is the end offset of the entry. Gives the user's id.
    fn apply(&mut self, change: UserChange, at: u64) -> Result<u64, Error> {
        let UserChange { user_id, step, author, secret } = change;
        author.map(|author| self.check_author(author)).transpose()?;
        let old = || self.with_id(user_id).map(|user| StoredUser::clone(user));
        let user = match step.ok_or_else(|| invalid("the change of a user is empty"))? {
            Step::CreateFirst(_) if self.has_administrator() => {
                return Err(Error::new(ErrorCode::UserExists, "there is an administrator already"));
            }
            Step::Create(user) => created(user, at),
            // A user of that name, from before logins were required, would otherwise be in the way.
            Step::CreateFirst(user) => {
                let user = created(user, at);
                Self::check(&user)?;
                self.remove(self.by_name.get(&user.name).copied().unwrap_or(at));
                user
            }
            Step::Alter(alter) => altered(old()?, alter, at)?,
            Step::AddToken(token) => with_token(old()?, StoredToken { id: at, ..token })?,
            Step::RevokeToken(name) => without_token(old()?, &name)?,
            Step::Delete(_) => {
                self.check_dispensable(old()?.id)?;
                self.remove(user_id);
                return Ok(user_id);
            }
        };
        let id = user.id;
        self.put(user)?;
        if self.secret.is_empty() {
            self.secret = secret;
        }
        Ok(id)
    }
}

impl Catalog {
    pub(crate) fn users(&self) -> &Users {
        &self.users
    }

    pub(super) fn change_user(&mut self, change: UserChange) -> Outcome {
        let at = self.end_offset();
        let user_id = Some(Arc::make_mut(&mut self.users).apply(change, at)?);
        Ok(Changed { user_id, ..Changed::default() })
    }
}

/// Tokens expire, so only one with a password keeps a cluster from being locked.
fn is_administrator(user: &StoredUser) -> bool {
    user.password.is_some() && user.permissions.contains(&administration())
}

fn created(mut user: StoredUser, at: u64) -> StoredUser {
    user.password.iter_mut().for_each(|password| password.id = at);
    let given = std::mem::take(&mut user.permissions);
    grant(&mut user, given);
    StoredUser { id: at, tokens: Vec::new(), ..user }
}

fn grant(user: &mut StoredUser, permissions: Vec<Permission>) {
    for permission in permissions {
        if !user.permissions.contains(&permission) {
            user.permissions.push(permission);
        }
    }
}

fn altered(mut user: StoredUser, alter: AlterUser, at: u64) -> Result<StoredUser, Error> {
    // Passing over a mistyped one would leave in force what its sender believes to be gone.
    if let Some(missing) = alter.revoke.iter().find(|it| !user.permissions.contains(it)) {
        return Err(invalid(format!(
            "{0} has no permission {1}; name one exactly as `stamplog user describe {0}` shows it",
            user.name,
            describe(missing)
        )));
    }
    user.permissions.retain(|it| !alter.revoke.contains(it));
    grant(&mut user, alter.grant);
    if let Some(mut password) = alter.password {
        password.id = at;
        user.password = Some(password).filter(|it| !it.hash.is_empty());
    }
    Ok(StoredUser {
        home_stream: alter.home_stream.unwrap_or(user.home_stream),
        write_rate: alter.write_rate.unwrap_or(user.write_rate),
        read_rate: alter.read_rate.unwrap_or(user.read_rate),
        ..user
    })
}

fn with_token(mut user: StoredUser, token: StoredToken) -> Result<StoredUser, Error> {
    user.tokens.retain(|it| it.expire_time_ms.is_none_or(|end| end > token.create_time_ms));
    if user.tokens.iter().any(|it| it.digest == token.digest) {
        return Err(reused_entropy());
    }
    match user.tokens.binary_search_by(|it| it.name.cmp(&token.name)) {
        Ok(_) => {
            let why = format!("{} has a token {} already", user.name, token.name);
            Err(Error::new(ErrorCode::TokenExists, why))
        }
        Err(place) => {
            user.tokens.insert(place, token);
            Ok(user)
        }
    }
}

fn without_token(mut user: StoredUser, name: &str) -> Result<StoredUser, Error> {
    name::check_token(name).map_err(misnamed)?;
    let unknown =
        || Error::new(ErrorCode::UnknownToken, format!("{} has no token {name}", user.name));
    let place = user.tokens.iter().position(|it| it.name == name).ok_or_else(unknown)?;
    user.tokens.remove(place);
    Ok(user)
}

fn within(count: usize, most: usize, holder: &str, things: &str) -> Result<(), Error> {
    let over =
        || Error::new(ErrorCode::LimitExceeded, format!("{holder} has at most {most} {things}"));
    (count <= most).then_some(()).ok_or_else(over)
}

fn reused_entropy() -> Error {
    invalid("another token was made from this entropy; use new random bytes for each")
}

fn misnamed(error: NameError) -> Error {
    invalid(error.to_string())
}
