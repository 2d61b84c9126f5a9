//! Creating, listing and revoking tokens.

use stamplog_proto::name;
use stamplog_proto::peer::user_change::Step;
use stamplog_proto::peer::{StoredToken, StoredUser};
use stamplog_proto::v1::{
    CreateTokenRequest, CreateTokenResponse, Error, ErrorCode, RevokeTokenRequest, Token,
};

use super::invalid;
use crate::broker::{Broker, Permit};
use crate::security::credentials::{token, token_digest};
use crate::security::{random_bytes, scram};

impl Broker {
    pub(crate) async fn create_token(
        &self,
        permit: &Permit,
        request: CreateTokenRequest,
    ) -> Result<CreateTokenResponse, Error> {
        let CreateTokenRequest { user, name, lifetime_ms, entropy, request_id } = request;
        name::check_token(&name).map_err(|error| invalid(error.to_string()))?;
        if lifetime_ms == Some(0) {
            return Err(invalid("a token's lifetime is more than zero"));
        }
        let entropy: [u8; 32] = match &entropy[..] {
            [] => random_bytes(&*self.context.environment),
            given => given.try_into().map_err(|_| invalid("give 32 bytes of entropy, or none"))?,
        };
        let user = self.user_named(permit, &user).await?;
        // A client's poor entropy makes no token that another client could guess or make again.
        let parts = [b"token", &user.id.to_le_bytes()[..], &request_id.to_le_bytes(), &entropy];
        let secret = token(&self.latest_catalog().users().keyed_hash(&parts));
        let (owner, text) = (user.clone(), secret.clone());
        let keys = move || scram::keys(&text, &owner.scram_salt, owner.scram_iterations);
        let (scram, create_time_ms) = (Some(self.hashing(keys).await), self.now_ms());
        let wanted = lifetime_ms.map(|ms| create_time_ms.saturating_add_unsigned(ms));
        let expire_time_ms =
            wanted.into_iter().chain(permit.token().and_then(|it| it.expire_time_ms)).min();
        let digest = token_digest(&secret);
        let new = StoredToken {
            id: 0,
            name,
            digest: digest.clone(),
            scram,
            create_time_ms,
            expire_time_ms,
        };
        self.change_user(permit, request_id, user.id, Step::AddToken(new)).await?;

        let catalog = self.latest_catalog();
        let (user, stored) = catalog.users().token(&digest).ok_or_else(|| {
            let why =
                "an earlier attempt has made the token, which cannot be told again; revoke it";
            Error::new(ErrorCode::TokenExists, why)
        })?;
        Ok(CreateTokenResponse { token: Some(to_wire(user, stored)), secret })
    }

    pub(crate) async fn list_tokens(
        &self,
        permit: &Permit,
        user: &str,
    ) -> Result<Vec<Token>, Error> {
        let user = self.user_named(permit, user).await?;
        Ok(user.tokens.iter().map(|token| to_wire(&user, token)).collect())
    }

    pub(crate) async fn revoke_token(
        &self,
        permit: &Permit,
        request: RevokeTokenRequest,
    ) -> Result<(), Error> {
        name::check_token(&request.name).map_err(|error| invalid(error.to_string()))?;
        let user = self.user_named(permit, &request.user).await?;
        self.change_user(permit, request.request_id, user.id, Step::RevokeToken(request.name))
            .await
            .map(drop)
    }
}

fn to_wire(user: &StoredUser, token: &StoredToken) -> Token {
    let &StoredToken { create_time_ms, expire_time_ms, .. } = token;
    Token { user: user.name.clone(), name: token.name.clone(), create_time_ms, expire_time_ms }
}
