//! Keeps a node's logs whole. `scrub` looks for holes, `mend` fills them, and `lend` is the peer's
//! side of that. All three run beside the shards, which only prepare their disk jobs.

mod lend;
mod mend;
mod scrub;

pub(crate) use lend::lend;
pub(crate) use mend::mend;
pub(crate) use scrub::scrub;
