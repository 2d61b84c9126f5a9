//! Administering tokens.

use std::fmt;
use std::time::Duration;

use stamplog_proto::name::check_token;
use stamplog_proto::v1;

use super::subject;
use crate::call::Call;
use crate::{Client, Error, ErrorKind};

const SECRET_PREFIX: &str = "slt_";
const SECRET_BYTES: usize = SECRET_PREFIX.len() + 43;
const ENTROPY_BYTES: usize = 32;

/// A token, without its secret. It has all of its user's permissions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TokenInfo {
    /// Whose it is.
    pub user: String,
    /// Unique among the user's tokens.
    pub name: String,
    /// When it was made, in milliseconds since 1970.
    pub create_time_ms: i64,
    /// When it ends, unless it lasts until it is revoked.
    pub expire_time_ms: Option<i64>,
}

impl TokenInfo {
    fn from_answer(token: v1::Token) -> Self {
        let v1::Token { user, name, create_time_ms, expire_time_ms } = token;
        Self { user, name, create_time_ms, expire_time_ms }
    }
}

/// A token that has just been made.
#[derive(Clone)]
#[non_exhaustive]
pub struct NewToken {
    /// What listings show of it.
    pub token: TokenInfo,
    /// The text to log in with. The cluster keeps only hashes, and cannot tell it again.
    pub secret: String,
}

impl fmt::Debug for NewToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewToken").field("token", &self.token).finish_non_exhaustive()
    }
}

impl Client {
    /// Makes a token for a user, or for the caller if `user` is empty. If the user has one of this
    /// name, the error's code is `TokenExists`.
    ///
    /// Without a lifetime it lasts until it is revoked, but it never outlives a token that makes
    /// this call. The secret comes from [`Environment::random`](crate::transport::Environment).
    pub async fn create_token(
        &self,
        user: &str,
        name: &str,
        lifetime: Option<Duration>,
    ) -> Result<NewToken, Error> {
        check_name(name)?;
        let milliseconds = |time: Duration| time.as_nanos().div_ceil(1_000_000).try_into();
        // A retry repeats it, and so can be told the same secret.
        let entropy = (0..ENTROPY_BYTES / 8).flat_map(|_| self.pool.env.random().to_le_bytes());
        let request = &v1::CreateTokenRequest {
            user: user.into(),
            name: name.into(),
            lifetime_ms: lifetime.map(|time| milliseconds(time).unwrap_or(u64::MAX)),
            entropy: entropy.collect(),
            request_id: self.request_id(),
        };
        let response = Call::write(format!("could not create token {name} of {}", subject(user)?))
            .run_users(
                &self.pool,
                |mut stub| async move { stub.create_token(request.clone()).await },
            )
            .await?;
        let lacking = || Error::new(ErrorKind::Damaged, "the node's answer lacks the token");
        let token = TokenInfo::from_answer(response.token.ok_or_else(lacking)?);
        Ok(NewToken { token, secret: response.secret })
    }

    /// The tokens of a user, or of the caller if `user` is empty, in the order of their names. An
    /// expired one stays until its user's next token is made.
    pub async fn list_tokens(&self, user: &str) -> Result<Vec<TokenInfo>, Error> {
        let request = &v1::ListTokensRequest { user: user.into() };
        let response = Call::read(format!("could not list the tokens of {}", subject(user)?))
            .run_users(
                &self.pool,
                |mut stub| async move { stub.list_tokens(request.clone()).await },
            )
            .await?;
        Ok(response.tokens.into_iter().map(TokenInfo::from_answer).collect())
    }

    /// Ends a token of a user, or of the caller if `user` is empty, also on open connections.
    pub async fn revoke_token(&self, user: &str, name: &str) -> Result<(), Error> {
        check_name(name)?;
        let request_id = self.request_id();
        let request = &v1::RevokeTokenRequest { user: user.into(), name: name.into(), request_id };
        Call::write(format!("could not revoke token {name} of {}", subject(user)?))
            .unhedged()
            .run_users(
                &self.pool,
                |mut stub| async move { stub.revoke_token(request.clone()).await },
            )
            .await?;
        Ok(())
    }
}

fn check_name(name: &str) -> Result<(), Error> {
    refuse_secret(name, "token")?;
    Ok(check_token(name)?)
}

/// A token's secret is a valid name, which errors and listings would repeat.
pub(super) fn refuse_secret(name: &str, of: &str) -> Result<(), Error> {
    let name = name.trim();
    if name.starts_with(SECRET_PREFIX) && name.len() == SECRET_BYTES {
        return Err(Error::invalid(format!("that is a token's secret; give the {of}'s name")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_repeated_neither_by_debug_nor_by_an_error() {
        let secret = format!("{SECRET_PREFIX}{}", "Z".repeat(43));
        let errors = [check_name(&secret).unwrap_err(), subject(&secret).unwrap_err()];
        let token = NewToken { token: TokenInfo::from_answer(v1::Token::default()), secret };
        assert!(!format!("{token:?} {errors:?}").contains("ZZ"));
    }
}
