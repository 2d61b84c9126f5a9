//! Between a topic's settings and its Kafka configs.
//!
//! The settings are the truth. The configs that were set are kept in the topic's notes, and each
//! reads back as it was set for as long as the settings agree with it. So `retention.ms` can lie
//! dormant under `cleanup.policy=compact`, and an alteration over the other protocol still shows.

use std::collections::BTreeSet;

use stamplog_vsr::Durability;

use super::table::{self, Config, items};
use crate::machine::{LONGEST_MS, Notes, TopicSettings};

const POLICY: &str = "cleanup.policy";
const DURABILITY: &str = "durability";
const MIN_LAG: &str = "min.compaction.lag.ms";
const MAX_LAG: &str = "max.compaction.lag.ms";
const MIN_IN_SYNC: &str = "min.insync.replicas";

/// What no config can alter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::kafka) struct Facts {
    pub(in crate::kafka) replicas: u32,
    pub(in crate::kafka) durability: Durability,
    pub(in crate::kafka) max_record_bytes: usize,
    pub(in crate::kafka) sync_interval_ms: u64,
}

impl Facts {
    fn quorum(&self) -> u32 {
        self.replicas / 2 + 1
    }

    pub(super) fn default_of(&self, config: &Config) -> Option<String> {
        match config.name {
            "max.message.bytes" => Some(self.max_record_bytes.to_string()),
            MIN_IN_SYNC => Some(self.quorum().to_string()),
            _ => config.default.map(str::to_owned),
        }
    }
}

