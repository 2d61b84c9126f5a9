use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::task::Waker;

use bytes::Bytes;
use http_body::{Body as _, Frame};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tonic::Code;

use super::*;
use crate::limits::LIMITS;
use crate::v1::{ProduceBatch, ProduceRequest};

struct Frames(VecDeque<Frame<Bytes>>);

impl http_body::Body for Frames {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Poll::Ready(self.0.pop_front().map(Ok))
    }
}

fn body(data: impl IntoIterator<Item = Bytes>, status: Option<Status>) -> Body {
    let trailers = status.map(|status| {
        let mut trailers = http::HeaderMap::new();
        status.add_header(&mut trailers).unwrap();
        Frame::trailers(trailers)
    });
    Body::new(Frames(data.into_iter().map(Frame::data).chain(trailers).collect()))
}

fn at_once<T>(future: impl Future<Output = T>) -> T {
    let Poll::Ready(output) = pin!(future).poll(&mut Context::from_waker(Waker::noop())) else {
        panic!("it has nothing to wait for")
    };
    output
}

fn sent(requests: Vec<ProduceRequest>) -> Vec<Bytes> {
    let mut body = outbound::request(tokio_stream::iter(requests));
    let next = || at_once(std::future::poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)));
    std::iter::from_fn(next).map(|frame| frame.unwrap().into_data().unwrap()).collect()
}

fn received(data: Vec<Bytes>, limit: usize) -> Result<Vec<ProduceRequest>, Status> {
    let mut inbound = Inbound::of_request(body(data, None), limit);
    std::iter::from_fn(|| at_once(inbound.message()).transpose()).collect()
}

fn request(lengths: &[usize]) -> ProduceRequest {
    let batch = |&length: &usize| ProduceBatch {
        id: length as u64,
        batch: (0..length).map(|at| (at % 251) as u8).collect(),
        ..ProduceBatch::default()
    };
    ProduceRequest { batches: lengths.iter().map(batch).collect() }
}

#[test]
fn a_large_batch_is_never_copied() {
    let original = request(&[10, LARGE_BYTES, 20, 3 * LARGE_BYTES]);
    let arrived = received(sent(vec![original.clone()]), usize::MAX).unwrap().remove(0);
    assert_eq!(arrived, original);
    for large in [1, 3] {
        assert_eq!(arrived.batches[large].batch.as_ptr(), original.batches[large].batch.as_ptr());
    }
}

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    let refusal = |data: &[u8]| received(vec![Bytes::copy_from_slice(data)], 1 << 20).unwrap_err();
    assert_eq!(refusal(b"\0\xff\xff\xff\xff").code(), Code::OutOfRange);
    assert_eq!(refusal(b"\x01\0\0\0\0").message(), "a message is compressed");
    assert_eq!(refusal(b"\0\0").message(), "the stream ends inside a message");
    assert_eq!(refusal(b"\0\0\0\0\x02\x08").message(), "the stream ends inside a message");
    assert_eq!(refusal(b"\0\0\0\0\x02\x0a\x05").code(), Code::InvalidArgument);

    let (field, limit) = LIMITS.iter().find(|row| row.0.ends_with("Request.batches")).unwrap();
    let crowded = sent(vec![request(&vec![0; limit + 1])]).concat();
    assert!(refusal(&crowded).message().contains(field));
}

#[test]
fn an_answer_counts_only_if_its_status_is_ok() {
    let answer = |count, status| {
        let mut response = tonic::Response::new(ProduceRequest::default());
        hold(response.extensions_mut(), body(sent(vec![request(&[7]); count]), status));
        at_once(take_answer(response, 100)).map_err(|status| status.code())
    };
    assert_eq!(answer(1, Some(Status::ok(""))), Ok(request(&[7])));
    assert_eq!(answer(1, Some(Status::aborted(""))), Err(Code::Aborted));
    assert_eq!(answer(0, Some(Status::aborted(""))), Err(Code::Aborted));
    assert_eq!(answer(1, None), Err(Code::Unknown));
    assert_eq!(answer(0, Some(Status::ok(""))), Err(Code::Internal));
    assert_eq!(answer(2, Some(Status::ok(""))), Err(Code::Internal));
}

#[test]
fn trailers_with_broken_details_are_harmless() {
    let broken = || {
        let fields = [(Status::GRPC_STATUS, "10"), (Status::GRPC_STATUS_DETAILS, "!")];
        let trailers = fields.map(|(name, value)| (name, http::HeaderValue::from_static(value)));
        Body::new(Frames([Frame::trailers(trailers.into_iter().collect())].into()))
    };
    let end = |mut inbound: Inbound<ProduceRequest>| {
        at_once(inbound.message()).map_err(|status| status.code())
    };
    assert_eq!(end(Inbound::of_request(broken(), 100)), Ok(None));
    assert_eq!(end(Inbound::of_response(broken(), 100)), Err(Code::Aborted));
}

fn lengths() -> impl Strategy<Value = usize> {
    prop_oneof![0..8usize, 0..20_000usize, LARGE_BYTES - 2..2 * LARGE_BYTES]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() })]

    #[test]
    fn messages_are_plain_grpc_and_arrive_however_the_frames_are_cut(
        requests in prop::collection::vec(prop::collection::vec(lengths(), 0..4), 0..4),
        cuts in prop::collection::vec(lengths(), 0..12),
    ) {
        let requests: Vec<_> = requests.iter().map(|lengths| request(lengths)).collect();
        let plain = |it: &ProduceRequest| {
            [&[0][..], &(it.encoded_len() as u32).to_be_bytes(), &it.encode_to_vec()].concat()
        };
        let mut wire = Bytes::from(sent(requests.clone()).concat());
        prop_assert!(wire == requests.iter().flat_map(plain).collect::<Vec<_>>());

        let mut frames: Vec<_> = cuts.iter().map(|&cut| wire.split_to(cut.min(wire.len()))).collect();
        frames.push(wire);
        prop_assert!(received(frames, usize::MAX).unwrap() == requests);
    }

    #[test]
    fn damage_decodes_as_it_would_in_one_piece(at: usize, flip in 1..=255u8) {
        let mut frames = sent(vec![request(&[3, LARGE_BYTES, 2, LARGE_BYTES])]);
        let small = 2 * (at % 2);
        let mut damaged = frames[small].to_vec();
        let skipped = if small == 0 { inbound::PREFIX_BYTES } else { 0 };
        let at = skipped + at / 2 % (damaged.len() - skipped);
        damaged[at] ^= flip;
        frames[small] = damaged.into();
        let whole = received(vec![frames.concat().into()], usize::MAX).ok();
        prop_assert!(received(frames, usize::MAX).ok() == whole);
    }
}
