//! The client API, as a caller with nothing but generated stubs sees it.

use bytes::Bytes;
use stamplog_proto::batch::{self, BatchBuilder};
use stamplog_proto::peer::peer_client::PeerClient;
use stamplog_proto::peer::{Envelope, Frame};
use stamplog_proto::v1::stamplog_client::StamplogClient;
use stamplog_proto::v1::{
    AppendRequest, Error, ErrorCode, FetchPosition, FetchRequest, Header, ProduceBatch,
    ProduceRequest, ProducerSequence, ReadRequest, Record, produce_ack,
};
use stamplog_tests::PATIENCE;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::support::Fixture;

async fn channel(cluster: &Fixture, node: usize) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{}", cluster.ports().client(node)));
    endpoint.unwrap().timeout(PATIENCE).connect().await.unwrap()
}

/// A cluster of one whose topic `orders` has a primary, and a stub for it.
async fn orders(node_flags: &str) -> (Fixture, StamplogClient<Channel>) {
    let mut cluster = Fixture::idle(1);
    cluster.start_all(node_flags);
    cluster.create("orders");
    let stub = StamplogClient::new(channel(&cluster, cluster.primary("orders")).await);
    (cluster, stub)
}

fn append(topic: &str, value: impl Into<Bytes>) -> AppendRequest {
    let records = vec![Record { value: Some(value.into()), ..Record::default() }];
    AppendRequest { topic: topic.into(), records, ..AppendRequest::default() }
}

#[tokio::test]
async fn plain_records_are_appended_once_and_read_back() {
    let (cluster, mut stub) = orders("").await;
    cluster.produce("orders", "first\n");
    let record = Record {
        key: Some("key".into()),
        value: Some("second".into()),
        headers: vec![Header { name: "empty".into(), value: None }],
        timestamp: Some(42),
        offset: 0,
    };
    let request = AppendRequest {
        topic: "orders".into(),
        partition: 0,
        records: vec![record.clone()],
        producer: Some(ProducerSequence { producer_id: 7, ..Default::default() }),
        expected_offset: None,
    };
    for _ in 0..2 {
        assert_eq!(stub.append(request.clone()).await.unwrap().into_inner().base_offset, 1);
    }

    let read = ReadRequest { topic: "orders".into(), offset: 1, ..ReadRequest::default() };
    let response = stub.read(read).await.unwrap().into_inner();
    assert_eq!(response.records, [Record { offset: 1, ..record }]);
    assert_eq!(response.next_offset, 2);
    assert_eq!(cluster.consume("orders"), "first\nsecond\n");
}

#[tokio::test]
async fn the_server_refuses_what_a_client_would_not_send() {
    let (cluster, mut stub) = orders("--max-record-size 64KiB").await;
    let other_partition = AppendRequest { partition: 1, ..append("orders", "x") };
    let oversized = append("orders", vec![0; (64 << 10) + 1]);
    for (request, status_code, code) in [
        (append("missing", "x"), Code::NotFound, ErrorCode::UnknownTopic),
        (append("../x", "x"), Code::InvalidArgument, ErrorCode::InvalidArgument),
        (other_partition, Code::NotFound, ErrorCode::UnknownPartition),
        (oversized, Code::InvalidArgument, ErrorCode::RecordTooLarge),
    ] {
        let status = stub.append(request).await.unwrap_err();
        let error = Error::from_status(&status).expect("a Stamplog error");
        assert_eq!((status.code(), error.code()), (status_code, code), "{status}");
    }
    assert_eq!(cluster.consume("orders"), "");
}

#[track_caller]
fn assert_too_many(status: &Status, limit: usize, field: &str) {
    let error = Error::from_status(status).expect("a Stamplog error");
    assert_eq!((status.code(), error.code()), (Code::InvalidArgument, ErrorCode::InvalidArgument));
    assert!(status.message().contains(&format!("at most {limit} of stamplog.{field}")), "{status}");
}

