//! The bytes of a group's configuration, in the journal and in the identity.

use bytes::BufMut;
use stamplog_vsr::{Configuration, Member, NodeId, Seat};

use crate::file_format::Fields;

const SEATS: [Seat; 4] = [Seat::Voter, Seat::Leaving, Seat::Joining, Seat::Observer];

pub(crate) fn encode(configuration: &Configuration, out: &mut Vec<u8>) {
    out.put_u64_le(configuration.epoch());
    out.put_u32_le(configuration.members().len() as u32);
    for Member { node, seat, since } in configuration.members() {
        out.put_u32_le(node.0);
        out.put_u8(SEATS.iter().position(|it| it == seat).expect("all are listed") as u8);
        out.put_u64_le(*since);
    }
    out.put_u8(configuration.is_joint().into());
    out.put_u64_le(configuration.past_wipes());
}

pub(crate) fn decode(fields: &mut Fields<'_>) -> Option<Configuration> {
    let member = |fields: &mut Fields<'_>| {
        let (node, seat) = (NodeId(fields.u32()?), *SEATS.get(usize::from(fields.u8()?))?);
        Some(Member { node, seat, since: fields.u64()? })
    };
    Configuration::from_parts(fields.u64()?, fields.list(member)?, fields.bool()?, fields.u64()?)
}
