//! Aborts the transactions that are open in a partition, and over at their coordinators.
//!
//! That takes the loss of a synced marker, or of a coordinator's log. Nothing else would end them,
//! and they would hold the partition's readers back for ever.

use std::time::Duration;

use stamplog_vsr::Role;
use tokio::time::Instant;

use super::visit::{Memo, Visit};

const INTERVAL: Duration = Duration::from_secs(5);

impl Visit<'_> {
    pub(super) async fn end_orphans(self, memo: &mut Memo) {
        let progress = self.broker.shards().progress(self.group).map(|it| *it.borrow());
        if !progress.is_some_and(|it| it.role == Role::Primary && it.has_open) {
            memo.orphans_due = None;
            return;
        }
        if memo.orphans_due.take_if(|due| *due <= Instant::now()).is_some() {
            // What fails is found again the next time.
            let _ = self.broker.abort_orphans(self.group).await;
        }
        let due = *memo.orphans_due.get_or_insert_with(|| Instant::now() + INTERVAL);
        memo.come_back_in(due.saturating_duration_since(Instant::now()));
    }
}
