//! A group's checkpoints: named cuts of its positions.
//!
//! A cut begins as the stored positions. Until a member has confirmed its marker, its commits move
//! the cut, and its confirmation then fixes it. A partition that changes hands meanwhile reaches its
//! next owner together with the marker, or after it. So that owner has read nothing of it at its
//! marker, and what it commits does not count.

use stamplog_proto::peer::{BeginCheckpoint, ConfirmCheckpoint, StoredCheckpoint, StoredOffset};
use stamplog_proto::v1::{Checkpoint, CheckpointMarker, Error, ErrorCode, StoredPosition};
use stamplog_vsr::planted::Bug;

use super::staging::POSITION_BYTES;
use super::{Group, Membership, NOBODY, Owner, stored};
use crate::machine::coordinator::{Moment, member_id};

const CONFIRMED: u64 = u64::MAX;
/// What a checkpoint counts for beside its positions, and each of its topics.
const OVERHEAD_BYTES: usize = 512;

impl Group {
    /// The one that waits for members.
    pub(crate) fn taking(&self) -> Option<&StoredCheckpoint> {
        self.checkpoints.taking.as_ref()
    }

    pub(crate) fn taken(&self) -> &[StoredCheckpoint] {
        &self.checkpoints.taken
    }

    pub(crate) fn checkpoint(&self, name: &str) -> Result<&StoredCheckpoint, Error> {
        self.taken().iter().find(|it| it.name == name).ok_or_else(|| {
            Error::new(ErrorCode::UnknownCheckpoint, format!("the group has no checkpoint {name}"))
        })
    }

    pub(in crate::machine::coordinator) fn has_failed(&self, request_id: u64) -> bool {
        self.checkpoints.failed_request == request_id
    }

    /// What has come of a request for one. `None` while it is being taken.
    pub(crate) fn checkpoint_for(
        &self,
        request_id: u64,
    ) -> Result<Option<&StoredCheckpoint>, Error> {
        let taken = self.taken().iter().rfind(|it| it.request_id == request_id);
        if taken.is_some() || self.taking().is_some_and(|it| it.request_id == request_id) {
            return Ok(taken);
        }
        let why = match self.has_failed(request_id) {
            true => format!("the checkpoint has failed, because {}", self.checkpoints.failure),
            false => "the checkpoint has failed, or has been deleted since".to_owned(),
        };
        Err(Error::new(ErrorCode::CheckpointFailed, why))
    }

    pub(super) fn marker_for(&self, member: u64) -> Option<CheckpointMarker> {
        let taking = self.taking().filter(|it| it.awaited.contains(&member))?;
        Some(CheckpointMarker { id: taking.id, name: taking.name.clone() })
    }

    pub(super) fn checkpoint_bytes(&self) -> usize {
        self.taken().iter().chain(self.taking()).map(|it| it.bytes as u32 as usize).sum()
    }

    /// The most that a checkpoint begun now can come to hold.
    pub(in crate::machine::coordinator) fn cut_bytes(&self) -> usize {
        OVERHEAD_BYTES * (1 + self.topics.len())
            + POSITION_BYTES * self.partition_count().max(self.positions.len())
            + self.metadata_bytes
    }

    pub(in crate::machine::coordinator) fn begin_checkpoint(
        &mut self,
        request_id: u64,
        BeginCheckpoint { name, timeout_ms }: BeginCheckpoint,
        now: Moment,
    ) -> Result<(), Error> {
        if self.checkpoint(&name).is_ok() {
            let why = format!(
                "the group has a checkpoint {name} already; delete it, or use another name"
            );
            return Err(Error::new(ErrorCode::CheckpointExists, why));
        }
        if let Some(other) = self.taking() {
            let why = format!("the group is taking the checkpoint {}; wait for that", other.name);
            return Err(Error::new(ErrorCode::GroupInUse, why));
        }
        let awaited: Vec<_> = self.members().map(|member| member.id).collect();
        if let Membership::Native(native) = &mut self.membership {
            awaited.iter().for_each(|&member| native.notify(member, now.at));
        }
        self.checkpoints.taking = Some(StoredCheckpoint {
            name,
            id: now.at,
            request_id,
            time_ms: now.ms,
            timeout_ms,
            members: awaited.len() as u32,
            awaited,
            topics: self.topics().cloned().collect(),
            offsets: self.positions.values().cloned().collect(),
            bytes: self.cut_bytes() as u64,
        });
        self.finish_checkpoint();
        Ok(())
    }

    pub(in crate::machine::coordinator) fn confirm_checkpoint(
        &mut self,
        member: u64,
        confirm: ConfirmCheckpoint,
        now: Moment,
    ) {
        if self.marker_for(member).is_none_or(|marker| marker.id != confirm.id) {
            return;
        }
        for each in confirm.positions.into_iter().filter(|_| !Bug::CutAtCommits.is_planted()) {
            let (partition, epoch) = ((each.topic_id, each.partition), each.epoch);
            // It may just have released the partition.
            let has_owned = self.owner(partition) == Some(Owner { member, epoch })
                || self.owner(partition).is_some_and(|owner| owner.epoch > confirm.id);
            if let Some(offset) = each.position.filter(|_| has_owned) {
                let position = stored(partition, offset, now);
                self.move_cut(&StoredOffset { epoch, sequence: CONFIRMED, ..position });
            }
        }
        self.checkpoints.taking.iter_mut().for_each(|it| it.awaited.retain(|&id| id != member));
        self.finish_checkpoint();
    }

