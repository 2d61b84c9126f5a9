//! Named cuts of a group's positions.

use std::time::Duration;

use stamplog_proto::name::check_checkpoint;
use stamplog_proto::v1;

use super::{GroupKind, StoredPosition};
use crate::call::Call;
use crate::time::millis;
use crate::{Client, Error};

/// How long a node holds the request while the members confirm.
const HELD: Duration = Duration::from_millis(1500);

/// A named, durable cut of a group's positions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// Its name.
    pub name: String,
    /// That of its [markers](crate::ConsumerEvent::Checkpoint).
    pub id: u64,
    /// When it began, in milliseconds since 1970.
    pub time_ms: i64,
    /// How many members confirmed it.
    pub members: u32,
    /// How many positions it has.
    pub partitions: u32,
    /// The positions, which a list leaves out.
    pub positions: Vec<StoredPosition>,
}

impl Checkpoint {
    fn from_answer(answer: v1::Checkpoint) -> Self {
        let v1::Checkpoint { name, id, time_ms, members, partitions, positions } = answer;
        let positions = positions.into_iter().map(StoredPosition::from_answer).collect();
        Self { name, id, time_ms, members, partitions, positions }
    }
}

/// Checkpoints. `group` and `kind` are as for [`describe_group`](Self::describe_group).
impl Client {
    /// Sends each member a [marker](crate::ConsumerEvent::Checkpoint), and stores their positions at
    /// the markers as one cut. For a group without members, a group of Kafka's clients and a lone
    /// consumer, the cut is the stored positions.
    ///
    /// If a member leaves, dies or does not confirm within `timeout`, the error's code is
    /// `CheckpointFailed`. The group goes on.
    pub async fn checkpoint_group(
        &self,
        group: &str,
        kind: Option<GroupKind>,
        name: &str,
        timeout: Duration,
    ) -> Result<Checkpoint, Error> {
        let checkpoint = Some(self.named_checkpoint(group, kind, name)?);
        let request = &v1::CheckpointGroupRequest { checkpoint, timeout_ms: millis(timeout) };
        loop {
            let answer = Call::write(format!("could not take a checkpoint of {group}"))
                .held_for(HELD)
                .run_groups(&self.pool, |mut stub| async move {
                    stub.checkpoint_group(request.clone()).await
                })
                .await?;
            if let Some(checkpoint) = answer.checkpoint {
                return Ok(Checkpoint::from_answer(checkpoint));
            }
        }
    }

    /// A group's checkpoints, the oldest first.
    pub async fn list_checkpoints(
        &self,
        group: &str,
        kind: Option<GroupKind>,
    ) -> Result<Vec<Checkpoint>, Error> {
        let (group, kind) = (self.group_name(group, None)?, GroupKind::to_request(kind));
        let request = &v1::ListCheckpointsRequest { group, kind };
        let answer = Call::read(format!("could not list the checkpoints of {}", request.group))
            .run_groups(&self.pool, |mut stub| async move {
                stub.list_checkpoints(request.clone()).await
            })
            .await?;
        Ok(answer.checkpoints.into_iter().map(Checkpoint::from_answer).collect())
    }

    /// Replaces all of a group's positions by a checkpoint's. While the group has members, the
    /// error's code is `GroupInUse`.
    pub async fn restore_group(
        &self,
        group: &str,
        kind: Option<GroupKind>,
        name: &str,
    ) -> Result<Checkpoint, Error> {
        let request = &self.named_checkpoint(group, kind, name)?;
        let answer = Call::write(format!("could not restore {}", request.group))
            .run_groups(
                &self.pool,
                |mut stub| async move { stub.restore_group(request.clone()).await },
            )
            .await?;
        Ok(Checkpoint::from_answer(answer))
    }

    /// Deletes a checkpoint. A group does not expire while it has any.
    pub async fn delete_checkpoint(
        &self,
        group: &str,
        kind: Option<GroupKind>,
        name: &str,
    ) -> Result<(), Error> {
        let request = &self.named_checkpoint(group, kind, name)?;
        Call::write(format!("could not delete a checkpoint of {}", request.group))
            .run_groups(&self.pool, |mut stub| async move {
                stub.delete_checkpoint(request.clone()).await
            })
            .await?;
        Ok(())
    }

    fn named_checkpoint(
        &self,
        group: &str,
        kind: Option<GroupKind>,
        name: &str,
    ) -> Result<v1::NamedCheckpoint, Error> {
        check_checkpoint(name)?;
        Ok(v1::NamedCheckpoint {
            group: self.group_name(group, None)?,
            kind: GroupKind::to_request(kind),
            name: name.to_owned(),
            request_id: self.request_id(),
        })
    }
}
