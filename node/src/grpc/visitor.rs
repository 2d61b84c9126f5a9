//! What the calls of one client's connection share.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use stamplog_proto::v1::Error;
use subtle::ConstantTimeEq;

use super::CONNECTION_WINDOW_BYTES;
use crate::broker::Caller;
use crate::memory::{Account, Lease, Side};

pub(super) struct Visitor {
    pub(super) account: Arc<Account>,
    /// The only answer that it gets.
    pub(super) refusal: Option<Error>,
    /// The last `authorization` that was right.
    login: Mutex<Option<(Vec<u8>, Caller)>>,
    /// The bodies' bytes that HTTP/2 has read, and no call has taken yet.
    unread: Lease,
    open_bodies: AtomicUsize,
}

impl Visitor {
    pub(super) fn new(account: Arc<Account>, refusal: Option<Error>) -> Self {
        let (unread, (login, open_bodies)) = (account.lease(Side::Requests), Default::default());
        Self { account, refusal, login, unread, open_bodies }
    }

    pub(super) fn has_logged_in(&self) -> bool {
        self.login.lock().unwrap().is_some()
    }

    /// A proxy may carry the calls of many users on one connection.
    pub(super) fn recall(&self, authorization: &[u8]) -> Option<Caller> {
        let login = self.login.lock().unwrap();
        login.as_ref().filter(|(known, _)| known.ct_eq(authorization).into()).map(|it| it.1)
    }

    pub(super) fn remember(&self, authorization: &[u8], caller: Caller) {
        *self.login.lock().unwrap() = Some((authorization.to_vec(), caller));
    }

    /// HTTP/2 silently drops what comes for a call that has ended. The count is therefore capped by
    /// what it can hold, and starts again whenever it is known to hold nothing.
    pub(super) fn on_data(&self, frame: &Lease) {
        let room = (CONNECTION_WINDOW_BYTES as usize).saturating_sub(self.unread.bytes());
        self.unread.take_over(frame, frame.bytes().min(room));
    }

    pub(super) fn open_body(self: &Arc<Self>) -> Unread {
        self.open_bodies.fetch_add(1, SeqCst);
        Unread(self.clone())
    }
}

/// Held by a request's body.
pub(super) struct Unread(Arc<Visitor>);

impl Unread {
    pub(super) fn lease(&self) -> &Lease {
        &self.0.unread
    }

    /// The body has taken all that HTTP/2 has for it.
    pub(super) fn on_drained(&self) {
        if self.0.open_bodies.load(SeqCst) == 1 {
            self.0.unread.clear();
        }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if self.0.open_bodies.fetch_sub(1, SeqCst) == 1 {
            self.0.unread.clear();
        }
    }
}
