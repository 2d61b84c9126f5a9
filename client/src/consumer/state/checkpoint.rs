//! A member's part in a checkpoint. Nothing is delivered from its marker's arrival until the
//! coordinator has the confirmation, so no later commit can pass for one from before it.

use stamplog_proto::v1::{CheckpointMarker, PartitionCommit};

use super::{Holding, Phase, State};
use crate::{ConsumerEvent, Position};

#[derive(Default)]
pub(super) struct Checkpoint {
    /// That of the latest marker.
    id: u64,
    stage: Stage,
}

#[derive(Default)]
enum Stage {
    #[default]
    None,
    /// It waits until every partition has a position.
    Arrived(String),
    /// With the positions to confirm.
    Told(Vec<PartitionCommit>),
    Confirming,
}

impl State {
    pub(super) fn on_marker(&mut self, marker: Option<&CheckpointMarker>) {
        match (marker, &self.checkpoint.stage) {
            (Some(marker), _) if marker.id > self.checkpoint.id => {
                self.checkpoint =
                    Checkpoint { id: marker.id, stage: Stage::Arrived(marker.name.clone()) };
            }
            (None, Stage::Arrived(_)) => self.checkpoint.stage = Stage::None,
            _ => {}
        }
    }

    pub(in crate::consumer) fn is_checkpointing(&self) -> bool {
        !matches!(self.checkpoint.stage, Stage::None)
    }

    pub(super) fn take_marker(&mut self) -> Option<ConsumerEvent> {
        let Stage::Arrived(name) = &self.checkpoint.stage else { return None };
        let has_started = |it: &Holding| it.phase != Phase::Active || it.unread.is_some();
        self.holdings.values().all(has_started).then_some(())?;
        let event = ConsumerEvent::Checkpoint { name: name.clone(), id: self.checkpoint.id };
        let positions = self.holdings.values().map(|it| it.claim.commit(it.position(), false).1);
        self.checkpoint.stage = Stage::Told(positions.collect());
        Some(event)
    }

    /// The application's state has only what lies before `processed`.
    pub(in crate::consumer) fn checkpoint_at(&mut self, processed: &Position) {
        let Stage::Told(positions) = &mut self.checkpoint.stage else { return };
        for it in positions {
            it.position =
                it.position.min(processed.offset(it.topic_id, it.partition).or(it.position));
        }
    }

    /// Nobody knows whether the saved state has the records that were just taken back. The
    /// checkpoint fails at its timeout.
    pub(super) fn withhold_confirmation(&mut self) {
        if let Stage::Told(_) = self.checkpoint.stage {
            self.checkpoint.stage = Stage::None;
        }
    }

    /// The application has come back for more, so it has saved its state.
    pub(in crate::consumer) fn take_confirmation(&mut self) -> Option<(u64, Vec<PartitionCommit>)> {
        let Stage::Told(positions) = &mut self.checkpoint.stage else { return None };
        let positions = std::mem::take(positions);
        self.checkpoint.stage = Stage::Confirming;
        Some((self.checkpoint.id, positions))
    }

    pub(in crate::consumer) fn on_confirmed(&mut self, id: u64) {
        if id == self.checkpoint.id {
            self.checkpoint.stage = Stage::None;
        }
    }
}
