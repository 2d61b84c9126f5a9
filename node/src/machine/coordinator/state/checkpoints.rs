//! Judges the commands on checkpoints, and keeps them within the limits.

use std::iter;

use stamplog_proto::peer::CheckpointAction;
use stamplog_proto::peer::checkpoint_action::Step;
use stamplog_proto::v1::{Error, ErrorCode};

use super::{State, check_unused, scope, unknown_group, within};
use crate::machine::coordinator::{Key, Moment};

const MAX_CHECKPOINTS: usize = 1000;

impl State {
    pub(super) fn judge_checkpoint(
        &mut self,
        key: Key,
        id: u64,
        action: CheckpointAction,
        now: Moment,
    ) -> Result<(), Error> {
        let exists = self.groups.contains_key(&key);
        match action.step.expect("the command was checked") {
            Step::Confirm(confirm) if exists => {
                self.change(key, |group| group.confirm_checkpoint(id, confirm, now));
            }
            Step::TimeOut(late) if exists => {
                self.change(key, |group| group.time_out_checkpoint(late, now.at));
            }
            Step::Confirm(_) | Step::TimeOut(_) => {}
            step => {
                let request = match step {
                    Step::Begin(_) => "checkpoint",
                    Step::Restore(_) => "restore",
                    _ => "delete checkpoint",
                };
                let scope = scope(&key, request);
                if let Some(seen) = self.recall(scope, id) {
                    return seen.error.clone().map_or(Ok(()), Err);
                }
                let result = self.judge_request(key, id, step, now);
                if !result.as_ref().is_err_and(|it| it.code() == ErrorCode::TransactionEnding) {
                    self.remember(scope, id, result.clone());
                }
                result?;
            }
        }
        Ok(())
    }

    fn judge_request(&mut self, key: Key, id: u64, step: Step, now: Moment) -> Result<(), Error> {
        let group = self.group(&key).ok_or_else(|| unknown_group(&key.name))?;
        match step {
            // A long wait may outlast the memory of requests.
            Step::Begin(_) if group.checkpoint_for(id).is_ok() || group.has_failed(id) => Ok(()),
            // A member would get that partition after its marker, under an epoch from before it.
            Step::Begin(_) if group.kept_waiting().next().is_some() => {
                let why = "a partition waits for its last owner's transaction";
                Err(Error::new(ErrorCode::TransactionEnding, why))
            }
            Step::Begin(begin) => {
                within(group.taken().len() + 1, MAX_CHECKPOINTS, "a group", "checkpoints")?;
                self.check_bytes(group, group.cut_bytes())?;
                self.change(key, |group| group.begin_checkpoint(id, begin, now))
            }
            Step::Restore(name) => {
                let topics = group.checkpoint(&name)?.topics.iter();
                check_unused(&key, group)?;
                self.check_room(&key, topics.map(|it| group.growth(it, iter::empty())).sum())?;
                self.change(key, |group| group.restore(&name, now))
            }
            Step::Delete(name) => self.change(key, |group| group.delete_checkpoint(&name, now)),
            Step::Confirm(_) | Step::TimeOut(_) => unreachable!("no client repeats these"),
        }
    }
}
