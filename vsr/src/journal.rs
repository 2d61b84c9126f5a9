//! Which of a replica's saved states have reached the disk.

use std::collections::VecDeque;

use crate::{HardState, Offset, View, WriteId};

#[derive(Debug)]
pub(crate) struct Journal {
    /// `None` until a new replica's first save is done.
    durable: Option<HardState>,
    saving: VecDeque<(WriteId, HardState)>,
}

impl Journal {
    pub(crate) fn new(durable: Option<HardState>) -> Self {
        Self { durable, saving: VecDeque::new() }
    }

    pub(crate) fn begin(&mut self, id: WriteId, state: HardState) {
        self.saving.push_back((id, state));
    }

    pub(crate) fn on_saved(&mut self, id: WriteId) {
        while let Some((_, state)) = self.saving.pop_front_if(|(saving, _)| *saving <= id) {
            self.durable = Some(state);
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.saving.is_empty()
    }

    pub(crate) fn shrink(&mut self) {
        self.saving.shrink_to_fit();
    }

    pub(crate) fn is_saved(&self, id: WriteId) -> bool {
        self.saving.front().is_none_or(|(oldest, _)| *oldest > id)
    }

    pub(crate) fn has_view(&self, view: View) -> bool {
        self.durable.is_some_and(|durable| durable.view == view)
    }

    /// Whether all of `state` that messages show would survive a crash.
    pub(crate) fn backs(&self, state: &HardState) -> bool {
        let shown = |state: &HardState| (state.view, state.log_view, state.suspicion, state.waiver);
        self.durable.is_some_and(|durable| shown(&durable) == shown(state))
    }

    /// The lowest ceiling that a restart could find. A raise counts once it is durable; a
    /// lowering counts at once, since it may reach the disk at any moment.
    pub(crate) fn ceiling(&self) -> Offset {
        let durable = self.durable.map_or(Offset(0), |state| state.ceiling);
        self.saving.iter().map(|(_, state)| state.ceiling).fold(durable, Offset::min)
    }
}
