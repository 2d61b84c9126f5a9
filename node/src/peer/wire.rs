//! Converts the protocol's messages to and from their protobuf form.
//!
//! Whatever decodes is well formed: its entries match their checksums, and its numbers are small
//! enough that no arithmetic on them overflows.

use bytes::Bytes;
use stamplog_proto::peer::{self as wire, envelope};
use stamplog_storage::{GroupId, entry_format};
use stamplog_vsr::{
    Body, Entry, Incarnation, Lack, MAX_MEMBERS, Message, Offer, Offset, OpNumber, Prepare,
    PrepareOk, Standing, StartView, Suspicion, Trust, View, ViewStart, ViewTable, Vote, Waiver,
};

use crate::cluster::{
    configuration_from_wire, configuration_to_wire, group_from_wire, group_to_wire,
};

/// A message, and the group that it is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Addressed {
    pub(crate) group: GroupId,
    pub(crate) message: Message,
}

pub(crate) fn encode(Addressed { group, message }: Addressed) -> wire::Envelope {
    let numbers = |incarnations: Vec<Incarnation>| incarnations.iter().map(|i| i.0).collect();
    let body = match message.body {
        Body::Prepare(prepare) => envelope::Body::Prepare(wire::Prepare {
            after: prepare.after.0,
            entries: prepare.entries.into_iter().map(encode_entry).collect(),
            commit: prepare.commit.0,
            base: prepare.base.0,
            round: prepare.round,
            lull: prepare.lull,
        }),
        Body::PrepareOk(ok) => envelope::Body::PrepareOk(wire::PrepareOk {
            received: ok.received.0,
            acknowledged: ok.acknowledged.map(|op| op.0),
            round: ok.round,
            missed: ok.missed,
            trust: i32::from(match ok.trust {
                Trust::Suspect => wire::Trust::Suspect,
                Trust::Copying => wire::Trust::Copying,
                Trust::Trusted => wire::Trust::Trusted,
            }),
            willing: ok.willing,
            full: ok.full,
            asleep: ok.asleep,
        }),
        Body::StartViewChange(standing) => envelope::Body::StartViewChange(wire::StartViewChange {
            standing: Some(encode_standing(standing)),
        }),
        Body::DoViewChange(vote) => envelope::Body::DoViewChange(wire::DoViewChange {
            standing: Some(encode_standing(vote.standing)),
            nonce: vote.nonce,
            incarnations: numbers(vote.incarnations),
        }),
        Body::StartView(start) => envelope::Body::StartView(wire::StartView {
            start: start.start.0,
            views: encode_views(&start.views),
            pardon: start.pardon,
        }),
        Body::Recovery { nonce, incarnations } => {
            envelope::Body::Recovery(wire::Recovery { nonce, incarnations: numbers(incarnations) })
        }
        Body::RecoveryResponse { nonce, head, incarnations } => {
            envelope::Body::RecoveryResponse(wire::RecoveryResponse {
                nonce,
                head: head.map(|op| op.0),
                incarnations: numbers(incarnations),
            })
        }
        Body::Wake => envelope::Body::Wake(wire::Nothing {}),
        Body::Configuration(it) => envelope::Body::Configuration(configuration_to_wire(&it)),
    };
    wire::Envelope {
        group: Some(group_to_wire(group)),
        epoch: message.epoch,
        view: message.view.0,
        waiver: encode_waiver(message.waiver),
        body: Some(body),
    }
}

pub(crate) fn encode_views(views: &ViewTable) -> Vec<wire::ViewStart> {
    views.rows().iter().map(|row| wire::ViewStart { view: row.view.0, op: row.op.0 }).collect()
}

pub(crate) fn decode_views(rows: Vec<wire::ViewStart>) -> Result<ViewTable, String> {
    let row = |row: wire::ViewStart| ViewStart { view: View(row.view), op: OpNumber(row.op) };
    let views = ViewTable::from_rows(rows.into_iter().map(row).collect());
    views.ok_or_else(|| "a table of views is out of order".to_owned())
}

pub(crate) fn encode_entry(entry: Entry) -> wire::Entry {
    let header = Bytes::copy_from_slice(&entry_format::encode_header(&entry));
    wire::Entry { header, payload: entry.payload }
}

fn encode_standing(standing: Standing) -> wire::Standing {
    wire::Standing {
        rank_view: standing.rank_view.0,
        head: standing.head.0,
        log_view: standing.log_view.0,
        certain: standing.certain.0,
        ceiling: standing.ceiling.0,
        suspicion: encode_suspicion(standing.suspicion).into(),
        willing: standing.willing,
        connected: standing.connected,
    }
}

pub(crate) fn encode_suspicion(suspicion: Option<Suspicion>) -> wire::Suspicion {
    match suspicion {
        None => wire::Suspicion::None,
        Some(Suspicion::Tail) => wire::Suspicion::Tail,
        Some(Suspicion::Damaged) => wire::Suspicion::Damaged,
        Some(Suspicion::Wiped) => wire::Suspicion::Wiped,
        Some(Suspicion::Overruled) => wire::Suspicion::Overruled,
    }
}

