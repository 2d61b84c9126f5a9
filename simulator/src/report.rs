//! How one seed went.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// How often each of some named things happened.
pub type Counters = BTreeMap<String, usize>;

/// How one seed went. This is a line of `--json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The seed.
    pub seed: u64,
    /// Whether every promise held.
    pub ok: bool,
    /// A [`TraceHash`] of all that happened. A replay gives the same one.
    pub trace_hash: String,
    /// How many records were acknowledged.
    pub acked: usize,
    /// How many of those are gone. `replicated` allows that after a quorum has lost power.
    pub lost: usize,
    /// How many times a group got a primary after its first view.
    pub view_changes: usize,
    /// How often each kind of fault was injected.
    pub faults: Counters,
    /// How often each rare path was reached.
    pub paths: Counters,
    /// The cluster and the topic.
    pub setup: String,
    /// The broken promises.
    pub violations: Vec<String>,
    /// The faults, views and acknowledgements, in order, which are shown if the seed fails. With
    /// [`Options::trace`](crate::Options::trace) it holds every event, and is always shown.
    #[serde(skip)]
    pub timeline: Vec<String>,
    /// What happened in a scenario, for people.
    #[serde(skip)]
    pub story: Vec<String>,
}

impl Report {
    /// Notes what `catch_unwind` caught.
    pub(crate) fn on_panic(&mut self, panic: &(dyn Any + Send)) {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("see above");
        self.violations.push(format!("a panic: {text}"));
    }
}

/// 64-bit FNV-1a, which unlike the standard library's hashers is the same in every Rust release.
#[derive(Clone, Copy, Debug)]
pub struct TraceHash(u64);

impl Default for TraceHash {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl TraceHash {
    /// Adds `bytes` to what is hashed.
    pub fn add(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
}

impl fmt::Display for TraceHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_fnv_1a() {
        let mut hash = TraceHash::default();
        hash.add(b"foo");
        hash.add(b"bar");
        assert_eq!(hash.to_string(), "85944171f73967e8");
    }
}