/// One step of an alteration.
#[derive(Clone, Copy, Debug)]
pub(in crate::kafka) enum Edit<'a> {
    Set(&'a str),
    Delete,
    Append(&'a str),
    Subtract(&'a str),
}

/// The configs that are set on a topic.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::kafka) struct Configs {
    pub(in crate::kafka) set: Notes,
    pub(in crate::kafka) facts: Facts,
}

/// The settings that are one config each, as its text. `None` is no limit.
fn plain_settings(settings: &TopicSettings) -> [(&'static str, Option<String>); 8] {
    let text = |number: Option<u64>| number.map(|number| number.to_string());
    let time = if settings.log_append_time { "LogAppendTime" } else { "CreateTime" };
    [
        ("retention.ms", text(settings.retention_ms)),
        ("retention.bytes", text(settings.retention_bytes)),
        ("segment.bytes", text(Some(settings.segment_bytes))),
        ("delete.retention.ms", text(Some(settings.tombstone_ms))),
        (MAX_LAG, text(Some(settings.compaction_delay_ms))),
        (MIN_LAG, text(Some(settings.compaction_min_age_ms))),
        ("max.message.bytes", text(settings.max_batch_bytes)),
        ("message.timestamp.type", Some(time.into())),
    ]
}

impl Configs {
    /// The configs that stand for these settings, and are as close to the notes as can be.
    pub(in crate::kafka) fn of(settings: &TopicSettings, notes: Notes, facts: Facts) -> Self {
        let mut configs = Self { set: notes, facts };
        let deletes = settings.retention_ms.is_some() || settings.retention_bytes.is_some();
        if configs.has_policy("compact") != settings.compact
            || (deletes && !configs.has_policy("delete"))
        {
            let policy = match (settings.compact, deletes) {
                (true, true) => "compact,delete",
                (true, false) => "compact",
                (false, _) => "delete",
            };
            configs.set.insert(POLICY.into(), policy.into());
            // They were meant for another policy. One that lay dormant must not wake later.
            configs.set.retain(|name, _| !name.starts_with("retention."));
        }
        let noted = plain_settings(&configs.settings());
        for ((name, actual), (_, noted)) in plain_settings(settings).into_iter().zip(noted) {
            match actual {
                _ if actual == noted => None,
                Some(text) => configs.set.insert(name.into(), text),
                None => configs.set.remove(name),
            };
        }
        configs.show_durability()
    }

    /// The configs of a new topic. They choose its durability, whatever `facts` say.
    pub(in crate::kafka) fn new<'a>(
        given: impl IntoIterator<Item = (&'a str, &'a str)>,
        facts: Facts,
    ) -> Result<Self, String> {
        let none = Self { set: Notes::new(), facts };
        let mut new = none.clone();
        given.into_iter().try_for_each(|(name, text)| new.edit(name, Edit::Set(text), &none))?;
        let is_persisted = match new.set.get(DURABILITY) {
            Some(durability) => durability == "persisted",
            None => new.needing_sync().next().is_some(),
        };
        new.facts.durability =
            if is_persisted { Durability::Persisted } else { Durability::Replicated };
        new.checked(&none)
    }

    /// These configs after `edits`. With `replace`, those that are not named go back to their
    /// defaults, except for the durability.
    pub(in crate::kafka) fn altered<'a>(
        &self,
        edits: impl IntoIterator<Item = (&'a str, Edit<'a>)>,
        replace: bool,
    ) -> Result<Self, String> {
        let mut new = self.clone();
        new.set.retain(|name, _| !replace || name == DURABILITY);
        edits.into_iter().try_for_each(|(name, edit)| new.edit(name, edit, self))?;
        if new.value(DURABILITY) != self.value(DURABILITY) {
            return Err("a topic's durability cannot be altered; copy it to a new topic".into());
        }
        new.checked(self)
    }

    /// What Kafka would do with these configs, as far as settings can say it.
    pub(in crate::kafka) fn settings(&self) -> TopicSettings {
        let default = TopicSettings::default();
        let time = |name| self.number(name).map(|ms| ms.min(LONGEST_MS));
        // No setting has a limit of 0, and 1 is as good.
        let retention =
            |limit: Option<u64>| Some(limit.filter(|_| self.has_policy("delete"))?.max(1));
        TopicSettings {
            segment_bytes: self.number("segment.bytes").unwrap_or(default.segment_bytes),
            retention_ms: retention(time("retention.ms")),
            retention_bytes: retention(self.number("retention.bytes")),
            compact: self.has_policy("compact"),
            tombstone_ms: time("delete.retention.ms").unwrap_or(default.tombstone_ms),
            compaction_delay_ms: time(MAX_LAG).unwrap_or(default.compaction_delay_ms),
            compaction_min_age_ms: time(MIN_LAG).unwrap_or(default.compaction_min_age_ms),
            max_batch_bytes: self.number("max.message.bytes").map(|bytes| bytes.max(1)),
            log_append_time: self.value("message.timestamp.type") == "LogAppendTime",
            ..default
        }
    }

    /// Whether the policy forbids the deletion of a key's last record.
    pub(in crate::kafka) fn only_compacts(&self) -> bool {
        self.has_policy("compact") && !self.has_policy("delete")
    }

    /// The text that is set, or else the default.
    pub(super) fn value(&self, name: &str) -> String {
        let default = || self.facts.default_of(table::named(name).ok()?);
        self.set.get(name).cloned().or_else(default).unwrap_or_default()
    }

    /// `None` unless it is set, and not negative.
    fn number(&self, name: &str) -> Option<u64> {
        self.set.get(name)?.parse().ok()
    }

    fn has_policy(&self, policy: &str) -> bool {
        items(&self.value(POLICY)).any(|item| item == policy)
    }

    fn show_durability(mut self) -> Self {
        if self.facts.durability == Durability::Persisted {
            self.set.insert(DURABILITY.into(), "persisted".into());
        }
        self
    }

    fn edit(&mut self, name: &str, edit: Edit, before: &Self) -> Result<(), String> {
        let config = table::named(name)?;
        let text = match edit {
            Edit::Delete => {
                self.set.remove(name);
                return Ok(());
            }
            // The other protocol allows a few values that Kafka does not, and tools send them back.
            Edit::Set(text) if before.set.get(name).is_some_and(|old| old == text) => text.into(),
            Edit::Set(text) => config.check(text)?,
            _ if !config.kind.is_list() => {
                return Err(format!("{name} is no list, so it can only be set or deleted"));
            }
            Edit::Append(more) => config.check(&format!("{},{more}", self.value(name)))?,
            Edit::Subtract(less) => {
                let (old, gone) = (self.value(name), items(less).collect::<BTreeSet<_>>());
                let kept = items(&old).filter(|item| !gone.contains(item));
                kept.collect::<Vec<_>>().join(",")
            }
        };
        self.set.insert(name.into(), text);
        Ok(())
    }

    /// The configs that ask for syncs sooner than a `replicated` topic makes them.
    fn needing_sync(&self) -> impl Iterator<Item = &'static str> {
        let bounds =
            [("flush.messages", i64::MAX as u64), ("flush.ms", self.facts.sync_interval_ms)];
        let is_lower = |&(name, bound): &_| self.number(name).is_some_and(|it| it < bound);
        bounds.into_iter().filter(is_lower).map(|(name, _)| name)
    }

    /// Refuses a new promise that the topic would not keep.
    fn checked(self, before: &Self) -> Result<Self, String> {
        let is_new = |name| self.value(name) != before.value(name);
        let Facts { replicas, durability, sync_interval_ms, .. } = self.facts;
        if let Some(name) = self.needing_sync().find(|&name| is_new(name))
            && durability == Durability::Replicated
        {
            return Err(format!(
                "{name}={} needs a topic that is created with durability=persisted; a replicated \
                 one starts its syncs within {sync_interval_ms} ms",
                self.value(name)
            ));
        }
        // Kafka too asks for no more replicas than there are.
        let (wanted, quorum) = (self.number(MIN_IN_SYNC).unwrap_or(0), self.facts.quorum());
        if wanted.min(replicas.into()) > quorum.into() {
            return Err(format!(
                "{MIN_IN_SYNC}={wanted} cannot be kept: a write is acknowledged once {quorum} of \
                 the topic's {replicas} replicas have it"
            ));
        }
        if self.value("remote.storage.enable") == "true" {
            return Err(
                "remote.storage.enable must be false: use `stamplog topic alter --tiered`".into()
            );
        }
        if let Some((least, most)) = self.number(MIN_LAG).zip(self.number(MAX_LAG))
            && least > most
            && (is_new(MIN_LAG) || is_new(MAX_LAG))
        {
            return Err(format!("{MIN_LAG} ({least}) is above {MAX_LAG} ({most})"));
        }
        Ok(self.show_durability())
    }
}
