//! Deletes a partition's objects that its log does not record, and never will.

use bytes::Bytes;
use stamplog_vsr::Offset;
use stamplog_vsr::planted::Bug;

use super::Errand;
use crate::machine::Intent;
use crate::shard::Survey;
use crate::tier::names::Name;
use crate::upkeep::failure::Failure;
use crate::upkeep::rounds::Rounds;

impl Errand<'_> {
    pub(super) async fn sweep(&self, before: &Survey) -> Result<(), Failure> {
        let (view, start) = (before.view, before.start.0);
        let listing = self.objects.list(&self.folder).await?;
        let is_stray = |now: &Survey, name: Name| match name {
            Name::Start(offset) => offset < start,
            Name::Records(it) if it.end_offset <= start => true,
            // A later primary may be about to record it.
            Name::Records(it) if it.view > view.0 || Bug::KeepStrayObjects.is_planted() => false,
            // What has moved the start since is not known to be durable.
            Name::Records(it) if it.end_offset <= now.start.0 => false,
            Name::Records(it) => {
                let later =
                    now.history.as_ref().map(|all| all.uploads_from(Offset(it.end_offset - 1)));
                later.and_then(<[_]>::first).map(Name::of) != Some(name)
            }
            Name::Manifest(_) => false,
        };
        let names = || listing.names().map(|(name, _)| name);
        if listing.start() < start || names().any(|name| is_stray(before, name)) {
            // After this barrier no power cut takes the start back, and no order is still on its
            // way that this primary has given up waiting for.
            let synced = self.broker.commit_order(self.group, Bytes::new(), Intent::Prepare).await;
            let after = self.survey().await?;
            if synced.is_err() || after.view != view {
                return Err(Failure::Later);
            }
            if listing.start() < start {
                self.objects.put(&Name::Start(start).within(&self.folder), Vec::new()).await?;
            }
            let mut strays: Vec<_> =
                names().filter(|&it| is_stray(&after, it)).map(|it| it.to_string()).collect();
            strays.sort();
            tracing::debug!(group = %self.group, "deleting {} objects that the log does not record", strays.len());
            self.objects.delete(&self.folder, strays).await?;
        }
        self.ledger(|ledger| {
            let former = ledger.swept.replace((view, before.start));
            let rounds = ledger.rounds.filter(|_| former.is_some_and(|(former, _)| former == view));
            ledger.rounds.insert(rounds.unwrap_or_else(Rounds::begin)).on_done();
        });
        Ok(())
    }
}
