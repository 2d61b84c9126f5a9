//! The count, against what prost makes of the same bytes.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use prost::Message;

use super::*;
use crate::peer::envelope::Body;
use crate::peer::{self, Envelope, Frame};
use crate::v1::{AppendRequest, Header, Record};

fn row(field: &str) -> usize {
    LIMITS.iter().position(|(name, _)| name.ends_with(field)).unwrap()
}

fn counted<M: Counted>(bytes: &[u8]) -> Result<Counts, Refusal> {
    let mut counts = [0; LIMITS.len()];
    count(M::FIELDS, &mut &*bytes, 0, &mut counts).map(|()| counts)
}

fn tally<'a>(lengths: impl Iterator<Item = (&'a str, usize)>) -> Counts {
    let mut counts = [0; LIMITS.len()];
    lengths.for_each(|(field, length)| counts[row(field)] += length);
    counts
}

fn in_append(request: &AppendRequest) -> Counts {
    let headers = request.records.iter().map(|record| (".Record.headers", record.headers.len()));
    tally(headers.chain([(".AppendRequest.records", request.records.len())]))
}

fn in_frame(frame: &Frame) -> Counts {
    let inner = frame.envelopes.iter().filter_map(|envelope| match envelope.body.as_ref()? {
        Body::Prepare(body) => Some((".Prepare.entries", body.entries.len())),
        Body::StartView(body) => Some((".StartView.views", body.views.len())),
        Body::DoViewChange(body) => Some((".DoViewChange.incarnations", body.incarnations.len())),
        Body::Recovery(body) => Some((".Recovery.incarnations", body.incarnations.len())),
        Body::RecoveryResponse(body) => {
            Some((".RecoveryResponse.incarnations", body.incarnations.len()))
        }
        _ => None,
    });
    let outer =
        [(".Frame.envelopes", frame.envelopes.len()), (".Frame.members", frame.members.len())];
    tally(inner.chain(outer))
}

fn appends() -> impl Strategy<Value = AppendRequest> {
    let record = (any::<Option<Vec<u8>>>(), 0..4usize, any::<Option<i64>>());
    let record = record.prop_map(|(value, headers, timestamp)| Record {
        value: value.map(Into::into),
        headers: vec![Header::default(); headers],
        timestamp,
        ..Record::default()
    });
    vec(record, 0..6).prop_map(|records| AppendRequest { records, ..AppendRequest::default() })
}

fn frames() -> impl Strategy<Value = Frame> {
    let numbers = || vec((any::<u64>(), 0..64).prop_map(|(number, shift)| number >> shift), 0..6);
    let entry = any::<Vec<u8>>()
        .prop_map(|payload| peer::Entry { payload: payload.into(), ..Default::default() });
    let body = prop_oneof![
        Just(Body::PrepareOk(Default::default())),
        vec(entry, 0..4)
            .prop_map(|entries| Body::Prepare(peer::Prepare { entries, ..Default::default() })),
        vec(any::<u64>().prop_map(|op| peer::ViewStart { view: 0, op }), 0..4)
            .prop_map(|views| Body::StartView(peer::StartView { views, ..Default::default() })),
        numbers().prop_map(|incarnations| {
            Body::DoViewChange(peer::DoViewChange { incarnations, ..Default::default() })
        }),
        numbers()
            .prop_map(|incarnations| Body::Recovery(peer::Recovery { incarnations, nonce: 1 })),
        numbers().prop_map(|incarnations| {
            Body::RecoveryResponse(peer::RecoveryResponse { incarnations, ..Default::default() })
        }),
    ];
    let envelope = (body, any::<u64>()).prop_map(|(body, view)| Envelope {
        body: Some(body),
        view,
        ..Envelope::default()
    });
    (vec(envelope, 0..6), 0..3usize).prop_map(|(envelopes, members)| Frame {
        envelopes,
        members: vec![peer::Member::default(); members],
        ..Frame::default()
    })
}

/// The count of a sound message is exact. Once it is damaged, prost allocates no more than was
/// counted, even on its way to an error.
fn agrees<M: Message + Counted + Default>(
    message: &M,
    damage: &[(Index, u8)],
    lengths: fn(&M) -> Counts,
) {
    let mut bytes = message.encode_to_vec();
    assert_eq!(counted::<M>(&bytes), Ok(lengths(message)));
    bytes.extend_from_within(..);
    for (at, byte) in damage {
        if !bytes.is_empty() {
            *at.get_mut(&mut bytes) = *byte;
        }
        let Ok(counts) = counted::<M>(&bytes) else { continue };
        let mut decoded = M::default();
        let _ = decoded.merge(&bytes[..]);
        assert!(lengths(&decoded).iter().zip(counts).all(|(&made, counted)| made <= counted));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn an_append_is_counted_as_it_decodes(request in appends(), damage in vec(any::<(Index, u8)>(), 8)) {
        agrees(&request, &damage, in_append);
    }

    #[test]
    fn a_frame_is_counted_as_it_decodes(frame in frames(), damage in vec(any::<(Index, u8)>(), 8)) {
        agrees(&frame, &damage, in_frame);
    }
}

#[test]
fn numbers_count_alike_whether_packed_or_not() {
    // Packed, unpacked, and unpacked behind a key of two bytes.
    for shard in [&[0x22, 1, 1][..], &[0x20, 1], &[0xa0, 0, 1]] {
        let (field, limit) = LIMITS[row(".Pong.shards")];
        assert_eq!(peer::Pong::decode(&shard.repeat(limit)[..]).unwrap().shards.len(), limit);
        assert_eq!(check::<peer::Pong>(&shard.repeat(limit)[..]), Ok(()));
        let why = check::<peer::Pong>(&shard.repeat(limit + 1)[..]).unwrap_err().message;
        assert!(why.contains(&format!("at most {limit} of {field}")), "{why}");
    }
}

#[test]
fn unknown_fields_of_every_wire_type_are_stepped_over() {
    // Each holds what would read as empty records.
    let mut bytes = vec![0x78, 0x1a];
    for (start, records) in [(&[0x79][..], 4), (&[0x7a, 6], 3), (&[0x7d], 2), (&[], 1)] {
        bytes.extend([start, &[0x1a, 0].repeat(records)].concat());
    }
    let request = AppendRequest::decode(&bytes[..]).unwrap();
    assert_eq!(request.records.len(), 1);
    assert_eq!(counted::<AppendRequest>(&bytes), Ok(in_append(&request)));
}

#[test]
fn what_cannot_be_counted_is_refused() {
    let group = [0x7b, 0x7c];
    let header_beyond_its_record = [0x1a, 2, 0x1a, 2, 0x1a, 0];
    for bytes in [&group[..], &header_beyond_its_record, &[0x1a, 1], &[0x1a], &[0x80; 11]] {
        assert_eq!(counted::<AppendRequest>(bytes), Err(Refusal::Malformed), "{bytes:x?}");
    }
}