    pub(super) fn move_cut(&mut self, position: &StoredOffset) {
        let taking = self.checkpoints.taking.as_mut();
        let Some(cut) = taking.filter(|it| (1..it.id).contains(&position.epoch)) else { return };
        let rank = |it: &StoredOffset| (it.epoch, it.sequence);
        match place(cut, position) {
            Ok(at) if rank(&cut.offsets[at]) > rank(position) => {}
            Ok(at) => cut.offsets[at] = position.clone(),
            Err(at) => cut.offsets.insert(at, position.clone()),
        }
    }

    /// It also waits for any transaction that may yet move the cut.
    pub(super) fn finish_checkpoint(&mut self) {
        let Some(cut) = self.taking().filter(|it| it.awaited.is_empty()) else { return };
        let may_move = |staged: &StoredOffset| {
            (1..cut.id).contains(&staged.epoch)
                && place(cut, staged).ok().is_none_or(|at| cut.offsets[at].sequence != CONFIRMED)
        };
        if !self.all_staged().any(may_move) {
            self.checkpoints.taken.extend(self.checkpoints.taking.take());
        }
    }

    pub(in crate::machine::coordinator) fn time_out_checkpoint(&mut self, id: u64, at: u64) {
        let Some(taking) = self.taking().filter(|it| it.id == id) else { return };
        let late =
            taking.awaited.first().map_or("a transaction".into(), |&it| self.call_member(it));
        self.fail_checkpoint(format!("{late} did not answer within {} ms", taking.timeout_ms), at);
    }

    /// Called before the member is removed.
    pub(super) fn lose_from_checkpoint(&mut self, member: u64, at: u64) {
        if self.marker_for(member).is_some() {
            let why = format!("{} has left or died before confirming it", self.call_member(member));
            self.fail_checkpoint(why, at);
        }
    }

    pub(super) fn fail_checkpoint(&mut self, why: String, at: u64) {
        let Some(failed) = self.checkpoints.taking.take() else { return };
        (self.checkpoints.failed_request, self.checkpoints.failure) = (failed.request_id, why);
        if let Membership::Native(native) = &mut self.membership {
            failed.awaited.into_iter().for_each(|member| native.notify(member, at));
        }
    }

    fn call_member(&self, id: u64) -> String {
        match self.member(id).filter(|member| !member.client_name.is_empty()) {
            Some(member) => format!("member {} ({})", member_id(id), member.client_name),
            None => format!("member {}", member_id(id)),
        }
    }

    /// The group has no members.
    pub(in crate::machine::coordinator) fn restore(
        &mut self,
        name: &str,
        now: Moment,
    ) -> Result<(), Error> {
        let StoredCheckpoint { topics, offsets, .. } = self.checkpoint(name)?.clone();
        let mut ids: Vec<_> = topics
            .into_iter()
            .filter_map(|topic| Some(topic.id).filter(|_| self.learn(topic, now.at)))
            .collect();
        ids.sort_unstable();
        (self.positions, self.metadata_bytes) = Default::default();
        for position in offsets.into_iter().filter(|it| ids.binary_search(&it.topic_id).is_ok()) {
            let partition = (position.topic_id, position.partition);
            let position =
                StoredOffset { epoch: 0, sequence: 0, commit_time_ms: now.ms, ..position };
            self.store(partition, Some(position));
        }
        if let Membership::Lone(owners) = &mut self.membership {
            let nobody = Owner { member: NOBODY, epoch: now.at };
            owners.values_mut().for_each(|owner| *owner = nobody);
            owners.extend(self.positions.keys().map(|&partition| (partition, nobody)));
        }
        (self.used_at, self.used_ms) = (now.at, now.ms);
        Ok(())
    }

    pub(in crate::machine::coordinator) fn delete_checkpoint(
        &mut self,
        name: &str,
        now: Moment,
    ) -> Result<(), Error> {
        self.checkpoint(name)?;
        self.checkpoints.taken.retain(|it| it.name != name);
        (self.used_at, self.used_ms) = (now.at, now.ms);
        Ok(())
    }
}

fn place(cut: &StoredCheckpoint, position: &StoredOffset) -> Result<usize, usize> {
    let key = |it: &StoredOffset| (it.topic_id, it.partition);
    cut.offsets.binary_search_by_key(&key(position), key)
}

/// A checkpoint as clients see it.
pub(crate) fn report_checkpoint(cut: &StoredCheckpoint, with_positions: bool) -> Checkpoint {
    let topics = cut.topics.iter().filter(|_| with_positions);
    let positions = topics.flat_map(|topic| {
        let from = cut.offsets.partition_point(|it| it.topic_id < topic.id);
        let own = cut.offsets[from..].iter().take_while(|it| it.topic_id == topic.id);
        own.map(|it| StoredPosition {
            topic: topic.name.clone(),
            topic_id: topic.id,
            partition: it.partition,
            position: it.offset,
            commit_time_ms: it.commit_time_ms,
        })
    });
    Checkpoint {
        name: cut.name.clone(),
        id: cut.id,
        time_ms: cut.time_ms,
        members: cut.members,
        partitions: cut.offsets.len() as u32,
        positions: positions.collect(),
    }
}
