//! What `consume` does when it gains or loses partitions, or gets a checkpoint's marker. None of it
//! waits for a full pipe to empty, or the group would wait too, and in the end remove this member.

use stamplog_client::{ConsumerEvent, ErrorKind, TopicPartition};

use super::output::Line;
use super::{Halt, Run};
use crate::cli::failure::Failure;
use crate::cli::output::join;

impl Run {
    /// Deals with the changes that have come while the output was blocked.
    pub(super) async fn take_changes(&mut self) -> Result<(), Halt> {
        // A task that never yields uses up its budget, and then finds no job finished.
        tokio::task::yield_now().await;
        while let Some(change) = self.source.try_next_change() {
            match change {
                Ok(change) => self.on_change(change).await?,
                Err(error) if matches!(error.kind(), ErrorKind::Retry | ErrorKind::Unknown) => {
                    self.on_error(error).await?;
                }
                // A final error comes again, after the records that precede it are written.
                Err(_) => break,
            }
        }
        Ok(())
    }

    pub(super) async fn on_change(&mut self, change: ConsumerEvent) -> Result<(), Halt> {
        let tells_of_moves = self.args.group.is_some() && self.args.is_endless();
        match change {
            ConsumerEvent::Assigned(partitions) => {
                let is_first = !std::mem::replace(&mut self.has_been_assigned, true);
                if is_first
                    && self.args.from.is_some()
                    && partitions.iter().any(|it| it.offset.is_some())
                {
                    self.progress.note(
                        "note: going on from the stored position, which --from does not replace; \
                         `stamplog group seek` moves it",
                    );
                }
                if tells_of_moves {
                    self.progress.note(format!("reading {}", list(&partitions)));
                }
            }
            ConsumerEvent::Revoked(partitions) => {
                while self.output.half_written().is_some_and(|line| is_in(&partitions, line)) {
                    self.output.try_write().map_err(Failure::output)?;
                    self.do_what_is_due().await?;
                }
                let written = self.written();
                self.source.hand_back(&written);
                self.printed -= self.output.discard(|line| is_in(&partitions, line));
                self.save().await?;
                if tells_of_moves {
                    self.progress.note(format!("handing over {}", list(&partitions)));
                }
            }
            ConsumerEvent::Lost(partitions) => {
                // With auto-commit, nobody else will print them.
                if !self.args.auto_commit {
                    self.printed -= self.output.discard(|line| is_in(&partitions, line));
                }
                self.progress.note(format!(
                    "warning: lost {}, because this member was fenced; joining again",
                    list(&partitions)
                ));
            }
            ConsumerEvent::Checkpoint { name, .. } => {
                self.output.try_flush().map_err(Failure::output)?;
                let written = self.written();
                self.source.checkpoint_at(&written);
                self.progress.note(format!("checkpoint {name}"));
            }
            _ => {}
        }
        Ok(())
    }
}

fn is_in(partitions: &[TopicPartition], line: &Line) -> bool {
    partitions.iter().any(|it| it.partition == line.partition)
}

/// "partition 3", "partitions 0, 1, 2".
fn list(partitions: &[TopicPartition]) -> String {
    let noun = if partitions.len() == 1 { "partition" } else { "partitions" };
    format!("{noun} {}", join(partitions.iter().map(|it| it.partition), ", "))
}
