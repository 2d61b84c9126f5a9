//! One user cannot act on another's affairs by guessing their ids.

use stamplog_proto::batch::{BatchBuilder, Part, ProducerStamp};
use stamplog_proto::v1::*;
use stamplog_tests::wait_for;

use super::grpc::Grpc;
use super::support::*;
use crate::kafka_support::record;
use crate::support::Fixture;

#[test]
fn a_writer_of_a_topic_cannot_bring_it_into_a_stranger_s_transaction() {
    let (cluster, admin) = Fixture::secure(1, "");
    let topic_id = admin.add_topic("orders");
    let owner = admin.add_user(user("ann", &["write topic orders", "write transaction ann"]));
    let stranger = admin.add_user(user("bob", &["write topic orders", "write transaction bob"]));
    let (owner, stranger) = (cluster.grpc(0, &owner.token), cluster.grpc(0, &stranger.token));
    let open = OpenProducerRequest { transactional_id: "ann".into(), session_id: 1, timeout_ms: 0 };
    wait_for("a coordinator", || owner.try_call("Transactions/OpenProducer", &open).ok());
    let opened: OpenProducerResponse = owner.call("Transactions/OpenProducer", &open);
    let Transaction { producer_id: id, epoch, .. } = opened.transaction.unwrap();

    let mut builder = BatchBuilder::new();
    builder.push(&record("in ann's name", 1));
    let stamp = ProducerStamp { id, epoch: epoch as i16, sequence: 0 };
    let batch = builder.finish_as(Part::Records, Some(stamp));
    let write =
        ProduceRequest { batches: vec![ProduceBatch { topic_id, batch, ..Default::default() }] };
    let refusal = |caller: &Grpc| match caller
        .call::<ProduceResponse>("Stamplog/Produce", &write)
        .acks
        .remove(0)
        .result
    {
        Some(produce_ack::Result::Error(error)) => Some(error.code()),
        _ => None,
    };
    assert_eq!(refusal(&stranger), DENIED);
    assert_eq!(refusal(&owner), None);
}

#[test]
fn users_who_choose_the_same_request_id_and_entropy_get_tokens_of_their_own() {
    let (cluster, admin) = Fixture::secure(1, "");
    let poor =
        CreateTokenRequest { entropy: vec![0; 32].into(), request_id: 1, ..token_of("", "ci") };
    for name in ["ann", "bob"] {
        let caller = cluster.grpc(0, &admin.add_user(user(name, &[])).token);
        let token = caller.add_token(&poor);
        assert_eq!(caller.add_token(&poor), token, "a retry tells it again");
        assert_eq!(caller.with(&token).describe_user("").name, name);
        assert!(!token.contains("AAAAAAAA"), "{token}");
    }
}
