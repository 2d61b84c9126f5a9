//! Asks the broker what a connection may do, in the names of its stream.

use std::sync::{Arc, Mutex};

use stamplog_proto::name::DEFAULT_STREAM;
use stamplog_proto::v1::{Error, ErrorCode, Right};

use super::Session;
use crate::broker::{Broker, Caller, Permit, Visit};
use crate::machine::Object;
use crate::memory::Account;

// Kafka's operations.
pub(super) const ALL: i8 = 2;
pub(super) const READ: i8 = 3;
pub(super) const WRITE: i8 = 4;
pub(super) const CREATE: i8 = 5;
pub(super) const DESCRIBE: i8 = 8;
const DESCRIBE_CONFIGS: i8 = 10;
const IDEMPOTENT_WRITE: i8 = 12;

impl Session {
    pub(super) async fn open(
        broker: Arc<Broker>,
        caller: Caller,
        account: &Arc<Account>,
    ) -> Result<Self, Error> {
        let permit = broker.permit(caller).await?;
        let (stream, peer, visit) =
            (home(&permit).to_owned(), account.from, Visit::new(caller, account));
        let (is_confirmed, openings) = Default::default();
        Ok(Self { broker, visit, permit: Mutex::new(permit), stream, peer, is_confirmed, openings })
    }

    /// Before each request. A failure closes the connection, and the client's next login says why.
    pub(super) async fn renew(&self) -> Result<(), Error> {
        let permit = self.broker.permit(self.visit.caller).await?;
        if home(&permit) != self.stream {
            return Err(Error::new(ErrorCode::Unauthenticated, "its user has a new home stream"));
        }
        *self.permit.lock().unwrap() = permit;
        Ok(())
    }

    pub(super) fn permit(&self) -> Permit {
        self.permit.lock().unwrap().clone()
    }

    fn check(&self, right: Right, object: Object) -> Result<(), Error> {
        self.permit.lock().unwrap().check(right, object)
    }

    pub(super) fn check_cluster(&self, right: Right) -> Result<(), Error> {
        self.check(right, Object::CLUSTER)
    }

    pub(super) fn check_topic(&self, right: Right, name: &str) -> Result<(), Error> {
        self.check(right, Object::topic(&self.stream, name))
    }

    /// The stream and the name by which the broker knows a group.
    pub(super) fn group<'a>(
        &'a self,
        right: Right,
        name: &'a str,
    ) -> Result<(&'a str, &'a str), Error> {
        self.check(right, Object::group(&self.stream, name)).map(|()| (&*self.stream, name))
    }

    /// The same for a transactional id.
    pub(super) fn transactional<'a>(
        &'a self,
        right: Right,
        name: &'a str,
    ) -> Result<(&'a str, &'a str), Error> {
        self.check(right, Object::transaction(&self.stream, name)).map(|()| (&*self.stream, name))
    }

    pub(super) fn sees_topic(&self, name: &str) -> bool {
        self.permit.lock().unwrap().sees(Object::topic(&self.stream, name))
    }

    /// Those of the operations, given as bits, that the connection may do to `object`.
    pub(super) fn operations(&self, all: i32, object: Object) -> i32 {
        let permit = self.permit();
        let is_allowed = |&operation: &i8| match operation {
            READ => permit.allows(Right::Read, object),
            WRITE => permit.allows(Right::Write, object),
            CREATE => permit.allows(Right::Create, object),
            DESCRIBE | DESCRIBE_CONFIGS => permit.sees(object),
            IDEMPOTENT_WRITE => true,
            _ => permit.allows(Right::Manage, object),
        };
        all & (READ..=IDEMPOTENT_WRITE).filter(is_allowed).map(|it| 1 << it).sum::<i32>()
    }
}

fn home(permit: &Permit) -> &str {
    permit.user().map_or(DEFAULT_STREAM, |user| &user.home_stream)
}
