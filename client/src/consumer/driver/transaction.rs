//! A consumer's part in a transaction: it offers its position, and is told the outcome.

use stamplog_proto::v1::CommitRequest;

use super::{Driver, Role};
use crate::consumer::state::Commit;
use crate::moment::Moment;
use crate::{Error, ErrorCode, ErrorKind};

pub(crate) struct Offer {
    commits: Vec<Commit>,
    pub(crate) requests: Vec<CommitRequest>,
}

impl Driver {
    /// `spoiled_at` is the last write of a transaction that was not committed.
    pub(crate) fn offer(&mut self, spoiled_at: Moment) -> Result<Offer, Error> {
        self.check_no_offer()?;
        if self.options.auto_commit {
            return Err(Error::invalid(
                "a consumer with auto-commit cannot commit in a transaction",
            ));
        }
        if self.state.has_forfeited || self.failure.is_some() {
            let why = format!(
                "the transaction is aborted, because {} has lost a partition that it has read from",
                self.name()
            );
            return Err(self.failure.clone().unwrap_or(Error::aborted(why)));
        }
        if spoiled_at > self.rewound_at && self.state.has_unstored_records() {
            return Err(Error::aborted(format!(
                "the transaction is aborted, because {} was not rewound after an earlier one was, \
                 whose input would be skipped",
                self.name()
            )));
        }
        let commits = self.state.uncommitted(None);
        self.has_offered = !commits.is_empty();
        Ok(Offer { requests: self.coordinator.prepare(&self.sessions, &commits), commits })
    }

    pub(crate) fn on_transaction(&mut self, offer: &Offer, result: &Result<(), Error>) {
        match result {
            Ok(()) => self.state.on_committed(&offer.commits),
            Err(error) if error.kind() == ErrorKind::Unknown => self.abandon_offer(),
            Err(_) => self.go_back(),
        }
        self.has_offered = false;
    }

    pub(crate) fn rewind(&mut self) {
        self.abandon_offer();
        self.go_back();
    }

    fn go_back(&mut self) {
        self.rewound_at = Moment::now();
        if self.failure.is_none() && !self.options.auto_commit {
            let changes = self.state.rewind();
            self.carry_out(&changes);
        }
    }

    /// What the application has made of its records may be stored already, or may never be.
    pub(super) fn check_no_offer(&mut self) -> Result<(), Error> {
        if !self.has_offered {
            return Ok(());
        }
        self.abandon_offer();
        let why =
            format!("a transaction's commit was cancelled, so {} has to read again", self.name());
        Err(self.failure.clone().unwrap_or(Error::aborted(why)))
    }

    /// Nobody knows what is stored, as after a commit that was cancelled. A new membership is told,
    /// and the end of this one keeps the transaction from storing anything later.
    pub(super) fn abandon_offer(&mut self) {
        if !std::mem::take(&mut self.has_offered) {
            return;
        }
        let why =
            format!("a transaction may have stored the position of {}; open it again", self.name());
        self.on_error(match self.role {
            Role::Lone => Error::new(ErrorKind::Invalid, why),
            _ => Error::coded(ErrorCode::Fenced, why),
        });
        (self.state.has_forfeited, self.rewound_at) = (false, Moment::now());
    }
}
