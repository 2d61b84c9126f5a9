//! `stamplog user`.

mod password;
mod permissions;

use serde_json::{Value, json};
use stamplog_client::{ConnectionString, Permission, Right, UserInfo, UserSettings};
use stamplog_proto::name::{NameError, check_user};

use super::connection::connect;
use super::failure::{Failure, Result};
use super::names::parse_stream;
use super::output::{Format, join, or_dash, table};
use crate::notation::units::{format_size, parse_size};
use password::NewPassword;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Create a user
    #[command(after_help = password::HELP)]
    Create {
        #[arg(value_parser = parse_user)]
        name: String,
        #[command(flatten)]
        password: password::Args,
        /// Make it an administrator, who may do anything
        #[arg(long)]
        admin: bool,
        #[command(flatten)]
        profile: Profile,
        #[command(flatten)]
        format: Format,
    },
    /// Change or remove a user's password; its tokens stay valid
    #[command(after_help = password::HELP)]
    Password {
        /// The connection's user, if none is named
        #[arg(value_parser = parse_user)]
        name: Option<String>,
        #[command(flatten)]
        password: password::Args,
        #[command(flatten)]
        format: Format,
    },
    /// Change a user's home stream or quotas
    Alter {
        #[arg(value_parser = parse_user)]
        name: String,
        #[command(flatten)]
        profile: Profile,
        #[command(flatten)]
        format: Format,
    },
    /// Give a user rights
    #[command(after_help = permissions::HELP)]
    Grant(Change),
    /// Take away rights, named as they were granted
    #[command(after_help = permissions::HELP)]
    Revoke(Change),
    /// List the users
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Show a user and its permissions
    Describe {
        /// The connection's user, if none is named
        #[arg(value_parser = parse_user)]
        name: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a user and its tokens
    Delete {
        #[arg(value_parser = parse_user)]
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub(super) struct Change {
    #[arg(value_parser = parse_user)]
    name: String,
    #[command(flatten)]
    permissions: permissions::Args,
    #[command(flatten)]
    format: Format,
}

/// The flags that `create` and `alter` share.
#[derive(clap::Args, Default, PartialEq)]
pub(super) struct Profile {
    /// The one stream that its Kafka connections see [at first: default]
    #[arg(long, value_name = "STREAM", value_parser = parse_stream)]
    home: Option<String>,
    /// The bytes a second that it may write to each node [at first: off]
    #[arg(long, value_name = "SIZE|off", value_parser = parse_rate, allow_negative_numbers = true)]
    write_rate: Option<u64>,
    /// The bytes a second that it may read from each node [at first: off]
    #[arg(long, value_name = "SIZE|off", value_parser = parse_rate, allow_negative_numbers = true)]
    read_rate: Option<u64>,
}

impl Profile {
    fn settings(self) -> UserSettings {
        let settings =
            self.home.into_iter().fold(UserSettings::default(), UserSettings::home_stream);
        let settings = self.write_rate.into_iter().fold(settings, UserSettings::write_rate);
        self.read_rate.into_iter().fold(settings, UserSettings::read_rate)
    }
}

pub(super) fn parse_user(text: &str) -> Result<String, NameError> {
    check_user(text).map(|()| text.to_owned())
}

/// Gives the API's 0 for `off`. A 0 that is written out may be meant to stop the user.
fn parse_rate(text: &str) -> Result<u64, String> {
    let text = text.trim();
    if ["off", "unlimited"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(0);
    }
    match parse_size(text.strip_suffix("/s").unwrap_or(text))? {
        0 => {
            Err("must be above zero; write `off` for no limit, or revoke the user's rights".into())
        }
        rate => Ok(rate),
    }
}

pub(super) async fn run(url: ConnectionString, command: Command) -> Result {
    match command {
        Command::Create { name, password, admin, profile, format } => {
            let password = NewPassword::choose(&password)?;
            let settings = password.add_to(profile.settings());
            let admin = admin.then(|| Permission::cluster(Right::Manage));
            let settings = admin.into_iter().fold(settings, UserSettings::grant);
            let created = connect(&url).await?.create_user(&name, settings).await;
            password.report(created, "Created user", &format)
        }
        Command::Password { name, password, format } => {
            let password = NewPassword::choose(&password)?;
            let settings = password.add_to(UserSettings::default());
            let altered =
                connect(&url).await?.alter_user(&name.unwrap_or_default(), settings).await;
            let done = match password.is_absent() {
                true => "Removed the password of user",
                false => "Changed the password of user",
            };
            password.report(altered, done, &format)
        }
        Command::Alter { name, profile, format } => {
            if profile == Profile::default() {
                return Err(Failure::usage(
                    "nothing to alter; give --home, --write-rate or --read-rate, or use \
                     `stamplog user password`, `grant` or `revoke`",
                ));
            }
            alter(&url, &name, profile.settings(), &format).await
        }
        Command::Grant(change) => change.apply(&url, UserSettings::grant).await,
        Command::Revoke(change) => change.apply(&url, UserSettings::revoke).await,
        Command::List { format } => {
            let users = connect(&url).await?.list_users().await?;
            format.print(users.iter().map(user_json).collect(), list_text(&users))
        }
        Command::Describe { name, format } => {
            let user = connect(&url).await?.describe_user(&name.unwrap_or_default()).await?;
            format.print(user_json(&user), user_text(&user))
        }
        Command::Delete { name, format } => {
            connect(&url).await?.delete_user(&name).await?;
            format.print(json!({"name": name, "deleted": true}), format!("Deleted user {name}"))
        }
    }
}

impl Change {
    async fn apply(
        self,
        url: &ConnectionString,
        step: fn(UserSettings, Permission) -> UserSettings,
    ) -> Result {
        let permissions = self.permissions.resolve(url.stream())?;
        let settings = permissions.into_iter().fold(UserSettings::default(), step);
        alter(url, &self.name, settings, &self.format).await
    }
}

async fn alter(
    url: &ConnectionString,
    name: &str,
    settings: UserSettings,
    format: &Format,
) -> Result {
    let user = connect(url).await?.alter_user(name, settings).await?;
    format.print(user_json(&user), format!("Altered user {}", user_text(&user)))
}

fn user_json(user: &UserInfo) -> Value {
    json!({
        "name": user.name,
        "id": user.id,
        "admin": user.is_admin(),
        "has_password": user.has_password,
        "scram": user.scram,
        "home_stream": user.home_stream,
        "write_rate": user.write_rate,
        "read_rate": user.read_rate,
        "permissions": user.permissions.iter().map(permissions::json).collect::<Value>(),
    })
}

fn user_text(user: &UserInfo) -> String {
    let mut facts = Vec::from_iter(user.is_admin().then(|| "administrator".to_owned()));
    facts.extend([login(user).to_owned(), format!("home stream {}", user.home_stream)]);
    facts.extend(user.write_rate.map(|limit| format!("writes at most {}", rate(limit))));
    facts.extend(user.read_rate.map(|limit| format!("reads at most {}", rate(limit))));
    let permissions = match user.permissions.as_slice() {
        [] => "no permissions; `stamplog user grant` gives some".to_owned(),
        permissions => join(permissions, "\n  "),
    };
    format!("{}: {}\n  {permissions}", user.name, facts.join(", "))
}

fn list_text(users: &[UserInfo]) -> String {
    let row = |user: &UserInfo| {
        let [write, read] = [user.write_rate, user.read_rate].map(|it| or_dash(it.map(rate)));
        let permissions = match user.is_admin() {
            true => "administrator".to_owned(),
            false => user.permissions.len().to_string(),
        };
        [user.name.clone(), login(user).into(), user.home_stream.clone(), write, read, permissions]
    };
    table(
        ["USER", "LOGIN", "HOME", "WRITE RATE", "READ RATE", "PERMISSIONS"],
        users.iter().map(row),
    )
}

fn login(user: &UserInfo) -> &'static str {
    match (user.has_password, user.scram) {
        (true, true) => "password",
        (true, false) => "password without SCRAM",
        (false, _) => "tokens only",
    }
}

fn rate(bytes: u64) -> String {
    format!("{}/s", format_size(bytes))
}
