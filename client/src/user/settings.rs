//! What a user is created or altered with.

use std::fmt;

use stamplog_proto::v1;

use crate::{Error, Permission};

/// Settings to give a user. For those that are left out, a new user gets the defaults, and an
/// altered one keeps its own.
///
/// ```
/// # use stamplog_client::{Permission, Right, UserSettings};
/// let settings = UserSettings::default()
///     .password("correct horse")
///     .grant(Permission::topic(Right::Write, "shop", "orders"));
/// assert!(!format!("{settings:?}").contains("horse"));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct UserSettings {
    password: Password,
    scram: Option<bool>,
    home_stream: Option<String>,
    write_rate: Option<u64>,
    read_rate: Option<u64>,
    grant: Vec<Permission>,
    revoke: Vec<Permission>,
}

#[derive(Clone, Default)]
enum Password {
    #[default]
    Kept,
    Removed,
    Set(String),
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kept => "Kept",
            Self::Removed => "Removed",
            Self::Set(_) => "Set(..)",
        })
    }
}

impl UserSettings {
    /// Its password, of 8 to 1,024 bytes. A new one leaves the user's tokens valid.
    pub fn password(self, password: impl Into<String>) -> Self {
        Self { password: Password::Set(password.into()), ..self }
    }

    /// Leaves it without a password, as it is by default: it logs in with tokens alone.
    pub fn no_password(self) -> Self {
        Self { password: Password::Removed, ..self }
    }

    /// Whether the [password](Self::password) of these settings also works with Kafka's SCRAM: on
    /// by default. SCRAM's stored keys are faster to guess at than the password's Argon2 hash.
    pub fn scram(self, scram: bool) -> Self {
        Self { scram: Some(scram), ..self }
    }

    /// The one stream that its Kafka connections see: `default` by default.
    pub fn home_stream(self, stream: impl Into<String>) -> Self {
        Self { home_stream: Some(stream.into()), ..self }
    }

    /// The bytes a second that it may write to each node. 0, the default, is no limit.
    pub fn write_rate(self, bytes_per_second: u64) -> Self {
        Self { write_rate: Some(bytes_per_second), ..self }
    }

    /// The bytes a second that it may read from each node. 0, the default, is no limit.
    pub fn read_rate(self, bytes_per_second: u64) -> Self {
        Self { read_rate: Some(bytes_per_second), ..self }
    }

    /// Adds a permission. A new user has none by default.
    pub fn grant(mut self, permission: Permission) -> Self {
        self.grant.push(permission);
        self
    }

    /// Takes away a permission, which the user must have in exactly this form.
    pub fn revoke(mut self, permission: Permission) -> Self {
        self.revoke.push(permission);
        self
    }

    pub(super) fn into_creation(
        self,
        user: &str,
        request_id: u64,
    ) -> Result<v1::CreateUserRequest, Error> {
        if !self.revoke.is_empty() {
            return Err(Error::invalid("a new user has no permission to revoke"));
        }
        let change = self.into_request(user, request_id)?;
        Ok(v1::CreateUserRequest {
            user: change.user,
            password: change.password.filter(|password| !password.is_empty()),
            no_scram: change.no_scram,
            home_stream: change.home_stream.unwrap_or_default(),
            permissions: change.grant,
            write_rate: change.write_rate.unwrap_or(0),
            read_rate: change.read_rate.unwrap_or(0),
            request_id,
        })
    }

    pub(super) fn into_alteration(
        self,
        user: &str,
        request_id: u64,
    ) -> Result<v1::AlterUserRequest, Error> {
        if self.scram.is_some() && matches!(self.password, Password::Kept) {
            return Err(Error::invalid(
                "SCRAM is turned on or off only with a password; give one, be it the old one",
            ));
        }
        self.into_request(user, request_id)
    }

    fn into_request(self, user: &str, request_id: u64) -> Result<v1::AlterUserRequest, Error> {
        let password = match self.password {
            Password::Kept => None,
            Password::Removed => Some(String::new()),
            // The API would take it for a removal.
            Password::Set(password) if password.is_empty() => {
                return Err(Error::invalid("the password is empty; give one of 8 bytes or more"));
            }
            Password::Set(password) => Some(password),
        };
        Ok(v1::AlterUserRequest {
            user: user.into(),
            password,
            no_scram: self.scram == Some(false),
            home_stream: self.home_stream,
            grant: self.grant.into_iter().map(Permission::into_request).collect(),
            revoke: self.revoke.into_iter().map(Permission::into_request).collect(),
            write_rate: self.write_rate,
            read_rate: self.read_rate,
            request_id,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Right;

    #[test]
    fn a_password_is_removed_only_on_request() {
        let sent = |settings: UserSettings| Ok(settings.into_alteration("ann", 1)?.password);
        assert_eq!(sent(UserSettings::default()), Ok::<_, Error>(None));
        assert_eq!(sent(UserSettings::default().no_password()), Ok(Some(String::new())));
        assert!(sent(UserSettings::default().password("")).is_err());
        let created = UserSettings::default().no_password().into_creation("ann", 1).unwrap();
        assert_eq!(created.password, None);
    }

    #[test]
    fn a_setting_that_would_have_no_effect_is_refused() {
        assert!(UserSettings::default().scram(false).into_alteration("ann", 1).is_err());
        let revoking = UserSettings::default().revoke(Permission::cluster(Right::Read));
        assert!(revoking.into_creation("ann", 1).is_err());
    }
}
