//! What a visit to a tiered partition finds to be due.

use stamplog_storage::Seek;
use stamplog_vsr::Offset;
use stamplog_vsr::planted::Bug;
use tokio::time::Instant;

use super::{Memo, Visit};
use crate::machine::TopicSettings;
use crate::shard::{Chore, Survey};
use crate::upkeep::failure::Failure;
use crate::upkeep::plan::CLOCK_SLACK_MS;
use crate::upkeep::tiering::RETRY;

impl Visit<'_> {
    /// Asks for the restore, the sweep or the upload that is due from a primary.
    pub(super) async fn plan_errand(self, memo: &mut Memo) -> Result<(), Failure> {
        let Some(topic) = self.topic.filter(|topic| topic.settings.tiered) else { return Ok(()) };
        let survey = self.ask(Chore::Survey).await?;
        let ledger = self.errands.ledger(self.group, |ledger| *ledger);
        let mut is_due = survey.leads && survey.is_restoring(topic, self.group);
        if survey.leads && !is_due {
            let upload_to = self.upload_target(&survey, &topic.settings, memo).await?;
            self.errands.ledger(self.group, |ledger| ledger.upload_to = upload_to);
            is_due = ledger.owes_sweep(&survey) || upload_to > survey.start.max(survey.uploaded());
        }
        if is_due {
            self.errands.want(self.group);
        }
        // An errand that is no longer needed may still fail, and only a visit forgets that.
        if is_due || ledger.is_queued {
            memo.come_back_in(RETRY);
            return Ok(());
        }
        if ledger.checked >= ledger.check_to {
            self.context.tier.set_problem(self.group, None);
        }
        if let Some(rounds) = ledger.rounds.filter(|_| survey.leads) {
            memo.come_back_in(rounds.due.saturating_duration_since(Instant::now()));
        }
        Ok(())
    }

    /// All sealed segments, and the rest too once its oldest record has waited long enough.
    async fn upload_target(
        self,
        survey: &Survey,
        settings: &TopicSettings,
        memo: &mut Memo,
    ) -> Result<Offset, Failure> {
        let from = survey.start.max(survey.uploaded());
        if survey.stable <= from {
            return Ok(from);
        }
        if memo.unuploaded.is_none_or(|(offset, _)| offset != from) {
            let job = survey.log.read_job(Seek::Offset(from), survey.commit.op, 0);
            let first = self.offload(move || job.run()).await?;
            memo.unuploaded = first.first().map(|first| (from, first.append_time_ms));
        }
        let now_ms = self.context.environment.now_ms();
        let appended_ms = memo.unuploaded.map_or(0, |(_, appended_ms)| appended_ms);
        let due_ms = appended_ms.saturating_add_unsigned(settings.upload_delay_ms);
        let is_closed = survey.history.as_ref().is_some_and(|history| history.closed_at.is_some());
        if is_closed || due_ms <= now_ms || appended_ms > now_ms.saturating_add(CLOCK_SLACK_MS) {
            return Ok(survey.stable);
        }
        memo.come_back_at(Some(due_ms), now_ms);
        let ends = survey.log.boundaries().map(|end| end.end_offset);
        Ok(ends.take_while(|&end| end <= survey.stable).last().unwrap_or(from))
    }

    /// The offset below which this replica may give up its segments, and should.
    pub(super) async fn droppable(self, survey: &Survey, memo: &mut Memo) -> Offset {
        let topic =
            self.topic.filter(|it| it.settings.tiered && !survey.is_restoring(it, self.group));
        let Some(settings) = topic.map(|topic| topic.settings) else { return Offset(0) };
        let log = survey.log.clone();
        let spans = self.offload(move || log.outline()).await;
        let compacted = survey.log.compacted().map(|it| (survey.log.base().end_offset, it.bytes()));
        let pieces =
            || compacted.into_iter().chain(spans.iter().map(|it| (it.end.end_offset, it.bytes)));
        // The next visit may come only when the last segment is full.
        let last_room = settings.roll_bytes().saturating_sub(spans.last().map_or(0, |it| it.bytes));
        let mut bytes = pieces().fold(last_room, |sum, (_, bytes)| sum.saturating_add(bytes));
        let limit =
            if Bug::DropBeforeUpload.is_planted() { survey.stable } else { survey.uploaded() };
        let mut wanted = Offset(0);
        for (end, size) in pieces().take_while(|(end, _)| *end <= limit) {
            if bytes <= settings.local_retention_bytes {
                break;
            }
            (wanted, bytes) = (end, bytes.saturating_sub(size));
        }
        if wanted <= survey.local.max(survey.start) || Bug::DropBeforeUpload.is_planted() {
            self.errands.ledger(self.group, |ledger| ledger.check_to = Offset(0));
            return wanted;
        }
        let checked = self.errands.ledger(self.group, |ledger| {
            ledger.check_to = wanted;
            ledger.checked
        });
        if checked < wanted {
            self.errands.want(self.group);
            memo.come_back();
        }
        checked.min(wanted)
    }
}
