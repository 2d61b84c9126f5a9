//! Who the nodes of the cluster are, and which of them are up.

mod liveness;
mod roster;

pub(crate) use liveness::{Liveness, PeerState};
pub(crate) use roster::{
    Admission, NO_DIRECTORY, Roster, decode_id, member_from_wire, member_to_wire,
};