pub(crate) fn encode_waiver(waiver: Waiver) -> Option<wire::Waiver> {
    let Waiver { view, excused, keeps_uncommitted } = waiver;
    let encoded = wire::Waiver { view: view.0, excused, keeps_uncommitted };
    (waiver != Waiver::default()).then_some(encoded)
}

pub(crate) fn decode_waiver(waiver: Option<wire::Waiver>) -> Result<Waiver, String> {
    let wire::Waiver { view, excused, keeps_uncommitted } = waiver.unwrap_or_default();
    Ok(Waiver { view: View(bounded(view)?), excused, keeps_uncommitted })
}

pub(crate) fn decode(envelope: wire::Envelope) -> Result<Addressed, String> {
    let op = |number| bounded(number).map(OpNumber);
    let body = match envelope.body.ok_or("a message is of no known kind")? {
        envelope::Body::Prepare(prepare) => Body::Prepare(Prepare {
            after: op(prepare.after)?,
            entries: decode_entries(prepare.entries)?,
            commit: op(prepare.commit)?,
            base: op(prepare.base)?,
            round: bounded(prepare.round)?,
            lull: prepare.lull,
        }),
        envelope::Body::PrepareOk(ok) => Body::PrepareOk(PrepareOk {
            received: op(ok.received)?,
            acknowledged: ok.acknowledged.map(op).transpose()?,
            round: bounded(ok.round)?,
            missed: ok.missed,
            trust: match wire::Trust::try_from(ok.trust).map_err(|error| error.to_string())? {
                wire::Trust::Suspect => Trust::Suspect,
                wire::Trust::Copying => Trust::Copying,
                wire::Trust::Trusted => Trust::Trusted,
            },
            willing: ok.willing,
            full: ok.full,
            asleep: ok.asleep,
        }),
        envelope::Body::StartViewChange(pre_vote) => {
            Body::StartViewChange(decode_standing(pre_vote.standing)?)
        }
        envelope::Body::DoViewChange(vote) => Body::DoViewChange(Vote {
            standing: decode_standing(vote.standing)?,
            nonce: vote.nonce,
            incarnations: decode_incarnations(vote.incarnations)?,
        }),
        envelope::Body::StartView(start) => {
            let views = decode_views(start.views)?;
            Body::StartView(StartView { start: op(start.start)?, views, pardon: start.pardon })
        }
        envelope::Body::Recovery(recovery) => Body::Recovery {
            nonce: recovery.nonce,
            incarnations: decode_incarnations(recovery.incarnations)?,
        },
        envelope::Body::RecoveryResponse(response) => Body::RecoveryResponse {
            nonce: response.nonce,
            head: response.head.map(op).transpose()?,
            incarnations: decode_incarnations(response.incarnations)?,
        },
        envelope::Body::Wake(_) => Body::Wake,
        envelope::Body::Configuration(it) => Body::Configuration(
            configuration_from_wire(&it).ok_or("a configuration is impossible")?,
        ),
    };
    Ok(Addressed {
        group: group_from_wire(envelope.group.ok_or("a message names no group")?),
        message: Message {
            epoch: envelope.epoch,
            view: View(bounded(envelope.view)?),
            waiver: decode_waiver(envelope.waiver)?,
            body,
        },
    })
}

pub(crate) fn decode_entries(entries: Vec<wire::Entry>) -> Result<Vec<Entry>, String> {
    let entries =
        entries.into_iter().map(|entry| entry_format::decode(&entry.header, entry.payload));
    entries.collect::<Result<_, _>>().map_err(|error| format!("an entry is damaged: {error}"))
}

pub(crate) fn encode_offer(offer: Offer) -> wire::Offer {
    wire::Offer {
        entries: offer.entries.into_iter().map(encode_entry).collect(),
        commit: offer.commit.0,
        otherwise: i32::from(match offer.otherwise {
            Lack::Unknown => wire::Lack::Unknown,
            Lack::Lost => wire::Lack::Lost,
            Lack::NeverSynced => wire::Lack::NeverSynced,
            Lack::Leads => wire::Lack::Leads,
        }),
    }
}

pub(crate) fn decode_offer(offer: wire::Offer) -> Result<Offer, String> {
    let otherwise = match offer.otherwise() {
        wire::Lack::Unknown => Lack::Unknown,
        wire::Lack::Lost => Lack::Lost,
        wire::Lack::NeverSynced => Lack::NeverSynced,
        wire::Lack::Leads => Lack::Leads,
    };
    Ok(Offer { commit: OpNumber(offer.commit), entries: decode_entries(offer.entries)?, otherwise })
}

