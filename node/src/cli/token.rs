//! `stamplog token`.

use std::time::Duration;

use serde_json::{Value, json};
use stamplog_client::transport::{Environment, System};
use stamplog_client::{ConnectionString, NewToken, TokenInfo};
use stamplog_proto::name::{NameError, check_token};

use super::connection::connect;
use super::failure::{Failure, Result};
use super::output::{Format, note, table, time};
use super::user::parse_user;
use crate::notation::units::parse_duration;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a token, which has all of its user's permissions, and print it once
    Create {
        /// What listings and `token revoke` call it
        #[arg(value_parser = parse_token)]
        name: String,
        #[command(flatten)]
        owner: Owner,
        /// How long it lasts [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
        expires: Option<Duration>,
        #[command(flatten)]
        format: Format,
    },
    /// List a user's tokens, without their secrets
    List {
        #[command(flatten)]
        owner: Owner,
        #[command(flatten)]
        format: Format,
    },
    /// End a token, also on open connections
    Revoke {
        /// Its name, not its secret
        #[arg(value_parser = parse_token)]
        name: String,
        #[command(flatten)]
        owner: Owner,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub(super) struct Owner {
    /// Whose token; another's takes an administrator [default: the connection's user]
    #[arg(long, value_parser = parse_user)]
    user: Option<String>,
}

impl Owner {
    fn name(&self) -> &str {
        self.user.as_deref().unwrap_or_default()
    }
}

fn parse_token(text: &str) -> Result<String, NameError> {
    check_token(text).map(|()| text.to_owned())
}

fn parse_lifetime(text: &str) -> Result<Duration, String> {
    let zero = "must be above zero; leave it out for a token that lasts until it is revoked";
    Some(parse_duration(text)?).filter(|time| !time.is_zero()).ok_or(zero.into())
}

pub(super) async fn run(url: ConnectionString, command: Command) -> Result {
    let client = connect(&url).await?;
    match command {
        Command::Create { name, owner, expires, format } => {
            let NewToken { token, secret, .. } =
                client.create_token(owner.name(), &name, expires).await?;
            let mut json = token_json(&token);
            json["token"] = secret.as_str().into();
            format.print(json, secret).map_err(Failure::never_success)?;
            let end = token.expire_time_ms.map_or("it is revoked".into(), time);
            note(format!(
                "note: token {name} of user {} lasts until {end}, and is not shown again",
                token.user
            ));
            Ok(())
        }
        Command::List { owner, format } => {
            let tokens = client.list_tokens(owner.name()).await?;
            let row = |token: &TokenInfo| {
                let end = match token.expire_time_ms {
                    Some(end) if end <= System.now_ms() => format!("{} (expired)", time(end)),
                    end => end.map_or("never".into(), time),
                };
                [token.name.clone(), token.user.clone(), time(token.create_time_ms), end]
            };
            let text = table(["TOKEN", "USER", "CREATED", "EXPIRES"], tokens.iter().map(row));
            format.print(tokens.iter().map(token_json).collect(), text)
        }
        Command::Revoke { name, owner, format } => {
            client.revoke_token(owner.name(), &name).await?;
            format.print(json!({"name": name, "revoked": true}), format!("Revoked token {name}"))
        }
    }
}

fn token_json(token: &TokenInfo) -> Value {
    json!({
        "name": token.name,
        "user": token.user,
        "create_time": token.create_time_ms,
        "expire_time": token.expire_time_ms,
    })
}
