//! A node's settings. Each is a flag, a variable or a key of the file, in that order of
//! precedence, and is parsed in the same way wherever it came from.

mod file;
mod flags;
mod security;
mod store;
#[cfg(test)]
mod tests;
mod values;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use tracing::level_filters::LevelFilter;

use super::folders::refuse_tilde;
use super::half_the_cores;
use crate::Config;
use crate::notation::units::{parse_duration, parse_memory_size, parse_size};
use file::File;
pub(super) use flags::Flags;
use flags::{CONFIG, variable_name};

const MAX_DEFAULT_SHARDS: usize = 8;

/// Looks up an environment variable.
type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub(super) struct Settings {
    pub(super) config: Config,
    pub(super) log_level: LevelFilter,
    pub(super) log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LogFormat {
    Text,
    Json,
}

impl Settings {
    pub(super) fn resolve(flags: &Flags, environment: Environment) -> Result<Settings, String> {
        let mut sources = Sources { flags, environment, file: None };
        sources.file = sources.path(CONFIG)?.map(File::read).transpose()?;

        let peers = sources.get("peers", values::peers)?.unwrap_or_default();
        let id = match sources.get("id", values::number)? {
            Some(id) => id,
            None if sources.find("join").is_some() => {
                return Err(missing("id", "which id, new to the cluster, this node has"));
            }
            None if peers.is_empty() => 0,
            None => return Err(missing("id", "which of the peers this node is")),
        };
        let data_dir = sources.path("data-dir")?;
        let data_dir = data_dir.ok_or_else(|| missing("data-dir", "where to keep the data"))?;

        // The defaults pass the check, so a failure after one change is that setting's fault.
        let mut config = Config::new(id, data_dir);
        config.shards = half_the_cores().min(MAX_DEFAULT_SHARDS);
        if let Some(own_address) = peers.get(&id) {
            config.peer_listen.clone_from(own_address);
        }
        config.peers = peers;
        config.check().map_err(|cause| match sources.find("id") {
            Some(Given { origin, .. }) if !config.peers.contains_key(&id) => {
                sources.blame("peers", &format!("{cause}, which is set by {origin}"))
            }
            _ => sources.blame("peers", &cause),
        })?;
        config.advertise = sources.get("advertise", values::host)?;
        config.kafka_advertise = sources.get("kafka-advertise", values::host)?;
        config.http_advertise = sources.get("http-advertise", values::host)?;
        let c = &mut config;
        sources.set(c, |c| &mut c.listen, "listen", values::address)?;
        sources.set(c, |c| &mut c.peer_listen, "peer-listen", values::address)?;
        sources.set(
            c,
            |c| &mut c.peer_advertise,
            "peer-advertise",
            |it| values::host(it).map(Some),
        )?;
        sources.set(c, |c| &mut c.join, "join", |text| values::address(text).map(Some))?;
        sources.set(c, |c| &mut c.rack, "rack", |text| Ok(text.to_owned()))?;
        sources.set(c, |c| &mut c.move_bytes_per_second, "move-rate", parse_size)?;
        sources.set(c, |c| &mut c.kafka_listen, "kafka-listen", values::listen)?;
        sources.set(c, |c| &mut c.http_listen, "http-listen", values::listen)?;
        sources.set(c, |c| &mut c.auto_create_topics, "auto-create-topics", values::switch)?;
        sources.set(c, |c| &mut c.shards, "shards", values::number)?;
        sources.set(c, |c| &mut c.max_record_bytes, "max-record-size", parse_memory_size)?;
        sources.set(c, |c| &mut c.reserve_bytes, "disk-reserve", parse_size)?;
        sources.set(c, |c| &mut c.memory_bytes, "memory-budget", parse_memory_size)?;
        sources.set(c, |c| &mut c.max_connections, "max-connections", values::number)?;
        sources.set(c, |c| &mut c.sync_interval, "sync-interval", values::sync_interval)?;
        sources.set(c, |c| &mut c.scrub_bytes_per_second, "scrub-rate", parse_size)?;
        sources.set(c, |c| &mut c.scrub_interval, "scrub-interval", parse_duration)?;
        sources.set(c, |c| &mut c.checkpoint_bytes, "checkpoint-size", parse_size)?;
        sources.set(c, |c| &mut c.snapshot_bytes, "snapshot-size", parse_size)?;
        sources.set(c, |c| &mut c.compaction_bytes, "compaction-memory", parse_size)?;
        sources.set(c, |c| &mut c.group_retention, "group-retention", parse_duration)?;
        sources.set(c, |c| &mut c.security.login_timeout, "login-timeout", parse_duration)?;
        sources.set_security(&mut config.security)?;
        config.object_store = sources.object_store()?;

        let log_level = sources.get("log-level", values::log_level)?;
        let log_format = sources.get("log-format", values::log_format)?.unwrap_or(LogFormat::Text);
        Ok(Settings { config, log_level: log_level.unwrap_or(LevelFilter::INFO), log_format })
    }
}

fn missing(name: &str, meaning: &str) -> String {
    format!(
        "no {name} is set; say {meaning} with --{name}, {} or `{name}` in the --config file",
        variable_name(name)
    )
}

struct Sources<'a> {
    flags: &'a Flags,
    environment: Environment<'a>,
    file: Option<File>,
}

/// A setting as it was written.
struct Given<'a> {
    text: OsString,
    /// The flag, the variable, or the file and line.
    origin: String,
    /// What a relative path starts from.
    folder: &'a Path,
}

type Parser<T> = fn(&str) -> Result<T, String>;

impl Sources<'_> {
    fn find(&self, name: &str) -> Option<Given<'_>> {
        let given = |text, origin| Given { text, origin, folder: Path::new("") };
        if let Some(text) = self.flags.get(name) {
            return Some(given(text.to_owned(), format!("--{name}")));
        }
        let variable = variable_name(name);
        // Unit and Compose files leave a variable empty to mean that it is not set.
        if let Some(text) = (self.environment)(&variable).filter(|text| !text.is_empty()) {
            return Some(given(text, variable));
        }
        self.file.as_ref()?.find(name)
    }

    /// Names a setting's value and its source, and then what is wrong with it.
    fn blame(&self, name: &str, cause: &str) -> String {
        match self.find(name) {
            Some(Given { text, origin, .. }) => {
                format!("invalid value {text:?} for {origin}: {cause}")
            }
            None => cause.to_owned(),
        }
    }

    fn get<T>(&self, name: &str, parse: Parser<T>) -> Result<Option<T>, String> {
        let Some(Given { text, .. }) = self.find(name) else { return Ok(None) };
        let parsed = text.to_str().map_or(Err("not UTF-8".into()), |text| parse(text.trim()));
        parsed.map(Some).map_err(|cause| self.blame(name, &cause))
    }

    /// Changes one field of a valid `config`, if its setting is given, and checks the result.
    fn set<T>(
        &self,
        config: &mut Config,
        field: fn(&mut Config) -> &mut T,
        name: &str,
        parse: Parser<T>,
    ) -> Result<(), String> {
        if let Some(value) = self.get(name, parse)? {
            *field(config) = value;
        }
        config.check().map_err(|cause| self.blame(name, &cause))
    }

    fn path(&self, name: &str) -> Result<Option<PathBuf>, String> {
        let Some(Given { text, origin, folder }) = self.find(name) else { return Ok(None) };
        if text.is_empty() {
            return Err(format!("{origin} is empty; give a path"));
        }
        let path = refuse_tilde(text.into()).map_err(|cause| self.blame(name, cause))?;
        Ok(Some(folder.join(path)))
    }
}