#[tokio::test]
async fn repeated_fields_are_taken_up_to_their_limits_and_no_further() {
    let (cluster, mut stub) = orders("").await;
    let topic_id = cluster.json("topic describe orders")["id"].as_u64().unwrap();
    let empty = |records, headers| {
        let record = Record { headers: vec![Header::default(); headers], ..Record::default() };
        AppendRequest { records: vec![record; records], ..append("orders", "") }
    };
    let status = stub.append(empty(100_001, 0)).await.unwrap_err();
    assert_too_many(&status, 100_000, "v1.AppendRequest.records");
    let status = stub.append(empty(11, 9091)).await.unwrap_err();
    assert_too_many(&status, 100_000, "v1.Record.headers");

    let positions = vec![FetchPosition::default(); 10_001];
    let mut fetch = FetchRequest { topic_id, positions, ..FetchRequest::default() };
    let status = stub.fetch(fetch.clone()).await.unwrap_err();
    assert_too_many(&status, 10_000, "v1.FetchRequest.positions");
    fetch.positions.pop();
    stub.fetch(fetch).await.unwrap();

    let request = ProduceRequest { batches: vec![ProduceBatch::default(); 50_001] };
    let mut responses = stub.produce(tokio_stream::once(request)).await.unwrap().into_inner();
    assert_too_many(&responses.message().await.unwrap_err(), 50_000, "v1.ProduceRequest.batches");

    let address = format!("http://{}", cluster.ports().peer(0));
    let frame = Frame { envelopes: vec![Envelope::default(); 200_001], ..Frame::default() };
    let mut peer = PeerClient::connect(address).await.unwrap();
    let status = peer.replicate(tokio_stream::once(frame)).await.unwrap_err();
    assert_too_many(&status, 200_000, "peer.v1.Frame.envelopes");

    assert_eq!(stub.append(empty(100_000, 1)).await.unwrap().into_inner().base_offset, 0);
    assert_eq!(stub.append(empty(1, 0)).await.unwrap().into_inner().base_offset, 100_000);
}

#[tokio::test]
async fn a_batch_with_a_wrong_checksum_is_refused_and_the_next_is_taken() {
    let (cluster, mut stub) = orders("").await;
    let topic_id = cluster.json("topic describe orders")["id"].as_u64().unwrap();
    let mut builder = BatchBuilder::new();
    builder.push(&batch::Record { value: Some("pay 100".into()), ..batch::Record::default() });
    let sound = builder.finish(None);
    let mut damaged = sound.to_vec();
    damaged[sound.len() - 2] ^= 1;

    let requests = [(0, damaged.into()), (1, sound)].map(|(id, batch)| ProduceRequest {
        batches: vec![ProduceBatch { id, topic_id, partition: 0, batch, expected_offset: None }],
    });
    let mut responses = stub.produce(tokio_stream::iter(requests)).await.unwrap().into_inner();
    let mut results = [None, None];
    while results.contains(&None) {
        for ack in responses.message().await.unwrap().expect("an answer to each batch").acks {
            results[ack.id as usize] = ack.result;
        }
    }

    let Some(produce_ack::Result::Error(error)) = &results[0] else { panic!("{results:?}") };
    assert_eq!(error.code(), ErrorCode::CorruptBatch);
    assert!(error.message.contains("checksum"), "{}", error.message);
    assert_eq!(results[1], Some(produce_ack::Result::BaseOffset(0)));
    assert_eq!(cluster.consume("orders"), "pay 100\n");
}

#[tokio::test]
async fn a_backup_names_the_primary() {
    let cluster = Fixture::healthy(3);
    cluster.create("orders");
    cluster.produce("orders", "first\n");
    cluster.run("cluster status --wait 1m").succeeds();
    let primary = cluster.primary("orders");

    let mut stub = StamplogClient::new(channel(&cluster, (primary + 1) % 3).await);
    let status = stub.append(append("orders", "second")).await.unwrap_err();
    let error = Error::from_status(&status).expect("a Stamplog error");
    assert_eq!(error.code(), ErrorCode::NotPrimary);
    assert_eq!(error.primary.unwrap().address, cluster.ports().client(primary));
}

#[tokio::test]
async fn health_and_reflection_answer() {
    let cluster = Fixture::healthy(1);
    let channel = channel(&cluster, 0).await;
    let health = HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await;
    assert_eq!(health.unwrap().into_inner().status(), ServingStatus::Serving);

    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut reflection = ServerReflectionClient::new(channel);
    let responses = reflection.server_reflection_info(tokio_stream::once(request)).await;
    let response = responses.unwrap().into_inner().message().await.unwrap().unwrap();
    let Some(MessageResponse::ListServicesResponse(list)) = response.message_response else {
        panic!("{response:?}");
    };
    for name in ["stamplog.v1.Stamplog", "stamplog.v1.Groups"] {
        assert!(list.service.iter().any(|service| service.name == name), "{list:?}");
    }
}
