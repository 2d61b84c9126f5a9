//! Gives a replica a sound base: a peer's, if it is behind all entries that are left or has damage
//! that no entry can mend, and otherwise its own again.

use stamplog_storage::{LogView, ReadError};
use stamplog_vsr::OpNumber;

use super::failure::Failure;
use super::transfer::read_on;
use super::visit::{Draft, Memo, Visit};
use crate::shard::Chore;

impl Visit<'_> {
    pub(super) async fn heal(self, memo: &mut Memo) -> Result<(), Failure> {
        let hole = self.context.holes.first_op(self.group);
        let survey = self.ask(Chore::Survey).await?;
        let base = survey.log.base().op;
        let wanted = match hole {
            _ if survey.needs_base_from.is_some() => survey.head.next()..=OpNumber(u64::MAX),
            None => return Ok(()),
            Some(hole) if hole > base => hole..=survey.commit.op,
            Some(_) if is_sound(self.read_compacted(survey.log.clone()).await)? => {
                return self.mend_copies(survey.log, memo).await;
            }
            Some(_) => base..=survey.commit.op,
        };
        self.fetch_base(&survey, wanted, memo).await
    }

    async fn read_compacted(self, log: LogView) -> Result<(), ReadError> {
        let mut reader = self.offload(move || log.open_compacted()).await?;
        while let Some(open) = reader.take() {
            let (open, entries) = read_on(self.context, open).await?;
            reader = (!entries.is_empty()).then_some(open);
        }
        Ok(())
    }

    /// The state is in memory, so this needs no peer, of which none may have as late a base.
    async fn mend_copies(self, log: LogView, memo: &mut Memo) -> Result<(), Failure> {
        let (group, base, checked) = (self.group, log.base(), log.clone());
        // Another hole may follow.
        memo.come_back();
        // The report may be from before the last base, or the operator has restored the file.
        if is_sound(self.offload(move || checked.check_base()).await)? {
            self.context.holes.forget_through(group, base.op);
            return Err(Failure::Later);
        }
        if group.is_internal() {
            self.snapshot(memo).await?;
        } else {
            let capture = self.ask(|reply| Chore::Capture { at: Some(base), reply }).await?;
            let compacted = log.compacted().cloned();
            self.rebase(log, Draft { compacted, ..capture.into() }, memo).await?;
        }
        self.context.metrics.repairs.inc();
        tracing::info!(%group, "{} wrote its damaged base again", self.context.describe(group));
        Ok(())
    }
}

fn is_sound(read: Result<(), ReadError>) -> Result<bool, ReadError> {
    match read {
        Err(ReadError::Damaged { .. }) => Ok(false),
        other => other.map(|()| true),
    }
}
