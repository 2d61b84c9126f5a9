//! A log that no longer begins at op 1, and a backup that is behind its primary's beginning.
//!
//! Installing a base does to a log what the entries that it stands for would have done, so it is
//! allowed exactly when a `Prepare` of those entries would be taken.

use super::{Replica, Status};
use crate::{NodeId, OpNumber, Position, ViewTable};

impl Replica {
    pub(super) fn on_trimmed(&mut self, base: OpNumber) {
        let allowed = self.log.base..=self.log.commit().op.min(self.log.synced().op);
        assert!(allowed.contains(&base), "a base at op {base} is not in {allowed:?}");
        self.log.base = base;
        let Status::Primary(primary) = &mut self.status else { return };
        // Such a read may now fail, which must not pass for a fault of our disk.
        let streams = primary.followers.iter_mut().filter_map(|f| f.stream.as_mut());
        for stream in streams.filter(|stream| stream.sent < base) {
            (stream.loading, stream.failed_load) = (None, None);
        }
    }

    /// The primary, if it no longer has the entries that this backup needs next.
    pub fn needs_base(&self) -> Option<NodeId> {
        let Status::Backup(backup) = &self.status else { return None };
        (backup.base > self.log.head().op).then(|| self.primary_id())
    }

    /// Whether this replica would now replace its log by a base at `position`, whose entries had
    /// `views`. The base must come from a peer whose [waiver](Self::waiver) began in the same view.
    pub fn accepts_base(&self, position: Position, views: &ViewTable) -> bool {
        self.views_through(position).is_some_and(|expected| expected == *views)
    }

    pub(super) fn on_installed(&mut self, base: Position) {
        let views = self.views_through(base);
        let views = views.unwrap_or_else(|| panic!("a base at {base:?} reached {:?}", self.status));
        let id = self.next_id();
        self.log.install(id, base, views);
        self.timers.appended_at = self.timers.now;
    }

    /// The views of the primary's log up to `base`, if a base there could be installed.
    fn views_through(&self, base: Position) -> Option<ViewTable> {
        let Status::Backup(backup) = &self.status else { return None };
        let head = self.log.head();
        let ready = self.log.cut.is_none() && self.journal.has_view(self.hard.view);
        // A base from before a reported loss may hold entries that this view has yet to commit.
        let fits =
            head.op < base.op && base.op <= backup.commit && head.end_offset <= base.end_offset;
        let mut views = backup.views.clone();
        views.cut(base.op);
        (ready && fits).then_some(views)
    }
}
