//! The names of topics, from whatever can be read of the metadata log.

use std::collections::BTreeMap;
use std::path::Path;

use prost::Message;
use stamplog_proto::name::TopicName;
use stamplog_proto::peer::Command;
use stamplog_proto::peer::command::Change;
use stamplog_storage::{Finding, GroupId, Inspector, Observer};
use stamplog_vsr::Entry;

use super::state::replay;
use crate::cli::failure::{Failure, Result};
use crate::machine::{Catalog, Machine};

/// By id, for the topics that have a group in the directory. Each creation is also read by itself,
/// since the catalog knows none that follows damage.
pub(super) struct Names(BTreeMap<u64, Option<String>>);

impl Names {
    pub(super) fn read(inspector: &Inspector) -> Self {
        let mut names = Self(inspector.groups().map(|group| (group.topic, None)).collect());
        if let (Machine::Metadata(metadata), _) = replay(inspector, GroupId::METADATA) {
            for (&id, name) in &mut names.0 {
                *name = metadata.catalog().with_id(id).ok().map(|topic| topic.name.to_string());
            }
        }
        inspector.check_log(GroupId::METADATA, &mut names);
        names
    }

    pub(super) fn of(&self, group: GroupId) -> Option<&str> {
        self.0.get(&group.topic)?.as_deref()
    }

    /// The groups of the latest topic with this name, or else of the topic with this id.
    pub(super) fn select(
        &self,
        mut groups: Vec<GroupId>,
        topic: &TopicName,
        partition: Option<u32>,
    ) -> Result<Vec<GroupId>> {
        let name = topic.to_string();
        let named = self.0.iter().rfind(|(_, known)| known.as_ref() == Some(&name));
        let id = named.map(|(id, _)| *id).or_else(|| name.rsplit('/').next()?.parse().ok());
        groups.retain(|group| Some(group.topic) == id);
        if groups.is_empty() {
            return Err(Failure::failed(format!(
                "this directory has no replica of a topic {name}; without --topic, all are listed"
            )));
        }
        let Some(partition) = partition else { return Ok(groups) };
        groups.retain(|group| group.partition == partition);
        match groups.is_empty() {
            true => Err(Failure::failed(format!(
                "this directory has no replica of partition {partition} of {name}"
            ))),
            false => Ok(groups),
        }
    }
}

impl Observer for Names {
    fn on_finding(&mut self, _: Finding) {}

    fn on_entry(&mut self, entry: &Entry, _: &Path, _: u64) {
        if let Some(name) = self.0.get_mut(&entry.end_offset.0)
            && let Some(Change::CreateTopic(create)) = change(entry)
        {
            *name = Catalog::parse_name(&create.name).ok().map(|name| name.to_string());
        }
    }
}

/// What an entry of the metadata log asks for.
pub(super) fn change(entry: &Entry) -> Option<Change> {
    Command::decode(entry.payload.clone()).ok()?.change
}

/// A group's topic, for people.
pub(super) fn label(group: GroupId, name: Option<&str>) -> String {
    match name {
        Some(name) => name.to_owned(),
        None if group == GroupId::METADATA => "(metadata)".to_owned(),
        None if group.is_internal() => "(coordinator)".to_owned(),
        None => format!("(topic {})", group.topic),
    }
}
