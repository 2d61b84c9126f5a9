//! Permissions as people write them.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stamplog_client::{Permission, Right};
use stamplog_proto::name::{
    NameError, TopicName, check_group, check_stream, check_transactional_id,
};

use crate::cli::failure::{Failure, Result};
use crate::cli::output::join;

pub(super) const HELP: &str = "Targets may be repeated, and each gets those of the rights that it \
                               can have. A name without a stream is in the connection's. A trailing \
                               * stands for any ending, as in 'shop/orders-*' or 'shop/*'.";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// One or more of describe, read, write, create and manage, between commas
    #[arg(value_name = "RIGHTS", required = true, num_args = 1, value_delimiter = ',')]
    #[arg(action = clap::ArgAction::Set)]
    rights: Vec<Right>,
    #[command(flatten)]
    targets: Targets,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Targets {
    /// On the cluster and all that is in it; `manage` makes an administrator
    #[arg(long)]
    cluster: bool,
    /// On a stream and all that is in it
    #[arg(long, value_parser = parse_whole_stream)]
    stream: Vec<String>,
    /// On a topic
    #[arg(long, value_name = "[STREAM/]NAME[*]")]
    topic: Vec<String>,
    /// On a group or a lone consumer; `read` lets the user join it
    #[arg(long, value_name = "[STREAM/]NAME[*]")]
    group: Vec<String>,
    /// On a transactional id; `write` lets the user use it
    #[arg(long, value_name = "[STREAM/]ID[*]")]
    transaction: Vec<String>,
}

/// Takes a stream and a name in it.
type Check = fn(&str, &str) -> Result<(), NameError>;

/// A kind of target that goes by a name within a stream.
struct Kind {
    flag: &'static str,
    rights: &'static [Right],
    make: fn(Right, String, String) -> Permission,
    check: Check,
}

const TOPIC: Kind = Kind {
    flag: "--topic",
    rights: &[Right::Describe, Right::Read, Right::Write, Right::Create, Right::Manage],
    make: Permission::topic,
    check: |stream, name| TopicName::parse(&format!("{stream}/{name}"), stream).map(drop),
};
const GROUP: Kind = Kind {
    flag: "--group",
    rights: &[Right::Describe, Right::Read, Right::Manage],
    make: Permission::group,
    check: |_, name| check_group(name),
};
const TRANSACTION: Kind = Kind {
    flag: "--transaction",
    rights: &[Right::Describe, Right::Write, Right::Manage],
    make: Permission::transaction,
    check: |_, id| check_transactional_id(id),
};

impl Args {
    /// Pairs each target with the rights that it can have. None of either may be left over.
    pub(super) fn resolve(&self, default_stream: &str) -> Result<BTreeSet<Permission>> {
        let Targets { cluster, stream, topic, group, transaction } = &self.targets;
        let mut permissions = BTreeSet::new();
        for &right in &self.rights {
            permissions.extend(cluster.then(|| Permission::cluster(right)));
            permissions.extend(stream.iter().map(|stream| Permission::stream(right, stream)));
        }
        let mut last_kind = None;
        for (kind, texts) in [(&TOPIC, topic), (&GROUP, group), (&TRANSACTION, transaction)] {
            let rights = self.rights.iter().filter(|right| kind.rights.contains(right));
            for text in texts {
                let (stream, name, is_prefix) = split(text, default_stream, kind.check)
                    .map_err(|error| Failure::usage(format!("{}: {error}", kind.flag)))?;
                if rights.clone().next().is_none() {
                    return Err(kind.refuse(self.rights[0]));
                }
                let exact = rights.clone().map(|&it| (kind.make)(it, stream.into(), name.into()));
                permissions.extend(exact.map(|it| if is_prefix { it.prefix() } else { it }));
                last_kind = Some(kind);
            }
        }
        let unused =
            self.rights.iter().find(|&&right| permissions.iter().all(|it| it.right != right));
        match last_kind.zip(unused) {
            Some((kind, &right)) => Err(kind.refuse(right)),
            None => Ok(permissions),
        }
    }
}

impl Kind {
    fn refuse(&self, right: Right) -> Failure {
        let (flag, rights) = (self.flag, join(self.rights, ", "));
        Failure::usage(format!("{flag} has no right {right}; give one of {rights}"))
    }
}

fn parse_whole_stream(text: &str) -> Result<String, String> {
    if text.ends_with('*') {
        return Err("a stream takes no *; name each one, or use --cluster for all".into());
    }
    check_stream(text).map(|()| text.to_owned()).map_err(|error| error.to_string())
}

/// Reads `[STREAM/]NAME[*]`, and tells whether it had the star.
fn split<'a>(
    text: &'a str,
    default_stream: &'a str,
    check: Check,
) -> Result<(&'a str, &'a str, bool), NameError> {
    let (stream, name) = text.split_once('/').unwrap_or((default_stream, text));
    let (name, is_prefix) = name.strip_suffix('*').map_or((name, false), |start| (start, true));
    check_stream(stream)?;
    if !(is_prefix && name.is_empty()) {
        check(stream, name)?;
    }
    Ok((stream, name, is_prefix))
}

pub(super) fn json(permission: &Permission) -> Value {
    let Permission { right, scope, stream, name, prefix, .. } = permission;
    json!({
        "right": right.to_string(),
        "scope": scope.to_string(),
        "stream": (!stream.is_empty()).then_some(stream),
        "name": (*prefix || !name.is_empty()).then_some(name),
        "prefix": prefix,
    })
}
