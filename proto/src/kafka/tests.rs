//! Holds every served version against another implementation, and feeds the decoder damage.

use std::fmt::Debug;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request as Theirs};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;

const SAMPLES: usize = 20;

pub(super) trait Visitor {
    fn visit<C: Call + Debug + PartialEq, T: Theirs>(&mut self)
    where
        C::Response: Debug + PartialEq;
}

fn seeded() -> TestRng {
    TestRng::deterministic_rng(RngAlgorithm::ChaCha)
}

fn body(mut frame: Frame) -> Bytes {
    assert_eq!(frame.get_u32() as usize, frame.remaining());
    frame.copy_to_bytes(frame.remaining())
}

/// Their decoder takes all of `bytes`, and their encoder gives them back.
fn assert_same<H, M>(bytes: &Bytes, version: i16, what: &str)
where
    H: Decodable + Encodable,
    M: Decodable + Encodable + HeaderVersion,
{
    let (mut input, mut output) = (bytes.clone(), BytesMut::new());
    let header_version = M::header_version(version);
    let header = H::decode(&mut input, header_version).expect(what);
    header.encode(&mut output, header_version).expect(what);
    M::decode(&mut input, version).expect(what).encode(&mut output, version).expect(what);
    assert_eq!(output, bytes, "{what}");
}

struct Judge(TestRng);

impl Visitor for Judge {
    fn visit<C: Call + Debug + PartialEq, T: Theirs>(&mut self)
    where
        C::Response: Debug + PartialEq,
    {
        let (api, random) = (C::API, &mut || self.0.next_u64());
        assert_eq!(api.key, T::KEY);
        assert!(*api.versions.end() <= T::VERSIONS.max);
        for version in api.versions.clone().flat_map(|version| [version; SAMPLES]) {
            let what = format!("{} {version}", api.name);
            let request = body(encode_request(version, 9, "me", &C::sample(version, random)));
            let (head, _) = decode_request(request.clone()).expect(&what);
            assert_eq!(head, Head { api, version, correlation_id: 9, client_id: "me".into() });

            let sample = C::Response::sample(version, random);
            let response = body(encode_response(&head, &sample));
            assert_eq!(decode_response::<C>(version, response.clone()), Ok((9, sample)), "{what}");
            // They have dropped the oldest versions, as Kafka 4 has.
            if version >= T::VERSIONS.min {
                assert_same::<RequestHeader, T>(&request, version, &what);
                assert_same::<ResponseHeader, T::Response>(&response, version, &what);
            }
        }
    }
}

#[test]
fn every_served_version_has_the_layout_that_another_implementation_gives_it() {
    api::for_each(&mut Judge(seeded()));
}

struct Vandal {
    random: TestRng,
    refused: usize,
}

impl Visitor for Vandal {
    fn visit<C: Call + Debug + PartialEq, T: Theirs>(&mut self) {
        let random = &mut || self.random.next_u64();
        for version in C::API.versions.clone().flat_map(|version| [version; SAMPLES]) {
            let whole = body(encode_request(version, 9, "me", &C::sample(version, random)));
            let cut = whole.slice(..random() as usize % whole.len());
            assert_eq!(decode_request(cut), Err(Malformed::Short.into()));
            for _ in 0..10 {
                let mut bytes = whole.to_vec();
                for _ in 0..=random() % 3 {
                    let at = random() as usize % bytes.len().min(100);
                    bytes[at] = [0, 0x7f, 0x80, 0xff, random() as u8][random() as usize % 5];
                }
                self.refused += usize::from(decode_request(bytes.into()).is_err());
            }
        }
    }
}

#[test]
fn a_request_that_is_cut_is_refused_and_a_damaged_one_never_panics() {
    let mut vandal = Vandal { random: seeded(), refused: 0 };
    api::for_each(&mut vandal);
    assert!(vandal.refused > 1000, "only {} were refused", vandal.refused);
}

#[test]
fn a_length_is_not_believed() {
    let head = b"\0\x03\0\x01\0\0\0\x07\xff\xff";
    let decode = |body: &[u8]| decode_request([head, body].concat().into()).map(drop);
    assert_eq!(decode(&i32::MAX.to_be_bytes()), Err(Malformed::TooMany.into()));
    assert_eq!(decode(&(MAX_ELEMENTS as u32).to_be_bytes()), Err(Malformed::Short.into()));
    assert_eq!(decode(b"\0\0\0\x01\x7f\xffab"), Err(Malformed::Short.into()));
    assert_eq!(decode(b"\0\0\0\x01\0\x02ab"), Ok(()));
}

#[test]
fn unknown_tagged_fields_are_skipped() {
    let bytes = b"\0\x12\0\x03\0\0\0\x07\0\x01c\x01\x09\x02xy\x02a\x02b\x01\x05\x01z";
    let (_, request) = decode_request(Bytes::from_static(bytes)).unwrap();
    let expected = ApiVersionsRequest { software_name: "a".into(), software_version: "b".into() };
    assert_eq!(request, Request::ApiVersions(expected));
}
