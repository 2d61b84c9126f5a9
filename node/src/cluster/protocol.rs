//! The versions of the peer protocol. Nodes of different releases work together while they have one
//! in common, which lets a cluster be upgraded a node at a time.

use std::ops::RangeInclusive;

use stamplog_proto::peer::Sender;

/// Those that this release speaks. One that adds a message or a command raises the end, and sends it
/// only to a node that speaks that version, or proposes it only once all nodes do.
pub(crate) const VERSIONS: RangeInclusive<u32> = 1..=1;

/// Refuses a sender with which this node has no version in common.
pub(crate) fn check(sender: &Sender) -> Result<(), String> {
    check_against(VERSIONS, sender)
}

fn check_against(own: RangeInclusive<u32>, sender: &Sender) -> Result<(), String> {
    let Sender { node, oldest_format: oldest, format: latest, .. } = *sender;
    if own.contains(&latest.min(*own.end())) && oldest <= latest.min(*own.end()) {
        return Ok(());
    }
    Err(format!(
        "node {node} speaks versions {oldest} to {latest} of the peer protocol, and this node {} to \
         {}; upgrade {} first, through the releases between them",
        own.start(),
        own.end(),
        if latest < *own.start() { "that node" } else { "this node" },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_work_together_while_they_share_a_version() {
        let meet = |oldest_format, format| {
            check_against(3..=4, &Sender { oldest_format, format, ..Sender::default() })
        };
        assert_eq!([meet(2, 3), meet(4, 5), meet(1, 9)], [Ok(()), Ok(()), Ok(())]);
        assert!(meet(1, 2).unwrap_err().contains("upgrade that node"));
        assert!(meet(5, 6).unwrap_err().contains("upgrade this node"));
    }
}
