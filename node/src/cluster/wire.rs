//! Converts nodes, groups and configurations to and from their protobuf form.

use bytes::Bytes;
use stamplog_proto::peer;
use stamplog_storage::{Card, GroupId, Member};
use stamplog_vsr::{Configuration, Incarnation, NodeId, Seat};

/// How many different ids a cluster can have in its life. It remembers those that are gone.
pub(crate) const MAX_NODE_IDS: usize = 1000;

/// Far above any real count of wipes, and low enough that no sum of them overflows.
pub(super) const MAX_INCARNATION: u64 = 1 << 32;

const MAX_ADDRESS_BYTES: usize = 300;
const MAX_RACK_BYTES: usize = 64;

pub(crate) fn group_to_wire(group: GroupId) -> peer::Group {
    peer::Group { topic: group.topic, partition: group.partition }
}

pub(crate) fn group_from_wire(group: peer::Group) -> GroupId {
    GroupId { topic: group.topic, partition: group.partition }
}

pub(super) fn encode_id(id: u128) -> Bytes {
    Bytes::copy_from_slice(&id.to_be_bytes())
}

pub(crate) fn decode_id(bytes: &[u8]) -> Option<u128> {
    bytes.try_into().ok().map(u128::from_be_bytes)
}

pub(crate) fn check_card(address: &str, rack: &str) -> Result<(), String> {
    let is_plain = |text: &str, most| text.len() <= most && !text.contains(char::is_control);
    match (is_plain(address, MAX_ADDRESS_BYTES), is_plain(rack, MAX_RACK_BYTES)) {
        (false, _) => Err(format!("a peer address is one line of up to {MAX_ADDRESS_BYTES} bytes")),
        (_, false) => Err(format!("a rack's name is one line of up to {MAX_RACK_BYTES} bytes")),
        _ => Ok(()),
    }
}

pub(crate) fn member_to_wire(member: &Member) -> peer::Member {
    let Card { revision, address, rack } = member.card.clone();
    peer::Member {
        node: member.node.0,
        directory: encode_id(member.directory),
        incarnation: member.incarnation.0,
        is_gone: member.is_gone,
        revision,
        address,
        rack,
    }
}

pub(crate) fn member_from_wire(member: &peer::Member) -> Option<Member> {
    let peer::Member { node, directory, incarnation, is_gone, revision, address, rack } =
        member.clone();
    check_card(&address, &rack).ok()?;
    ((1..MAX_INCARNATION).contains(&incarnation) && i32::try_from(node).is_ok()).then_some(Member {
        node: NodeId(node),
        directory: decode_id(&directory)?,
        incarnation: Incarnation(incarnation),
        is_gone,
        card: Card { revision, address, rack },
    })
}

pub(crate) fn configuration_to_wire(configuration: &Configuration) -> peer::Configuration {
    let seated = |member: &stamplog_vsr::Member| peer::Seated {
        node: member.node.0,
        since: member.since,
        seat: i32::from(match member.seat {
            Seat::Voter => peer::Seat::Voter,
            Seat::Leaving => peer::Seat::Leaving,
            Seat::Joining => peer::Seat::Joining,
            Seat::Observer => peer::Seat::Observer,
        }),
    };
    peer::Configuration {
        epoch: configuration.epoch(),
        members: configuration.members().iter().map(seated).collect(),
        is_joint: configuration.is_joint(),
        past_wipes: configuration.past_wipes(),
    }
}

pub(crate) fn configuration_from_wire(wire: &peer::Configuration) -> Option<Configuration> {
    let member = |seated: &peer::Seated| {
        let seat = match peer::Seat::try_from(seated.seat).ok()? {
            peer::Seat::Voter => Seat::Voter,
            peer::Seat::Leaving => Seat::Leaving,
            peer::Seat::Joining => Seat::Joining,
            peer::Seat::Observer => Seat::Observer,
        };
        Some(stamplog_vsr::Member { node: NodeId(seated.node), seat, since: seated.since })
    };
    let members = wire.members.iter().map(member).collect::<Option<_>>()?;
    Configuration::from_parts(wire.epoch, members, wire.is_joint, wire.past_wipes)
}
