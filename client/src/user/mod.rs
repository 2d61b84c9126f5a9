//! Administering users. No error and no `Debug` output repeats a password or a token.
//!
//! A call that can end the caller's own login is not hedged: a second attempt would be refused
//! because the first has worked.

mod permission;
mod settings;
mod token;

use stamplog_proto::name::check_user;
use stamplog_proto::v1;

pub use permission::{Permission, Right, Scope};
pub use settings::UserSettings;
pub use token::{NewToken, TokenInfo};

use crate::call::Call;
use crate::{Client, Error};

/// A user, and what it may do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserInfo {
    /// Never reused, even by a later user of the same name.
    pub id: u64,
    /// Its name.
    pub name: String,
    /// The one stream that its Kafka connections see.
    pub home_stream: String,
    /// All that it has been granted.
    pub permissions: Vec<Permission>,
    /// The bytes a second that it may write to each node, if there is a limit.
    pub write_rate: Option<u64>,
    /// The bytes a second that it may read from each node, if there is a limit.
    pub read_rate: Option<u64>,
    /// Without one, it logs in with tokens alone.
    pub has_password: bool,
    /// Whether its password works with Kafka's SCRAM.
    pub scram: bool,
}

impl UserInfo {
    /// Whether it may manage the cluster, and so do anything.
    pub fn is_admin(&self) -> bool {
        self.permissions.contains(&Permission::cluster(Right::Manage))
    }

    fn from_answer(user: v1::User) -> Result<Self, Error> {
        let permissions = user.permissions.into_iter().map(Permission::from_answer);
        Ok(Self {
            id: user.id,
            name: user.name,
            home_stream: user.home_stream,
            permissions: permissions.collect::<Result<_, _>>()?,
            write_rate: (user.write_rate > 0).then_some(user.write_rate),
            read_rate: (user.read_rate > 0).then_some(user.read_rate),
            has_password: user.has_password,
            scram: user.scram,
        })
    }
}

impl Client {
    /// Creates a user. If it exists, the error's code is `UserExists`.
    ///
    /// Like every change of users and tokens, it is in force on all nodes that are up when the
    /// call returns.
    pub async fn create_user(&self, name: &str, settings: UserSettings) -> Result<UserInfo, Error> {
        token::refuse_secret(name, "user")?;
        check_user(name)?;
        let request = &settings.into_creation(name, self.request_id())?;
        let user = Call::write(format!("could not create user {name}"))
            .run_users(
                &self.pool,
                |mut stub| async move { stub.create_user(request.clone()).await },
            )
            .await?;
        UserInfo::from_answer(user)
    }

    /// Gives a user these settings: all of them, or none. An empty name is the caller.
    ///
    /// Only a change of one's own password needs no administrator. This client goes on sending the
    /// old one, so connect again after it.
    pub async fn alter_user(&self, name: &str, settings: UserSettings) -> Result<UserInfo, Error> {
        let call = Call::write(format!("could not alter {}", subject(name)?));
        let request = &settings.into_alteration(name, self.request_id())?;
        let may_shut_out = request.password.is_some() || !request.revoke.is_empty();
        let call = if may_shut_out { call.unhedged() } else { call };
        let user = call
            .run_users(&self.pool, |mut stub| async move { stub.alter_user(request.clone()).await })
            .await?;
        UserInfo::from_answer(user)
    }

    /// Deletes a user and its tokens, unless it is the last administrator with a password. It
    /// must be named, even if it is the caller.
    pub async fn delete_user(&self, name: &str) -> Result<(), Error> {
        check_user(name)?;
        let request = &v1::DeleteUserRequest { user: name.into(), request_id: self.request_id() };
        Call::write(format!("could not delete {}", subject(name)?))
            .unhedged()
            .run_users(
                &self.pool,
                |mut stub| async move { stub.delete_user(request.clone()).await },
            )
            .await?;
        Ok(())
    }

    /// All users in the order of their names for an administrator, and otherwise the caller alone.
    pub async fn list_users(&self) -> Result<Vec<UserInfo>, Error> {
        let request = v1::ListUsersRequest {};
        let response = Call::read("could not list the users".into())
            .run_users(&self.pool, |mut stub| async move { stub.list_users(request).await })
            .await?;
        response.users.into_iter().map(UserInfo::from_answer).collect()
    }

    /// A user and its permissions. An empty name is the caller.
    pub async fn describe_user(&self, name: &str) -> Result<UserInfo, Error> {
        let request = &v1::DescribeUserRequest { user: name.into() };
        let user = Call::read(format!("could not describe {}", subject(name)?))
            .run_users(
                &self.pool,
                |mut stub| async move { stub.describe_user(request.clone()).await },
            )
            .await?;
        UserInfo::from_answer(user)
    }
}

/// Checks a name that is empty for the caller, and gives the words for it in an error.
fn subject(user: &str) -> Result<String, Error> {
    if user.is_empty() {
        return Ok("this connection's user".into());
    }
    token::refuse_secret(user, "user")?;
    check_user(user)?;
    Ok(format!("user {user}"))
}
