//! Entries and records as lines.

use std::io::{self, Write};
use std::path::Path;

use prost::Message;
use serde::Serialize;
use serde_json::json;
use stamplog_proto::batch::{Marker, Record};
use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::kafka_action::Request;
use stamplog_proto::peer::{
    GroupCommand, UserChange, checkpoint_action, transaction_action, user_change,
};
use stamplog_storage::GroupId;
use stamplog_vsr::{Entry, EntryKind, Offset, OpNumber};

use super::names::{change, label};
use crate::machine::{AbortedSet, member_id};
use crate::notation::json::record::Line;

/// The log that is being read.
pub(super) struct Source {
    pub(super) group: GroupId,
    pub(super) name: Option<String>,
    /// How far the journal knows it to be committed.
    pub(super) commit: OpNumber,
    /// The records below this have been deleted, though their segment may still be there.
    pub(super) start: Offset,
    /// The outcome of every transaction below this is known.
    pub(super) stable: Offset,
    pub(super) aborted: AbortedSet,
}

impl Source {
    pub(super) fn label(&self) -> String {
        label(self.group, self.name.as_deref())
    }

    pub(super) fn entry_line(
        &self,
        entry: &Entry,
        file: &Path,
        position: u64,
        json: bool,
    ) -> String {
        let Entry { op, view, base_offset, end_offset, .. } = *entry;
        let kind = match entry.kind {
            EntryKind::Data => "data",
            EntryKind::Gap => "gap",
            EntryKind::Control | EntryKind::Seal => "control",
            EntryKind::Barrier => match Marker::decode(&entry.payload) {
                Some(Marker { commits: true, .. }) => "commit",
                Some(Marker { commits: false, .. }) => "abort",
                None => "prepare",
            },
        };
        let command = (self.group == GroupId::METADATA).then(|| change(entry)).flatten();
        let command = command.map(|change| match change {
            Change::CreateTopic(create) => format!("create topic {}", create.name),
            Change::DeleteTopic(delete) => format!("delete topic {}", delete.name),
            Change::AlterTopic(alter) => format!("alter topic {}", alter.name),
            Change::CreateStream(create) => format!("create stream {}", create.name),
            Change::DeleteStream(delete) => format!("delete stream {}", delete.name),
            Change::CreateCoordinators(_) => "create the coordinators".to_owned(),
            Change::Scale(scale) => format!("scale the topic with id {}", scale.topic_id),
            Change::Members(_) => "change the nodes, or move replicas".to_owned(),
            Change::User(change) => user_command(change),
        });
        let is_coordinator = self.group.is_internal() && self.group != GroupId::METADATA;
        let command = if is_coordinator { group_command(entry) } else { command };
        let (file, bytes) = (file.display().to_string(), entry.payload.len());
        if json {
            let line = json!({
                "group": self.group.to_string(),
                "topic": self.name,
                "partition": self.group.partition,
                "op": op.0,
                "view": view.0,
                "kind": kind,
                "start_offset": base_offset.0,
                "end_offset": end_offset.0,
                "append_time": entry.append_time_ms,
                "bytes": bytes,
                "committed": op <= self.commit,
                "command": command,
                "file": file,
                "position": position,
            });
            return line.to_string();
        }
        let what = command.map_or(kind.to_owned(), |command| escape(command.as_bytes()));
        let doubt = if op <= self.commit { "" } else { ", not known to be committed" };
        format!(
            "{} {} op {op}, view {view}, offsets {base_offset}..{end_offset}: {what}, {bytes} bytes \
             at byte {position} of {file}{doubt}",
            self.label(),
            self.group.partition,
        )
    }

    /// As `consume --json` prints it, and so as `produce --json` reads it unless it has a topic.
    pub(super) fn write_record_json(
        &self,
        output: &mut impl Write,
        offset: u64,
        record: &Record,
        with_topic: bool,
    ) -> io::Result<()> {
        #[derive(Serialize)]
        struct Named<'a> {
            #[serde(skip_serializing_if = "Option::is_none")]
            topic: Option<String>,
            #[serde(flatten)]
            line: Line<'a>,
        }
        let Record { key, value, headers, timestamp_ms } = record;
        let (partition, timestamp) = (self.group.partition, *timestamp_ms);
        let line = Line { partition, offset, timestamp, key, value, headers };
        let topic = with_topic.then(|| self.label());
        serde_json::to_writer(&mut *output, &Named { topic, line })?;
        output.write_all(b"\n")
    }

    pub(super) fn record_line(&self, offset: u64, record: &Record) -> String {
        let [key, value] =
            [&record.key, &record.value].map(|field| escape(field.as_deref().unwrap_or_default()));
        format!("{}\t{}\t{offset}\t{key}\t{value}", self.label(), self.group.partition)
    }
}

