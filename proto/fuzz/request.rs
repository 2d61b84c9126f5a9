//! Any bytes as a Kafka request. libFuzzer watches for panics, hangs and large allocations.

#![no_main]

use bytes::Bytes;
use stamplog_proto::kafka::decode_request;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = decode_request(Bytes::copy_from_slice(input));
});
