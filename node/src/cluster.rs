//! Who the nodes of the cluster are, and which of them are up.

mod liveness;
mod pace;
pub(crate) mod protocol;
mod roster;
mod wire;

pub(crate) use liveness::{Liveness, PeerState};
pub(crate) use pace::Pace;
pub(crate) use roster::{Admission, NO_DIRECTORY, Roster, merge};
pub(crate) use wire::{
    MAX_NODE_IDS, check_card, configuration_from_wire, configuration_to_wire, decode_id,
    group_from_wire, group_to_wire, member_from_wire, member_to_wire,
};