/// Names and ids only, and none of the hashes.
fn user_command(UserChange { user_id, step, .. }: UserChange) -> String {
    use user_change::Step;
    match step {
        Some(Step::Create(user)) => format!("create user {}", user.name),
        Some(Step::CreateFirst(user)) => format!("create the first administrator, {}", user.name),
        Some(Step::Delete(_)) => format!("delete user {user_id}"),
        Some(Step::AddToken(token)) => format!("create token {} of user {user_id}", token.name),
        Some(Step::RevokeToken(name)) => format!("revoke token {name} of user {user_id}"),
        _ => format!("alter user {user_id}"),
    }
}

/// What an entry of a coordinator's log asks for.
fn group_command(entry: &Entry) -> Option<String> {
    let GroupCommand { key, id, action, .. } = GroupCommand::decode(entry.payload.clone()).ok()?;
    let (name, id) = (key.unwrap_or_default().name, member_id(id));
    Some(match action? {
        Action::Join(_) => format!("member {id} joins {name}"),
        Action::Leave(_) => format!("member {id} leaves {name}"),
        Action::Attach(_) => format!("reader {id} attaches to {name}"),
        Action::Commit(_) => format!("{id} commits for {name}"),
        Action::Seek(_) => format!("seek {name}"),
        Action::Delete(_) => format!("delete {name}"),
        Action::Expire(_) => format!("expire {name}"),
        Action::Follow(_) => "follow the topics".to_owned(),
        Action::Settle(end) if end.commits => format!("store the staged positions of {name}"),
        Action::Settle(_) => format!("drop the staged positions of {name}"),
        Action::Transaction(action) => match action.step? {
            transaction_action::Step::Open(_) => format!("a producer opens {name}"),
            transaction_action::Step::Add(_) => format!("add to the transaction of {name}"),
            transaction_action::Step::Enlist(_) => {
                format!("enlist for producer {}", action.producer?.id)
            }
            transaction_action::Step::End(_) => format!("end the transaction of {name}"),
            transaction_action::Step::Decide(_) => format!("decide the transaction of {name}"),
            transaction_action::Step::Complete(_) => format!("the transaction of {name} is over"),
            _ => format!("forget the transactional id {name}"),
        },
        Action::Checkpoint(action) => match action.step? {
            checkpoint_action::Step::Begin(it) => format!("checkpoint {} of {name}", it.name),
            checkpoint_action::Step::Confirm(_) => format!("{id} confirms a checkpoint of {name}"),
            checkpoint_action::Step::TimeOut(_) => format!("a checkpoint of {name} times out"),
            checkpoint_action::Step::Restore(cut) => format!("restore {name} to {cut}"),
            checkpoint_action::Step::Delete(cut) => format!("delete checkpoint {cut} of {name}"),
        },
        Action::Kafka(kafka) => match kafka.request? {
            Request::Join(join) => format!("Kafka member {} joins {name}", join.member?.member_id),
            Request::EndJoining(_) => format!("the time to join {name} is up"),
            Request::Sync(_) => format!("Kafka assignments for {name}"),
            Request::Leave(_) => format!("Kafka members leave {name}"),
            Request::Commit(_) => format!("Kafka commit for {name}"),
            Request::DeleteOffsets(_) => format!("delete positions of {name}"),
        },
    })
}

/// Leaves text as it is, in any script, but lets nothing end the line or steer the terminal.
pub(super) fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character.is_control() || character == '\\' {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::escape;

    #[test]
    fn text_stays_text_and_the_rest_is_escaped() {
        assert_eq!(escape("größe \"日本\" 🙂".as_bytes()), "größe \"日本\" 🙂");
        assert_eq!(escape(b"a\tb\n\x1b[2J\\\xff"), r"a\tb\n\u{1b}[2J\\\xff");
    }
}
