//! This node's recent failures to write, sync or open a file.
//!
//! Such a failure sends a group through elections and waits. A refusal that told only of the state
//! of the moment would hide the one thing that an operator can mend.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use stamplog_proto::v1::Error;
use stamplog_storage::GroupId;
use stamplog_vsr::NodeId;
use tokio::time::Instant;

/// A success does not end a fault: a group that fails at every record may well win its elections.
const RECENT: Duration = Duration::from_secs(5);

/// The latest fault of each group, and under `None` that of the whole node.
#[derive(Default)]
pub(crate) struct Faults(Mutex<BTreeMap<Option<GroupId>, (Instant, String)>>);

impl Faults {
    /// `group` is `None` for what groups share, such as a journal.
    pub(crate) fn note(&self, group: Option<GroupId>, failure: &str) {
        let mut known = self.0.lock().unwrap();
        for key in [group, None] {
            known.insert(key, (Instant::now(), failure.to_owned()));
        }
    }

    pub(crate) fn forget_old(&self, now: Instant) {
        self.0.lock().unwrap().retain(|_, (at, _)| now < *at + RECENT);
    }

    /// Adds the group's fault to a refusal, or else the node's: all groups draw on the same space
    /// and descriptors, and one may wait behind the failing jobs of others.
    pub(crate) fn explain(&self, own: NodeId, group: GroupId, mut refusal: Error) -> Error {
        let known = self.0.lock().unwrap();
        if let Some((_, failure)) = known.get(&Some(group)).or_else(|| known.get(&None)) {
            refusal.fault = format!("node {own}: {failure}");
            refusal.message = format!("{}; {}", refusal.message, refusal.fault);
        }
        refusal
    }
}

#[cfg(test)]
mod tests {
    use stamplog_proto::v1::ErrorCode;

    use super::*;

    #[test]
    fn a_refusal_names_its_groups_fault_or_else_the_nodes_while_that_is_recent() {
        let faults = Faults::default();
        let group = |partition| GroupId { topic: 1, partition };
        let refusal = |partition| {
            let electing = Error::new(ErrorCode::Unavailable, "electing");
            faults.explain(NodeId(2), group(partition), electing)
        };
        let before = Instant::now();
        faults.note(Some(group(0)), "no descriptor");
        faults.note(None, "no space");
        faults.forget_old(before);
        assert_eq!(refusal(0).message, "electing; node 2: no descriptor");
        assert_eq!(refusal(1).fault, "node 2: no space");

        faults.forget_old(Instant::now() + RECENT);
        assert_eq!(refusal(0), Error::new(ErrorCode::Unavailable, "electing"));
    }
}
