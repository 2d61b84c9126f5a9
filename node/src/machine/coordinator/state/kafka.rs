//! Judges Kafka's commands, and keeps them within the limits.

use std::iter;

use prost::Message;
use stamplog_proto::peer::kafka_action::Request;
use stamplog_proto::peer::{
    KafkaAction, KafkaCommit, KafkaJoin, KafkaMember, KafkaSync, KafkaTopicOffsets,
};

use super::{Denied, State, unknown_group};
use crate::machine::coordinator::group::POSITION_BYTES;
use crate::machine::coordinator::{Denial, Group, Key, Moment};

impl State {
    pub(super) fn judge_kafka(
        &mut self,
        key: Key,
        action: KafkaAction,
        now: Moment,
    ) -> Result<Denied, Denial> {
        let exists = self.groups.contains_key(&key);
        match action.request.expect("the command was checked") {
            Request::Join(join) => self.kafka_join(key, join, now)?,
            Request::Sync(sync) => self.kafka_sync(key, sync)?,
            Request::Commit(commit) => self.kafka_commit(key, commit, now)?,
            Request::EndJoining(phase_at) if exists => {
                self.change(key, |group| group.end_joining(phase_at, now));
            }
            Request::EndJoining(_) => {}
            Request::Leave(leave) if exists => {
                return Ok(self.change(key, |group| group.kafka_leave(&leave.members, now)));
            }
            Request::Leave(leave) => return Ok(Group::new(false).kafka_leave(&leave.members, now)),
            Request::DeleteOffsets(delete) if exists => {
                return self.change(key, |group| group.delete_offsets(&delete.topics));
            }
            Request::DeleteOffsets(_) => return Err(unknown_group(&key.name).into()),
        }
        Ok(Denied::new())
    }

    fn kafka_join(&mut self, key: Key, join: KafkaJoin, now: Moment) -> Result<(), Denial> {
        let member = join.member.as_ref().expect("the command was checked");
        let new = Group::new(false);
        let group = self.group(&key).unwrap_or(&new);
        Group::admits(Some(group), &join.protocol_type, member)?;
        let former = group.former(member, join.is_new)?;
        if former.is_none() {
            self.check_seat(group)?;
            self.check_room(&key, 0)?;
        }
        let said = |it: &KafkaMember| it.protocols.iter().map(Message::encoded_len).sum::<usize>();
        let growth =
            former.map_or(member.encoded_len(), |it| said(member).saturating_sub(said(it)));
        self.check_bytes(group, growth)?;

        let former = former.map(|former| former.member_id.clone());
        self.change(key, |group| group.kafka_join(join, former.as_deref(), now));
        Ok(())
    }

    fn kafka_sync(&mut self, key: Key, sync: KafkaSync) -> Result<(), Denial> {
        let group = self.group(&key).ok_or(Denial::UnknownMember)?;
        if group.awaits_assignments(&sync.caller.unwrap_or_default())? {
            self.check_bytes(group, sync.assignments.iter().map(|it| it.assignment.len()).sum())?;
            self.change(key, |group| group.assign(sync.assignments));
        }
        Ok(())
    }

    fn kafka_commit(&mut self, key: Key, commit: KafkaCommit, now: Moment) -> Result<(), Denial> {
        let (caller, new) = (commit.caller.unwrap_or_default(), Group::new(false));
        let is_new = !self.groups.contains_key(&key);
        if is_new && caller.generation >= 0 {
            return Err(Denial::IllegalGeneration);
        }
        let group = self.group(&key).unwrap_or(&new);
        match commit.transaction {
            Some(transaction) => {
                self.check_unsettled(transaction)?;
                group.takes_staging(&caller)?;
            }
            None => group.takes_commit(&caller)?,
        }
        if commit.topics.is_empty() {
            return Ok(());
        }

        let (mut partitions, mut added, mut freed) = (0, 0, 0);
        for KafkaTopicOffsets { topic, partitions: offsets } in &commit.topics {
            let topic = topic.as_ref().expect("the command was checked");
            partitions += group.growth(topic, iter::empty());
            for each in offsets {
                added += each.metadata.len();
                match (commit.transaction, group.position((topic.id, each.partition))) {
                    (Some(_), _) => added += POSITION_BYTES,
                    (None, stored) => freed += stored.map_or(0, |it| it.metadata.len()),
                }
            }
        }
        self.check_room(&key, partitions)?;
        self.check_bytes(group, added.saturating_sub(freed))?;
        self.change(key, |group| {
            if is_new {
                group.protocol_type = Some(String::new());
            }
            group.kafka_commit(commit.topics, commit.transaction, now);
        });
        Ok(())
    }
}