fn decode_standing(standing: Option<wire::Standing>) -> Result<Standing, String> {
    let standing = standing.ok_or("a vote describes no log")?;
    let suspicion = wire::Suspicion::try_from(standing.suspicion);
    Ok(Standing {
        rank_view: View(bounded(standing.rank_view)?),
        head: OpNumber(bounded(standing.head)?),
        log_view: View(bounded(standing.log_view)?),
        certain: OpNumber(bounded(standing.certain)?),
        ceiling: Offset(bounded(standing.ceiling)?),
        suspicion: match suspicion.map_err(|error| error.to_string())? {
            wire::Suspicion::None => None,
            wire::Suspicion::Tail => Some(Suspicion::Tail),
            wire::Suspicion::Damaged => Some(Suspicion::Damaged),
            wire::Suspicion::Wiped => Some(Suspicion::Wiped),
            wire::Suspicion::Overruled => Some(Suspicion::Overruled),
        },
        willing: standing.willing,
        connected: standing.connected,
    })
}

fn decode_incarnations(numbers: Vec<u64>) -> Result<Vec<Incarnation>, String> {
    if numbers.len() > MAX_MEMBERS {
        return Err(format!("a message lists {} replicas", numbers.len()));
    }
    numbers.into_iter().map(|number| bounded(number).map(Incarnation)).collect()
}

fn bounded(number: u64) -> Result<u64, String> {
    if number < 1 << 61 { Ok(number) } else { Err(format!("the number {number} is out of range")) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use prost::Message as _;
    use stamplog_vsr::EntryKind;

    use stamplog_vsr::{NodeId, Step};

    use super::*;

    fn samples() -> Vec<Addressed> {
        let payload = Bytes::from_static(b"a batch");
        let entry = Entry {
            op: OpNumber(4),
            view: View(2),
            kind: EntryKind::Data,
            base_offset: Offset(10),
            end_offset: Offset(12),
            append_time_ms: 5,
            max_timestamp_ms: 6,
            checksum: entry_format::checksum(&payload),
            payload,
        };
        let standing = Standing {
            rank_view: View(1),
            head: OpNumber(9),
            log_view: View(2),
            certain: OpNumber(7),
            ceiling: Offset(99),
            suspicion: Some(Suspicion::Damaged),
            willing: true,
            connected: true,
        };
        let incarnations = vec![Incarnation(1), Incarnation(3)];
        let views =
            ViewTable::from_rows(vec![ViewStart { view: View(1), op: OpNumber(1) }]).unwrap();
        let (after, commit, received) = (OpNumber(3), OpNumber(2), OpNumber(4));
        let group = stamplog_vsr::Configuration::new(1, vec![NodeId(4), NodeId(2)]).unwrap();
        let step = Step::Begin { leaving: Some(NodeId(4)), joining: Some(NodeId(9)) };
        let moving = group.after(step, 6, false, Incarnation(1)).unwrap();
        let bodies = [
            Body::Prepare(Prepare {
                after,
                entries: vec![entry],
                commit,
                base: OpNumber(2),
                round: 8,
                lull: true,
            }),
            Body::PrepareOk(PrepareOk {
                received,
                acknowledged: Some(OpNumber(0)),
                round: 8,
                missed: true,
                trust: Trust::Copying,
                willing: false,
                full: true,
                asleep: true,
            }),
            Body::StartViewChange(Standing { suspicion: None, ..standing }),
            Body::DoViewChange(Vote {
                standing,
                nonce: u64::MAX,
                incarnations: incarnations.clone(),
            }),
            Body::StartView(StartView { start: after, views, pardon: Some(0) }),
            Body::Recovery { nonce: 5, incarnations: incarnations.clone() },
            Body::RecoveryResponse { nonce: 5, head: Some(OpNumber(0)), incarnations },
            Body::Wake,
            Body::Configuration(moving),
        ];
        let group = GroupId { topic: 3, partition: 1 };
        let waiver = Waiver { view: View(1), excused: 6, keeps_uncommitted: true };
        bodies
            .map(|body| Addressed {
                group,
                message: Message { epoch: 6, view: View(2), waiver, body },
            })
            .into()
    }

    #[test]
    fn every_kind_of_message_survives_the_wire() {
        for sample in samples() {
            let bytes = encode(sample.clone()).encode_to_vec();
            assert_eq!(decode(wire::Envelope::decode(&bytes[..]).unwrap()), Ok(sample));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_changed_byte_never_gives_a_changed_entry(kind in 0..8usize, at: usize, flip in 1..=255u8) {
            let sample = samples().swap_remove(kind);
            let mut bytes = encode(sample.clone()).encode_to_vec();
            let at = at % bytes.len();
            bytes[at] ^= flip;
            let decoded = wire::Envelope::decode(&bytes[..]).ok().and_then(|e| decode(e).ok());
            if let (Some(Body::Prepare(got)), Body::Prepare(sent)) =
                (decoded.map(|addressed| addressed.message.body), sample.message.body)
            {
                prop_assert!(got.entries.is_empty() || got.entries == sent.entries);
            }
        }
    }
}
