//! Creating, altering, deleting and finding users. Secrets are hashed here, so that no log, message
//! between nodes or file ever holds one.

mod first;
mod tokens;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use siphasher::sip::SipHasher13;
use stamplog_proto::name::DEFAULT_STREAM;
use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::user_change::Step;
use stamplog_proto::peer::{AlterUser, StoredPassword, StoredUser, UserChange};
use stamplog_proto::v1::{
    AlterUserRequest, CreateUserRequest, DeleteUserRequest, Error, ErrorCode, User,
};

use super::metadata::reused_request_id;
use super::{Broker, Permit};
use crate::machine::{Catalog, Users, check_permission};
use crate::security::credentials::{check_password, hash_password, is_password};
use crate::security::{random_bytes, scram};

pub(super) const FIRST_ADMINISTRATOR: &str = "admin";

impl Broker {
    pub(crate) async fn create_user(
        &self,
        permit: &Permit,
        request: CreateUserRequest,
    ) -> Result<User, Error> {
        let request_id = request.request_id;
        let step = Step::Create(self.new_user(request).await?);
        self.user_with_id(self.change_user(permit, request_id, 0, step).await?)
    }

    async fn new_user(&self, request: CreateUserRequest) -> Result<StoredUser, Error> {
        let CreateUserRequest { user: name, permissions, write_rate, read_rate, .. } = request;
        let home_stream = Some(request.home_stream).filter(|it| !it.is_empty());
        let salt = random_bytes::<16>(&*self.context.environment);
        let mut user = StoredUser {
            name,
            scram_salt: Bytes::copy_from_slice(&salt),
            scram_iterations: if self.config().security.cheap_hashes {
                1
            } else {
                scram::ITERATIONS
            },
            home_stream: home_stream.unwrap_or_else(|| DEFAULT_STREAM.into()),
            permissions,
            write_rate,
            read_rate,
            ..StoredUser::default()
        };
        Users::check(&user)?;
        if let Some(password) = request.password {
            user.password = self.new_password(&user, password, !request.no_scram).await?;
        }
        Ok(user)
    }

    /// `None` if the user has just this one. Setting it again must not end the user's connections.
    async fn new_password(
        &self,
        user: &StoredUser,
        password: String,
        has_scram: bool,
    ) -> Result<Option<StoredPassword>, Error> {
        check_password(&password).map_err(invalid)?;
        let (salt, is_cheap) =
            (random_bytes(&*self.context.environment), self.config().security.cheap_hashes);
        let old = user.password.clone().filter(|old| old.scram.is_some() == has_scram);
        let (scram_salt, iterations) = (user.scram_salt.clone(), user.scram_iterations);
        let hash = move || {
            old.is_none_or(|old| !is_password(&password, &old.hash)).then(|| StoredPassword {
                id: 0,
                hash: hash_password(&password, salt, is_cheap),
                scram: has_scram.then(|| scram::keys(&password, &scram_salt, iterations)),
            })
        };
        Ok(self.hashing(hash).await)
    }

    pub(crate) async fn alter_user(
        &self,
        permit: &Permit,
        request: AlterUserRequest,
    ) -> Result<User, Error> {
        let user = self.user_named(permit, &request.user).await?;
        self.alter_this_user(permit, &user, request).await
    }

    async fn alter_this_user(
        &self,
        permit: &Permit,
        user: &StoredUser,
        request: AlterUserRequest,
    ) -> Result<User, Error> {
        let AlterUserRequest { home_stream, grant, revoke, write_rate, read_rate, .. } = request;
        grant.iter().chain(&revoke).try_for_each(check_permission)?;
        home_stream.as_deref().map(Catalog::check_stream_name).transpose()?;
        let password = match request.password {
            Some(password) if password.is_empty() => Some(StoredPassword::default()),
            Some(password) => self.new_password(user, password, !request.no_scram).await?,
            None => None,
        };
        let alter = AlterUser { password, home_stream, grant, revoke, write_rate, read_rate };
        self.user_with_id(
            self.change_user(permit, request.request_id, user.id, Step::Alter(alter)).await?,
        )
    }

    pub(crate) async fn delete_user(
        &self,
        permit: &Permit,
        request: DeleteUserRequest,
    ) -> Result<(), Error> {
        let catalog = self.confirm_users().await?;
        let id = match catalog.users().named(&request.user) {
            Ok(user) => user.id,
            // The log answers the retry of a success.
            Err(_) if catalog.outcome(own_request_id(permit, request.request_id)).is_some() => 0,
            Err(error) => return Err(error),
        };
        self.change_user(permit, request.request_id, id, Step::Delete(true)).await.map(drop)
    }

    pub(crate) async fn list_users(&self, permit: &Permit) -> Result<Vec<User>, Error> {
        let catalog = self.confirm_users().await?;
        Ok(permit.show_users(catalog.users().all().map(|user| to_wire(user)).collect()))
    }

    pub(crate) async fn describe_user(&self, permit: &Permit, name: &str) -> Result<User, Error> {
        Ok(to_wire(&*self.user_named(permit, name).await?))
    }

    /// An empty name is the caller's.
    async fn user_named(&self, permit: &Permit, name: &str) -> Result<Arc<StoredUser>, Error> {
        let catalog = self.confirm_users().await?;
        match permit.user() {
            // By its id, since a namesake may have replaced it after it was let in.
            Some(own) if name.is_empty() || name == own.name => {
                catalog.users().with_id(own.id).cloned()
            }
            None if name.is_empty() => Err(invalid("nobody is logged in, so name the user")),
            _ => catalog.users().named(name).cloned(),
        }
    }

    fn user_with_id(&self, id: u64) -> Result<User, Error> {
        Ok(to_wire(self.latest_catalog().users().with_id(id)?))
    }

    /// Commits a change, and has the other nodes catch up with it. Gives the user's id.
    async fn change_user(
        &self,
        permit: &Permit,
        request_id: u64,
        user_id: u64,
        step: Step,
    ) -> Result<u64, Error> {
        let secret = Bytes::copy_from_slice(&random_bytes::<32>(&*self.context.environment));
        let change = UserChange { user_id, step: Some(step), author: permit.author(), secret };
        let changed = self.change(own_request_id(permit, request_id), Change::User(change)).await?;
        let end_offset = self.catalog().end_offset();
        let others =
            self.context.roster.others().map(|node| self.ask_for_catalog(node, end_offset));
        join_all(others.collect::<Vec<_>>()).await;
        changed.user_id.filter(|&id| user_id == 0 || id == user_id).ok_or_else(reused_request_id)
    }
}

/// Keeps users' ids apart, or one's revocation could be taken for a retry of another's request.
fn own_request_id(permit: &Permit, given: u64) -> u64 {
    match permit.user().filter(|_| given != 0) {
        Some(user) => SipHasher13::new_with_keys(user.id, 0).hash(&given.to_le_bytes()),
        None => given,
    }
}

fn to_wire(user: &StoredUser) -> User {
    User {
        id: user.id,
        name: user.name.clone(),
        home_stream: user.home_stream.clone(),
        permissions: user.permissions.clone(),
        write_rate: user.write_rate,
        read_rate: user.read_rate,
        has_password: user.password.is_some(),
        scram: user.password.as_ref().is_some_and(|it| it.scram.is_some()),
    }
}

fn invalid(why: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidArgument, why)
}
