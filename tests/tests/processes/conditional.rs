//! Appends that depend on where a partition ends.

use stamplog_proto::v1::stamplog_client::StamplogClient;
use stamplog_proto::v1::{AppendRequest, ProducerSequence, Record};
use stamplog_tests::wait_until;

use crate::support::{Fixture, text};

#[test]
fn produce_writes_only_at_the_expected_offset_and_tells_the_real_end() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.produce("t --expect-offset 0", text(0..20_000));
    for wrong in [0, 19_999, 20_001] {
        cluster.feed(&format!("produce t --expect-offset {wrong}"), "x\n").exits(1, &["20000"]);
    }
    cluster.run("produce t --expect-offset 3").exits(1, &["20000"]);
    cluster.run("produce t --expect-offset 20000").succeeds();
    cluster.assert_holds("t", &text(0..20_000));

    let mut overtaken = cluster.spawn("produce t --expect-offset 20000 --print-acks");
    overtaken.write(b"mine\n");
    wait_until("its line", || overtaken.lines_printed() == 1);
    cluster.produce("t", "theirs\n");
    overtaken.write(b"too late\n");
    overtaken.finish().exits(1, &["line 2", "20002", "not written"]);
    cluster.assert_holds("t --from 20000", "mine\ntheirs\n");

    cluster.create("wide --partitions 2");
    cluster.feed("produce wide --expect-offset 0", "x\n").exits(2, &["--partition"]);
    cluster.produce("wide --expect-offset 0 -p 1 --transaction", "x\n");
    cluster.assert_holds("wide -p 1", "x\n");
}

#[test]
fn one_of_many_writers_at_the_same_offset_wins() {
    let cluster = Fixture::healthy(3);
    cluster.create("t");
    let mut writers: Vec<_> =
        (0..6).map(|_| cluster.spawn("produce t --expect-offset 0")).collect();
    for (number, writer) in writers.iter_mut().enumerate() {
        writer.write(format!("{number}\n").as_bytes());
    }
    let outcomes = writers.into_iter().map(|writer| writer.finish().status.success());
    let winners: Vec<_> = outcomes.enumerate().filter(|it| it.1).map(|it| it.0).collect();
    assert_eq!(winners.len(), 1, "{winners:?}");
    cluster.assert_holds("t", &format!("{}\n", winners[0]));
}

#[tokio::test]
async fn the_retry_of_an_append_that_succeeded_succeeds_after_a_restart() {
    let mut cluster = Fixture::healthy(1);
    cluster.create_led("t");
    let address = format!("http://{}", cluster.ports().client(0));
    let append = async |producer_id| {
        let request = AppendRequest {
            topic: "t".into(),
            records: vec![Record { value: Some("x".into()), ..Default::default() }],
            producer: Some(ProducerSequence { producer_id, ..Default::default() }),
            expected_offset: Some(0),
            ..Default::default()
        };
        let mut stub = StamplogClient::connect(address.clone()).await.unwrap();
        stub.append(request).await.map(|answer| answer.into_inner().base_offset)
    };
    assert_eq!(append(7).await.unwrap(), 0);
    cluster.produce("t", "y\n");
    cluster.kill(0);
    cluster.start_all("");
    cluster.primary("t");
    assert_eq!(append(7).await.unwrap(), 0);
    let conflict = append(8).await.unwrap_err();
    assert!(conflict.message().contains("offset 2"), "{conflict}");
    cluster.assert_holds("t", "x\ny\n");
}

#[tokio::test]
async fn a_batch_at_a_wrong_offset_is_refused_whole_and_the_producer_goes_on() {
    use stamplog_client::{Client, ErrorCode, ProducerOptions, Record};

    let cluster = Fixture::healthy(1);
    cluster.create("t");
    let client = Client::connect(&cluster.url()).await.unwrap();
    let producer = client.producer("t", ProducerOptions::default()).await.unwrap();
    let send = async |offset, values: [&'static str; 2]| {
        producer.send_batch_at(0, offset, &values.map(Record::new)).await?.await
    };
    assert_eq!(send(0, ["a", "b"]).await.unwrap().offset, 0);
    let conflict = send(1, ["x", "y"]).await.unwrap_err();
    assert_eq!(conflict.code(), Some(ErrorCode::OffsetConflict));
    assert_eq!(conflict.end_offset(), Some(2));
    assert_eq!(send(2, ["c", "d"]).await.unwrap().offset, 2);
    cluster.assert_holds("t", "a\nb\nc\nd\n");
}
