//! Compressed batches, from a producer to the disk and back.

use stamplog_proto::batch::{self, BatchBuilder, BatchHeader, Codec, Record};
use stamplog_proto::v1::stamplog_client::StamplogClient;
use stamplog_proto::v1::{
    ErrorCode, FetchPosition, FetchRequest, ProduceBatch, ProduceRequest, ReadRequest, produce_ack,
};

use crate::support::{Fixture, number, text};

#[test]
fn every_codec_is_stored_small_and_read_back_in_order() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("mixed");
    let part = text(0..5000);
    for codec in ["GZIP", "snappy", "lz4", "zstd"] {
        cluster.produce(&format!("mixed -z {codec}"), &part);
    }
    cluster.assert_holds("mixed", &part.repeat(4));
    assert_eq!(cluster.consume("mixed --from 5007 -n 2"), text(7..9));
    cluster.run("produce mixed -z zip").exits(2, &["zip", "snappy, lz4 or zstd"]);
    let report = cluster.json("bench -z lz4 --duration 100ms --batch 20 --consumers 1");
    assert!(report["records_per_s"].as_f64().unwrap() > 0.0, "{report}");

    cluster.terminate(0);
    let inspect = |flag| {
        let command = format!("inspect {} --topic mixed --json", cluster.data_dir(0).display());
        cluster.run(&format!("{command} {flag}")).succeeds().json_lines()
    };
    let stored: usize = inspect("--entries").iter().filter_map(|it| number(&it["bytes"])).sum();
    assert!(stored < part.len(), "{stored} bytes are stored for four times {}", part.len());
    assert_eq!(inspect("--records").len(), 20_000);
}

#[tokio::test]
async fn a_stream_keeps_its_order_across_codecs_and_refusals() {
    let mut cluster = Fixture::idle(1);
    cluster.start_all("--max-record-size 2MiB");
    cluster.create("orders");
    let address = format!("http://{}", cluster.ports().client(cluster.primary("orders")));
    let topic_id = cluster.json("topic describe orders")["id"].as_u64().unwrap();
    let mut stub = StamplogClient::connect(address).await.unwrap();

    let zeros = |bytes, codec| {
        let mut builder = BatchBuilder::new();
        builder.push(&Record { value: Some(vec![0; bytes].into()), ..Record::default() });
        let batch = batch::compress(&builder.finish(None), codec).unwrap();
        assert_eq!(BatchHeader::parse(&batch).unwrap().codec, codec);
        batch
    };
    let sent = [
        zeros(2 << 20, Codec::Gzip),
        zeros(1, Codec::None),
        zeros(3 << 20, Codec::Zstd),
        zeros(1000, Codec::Lz4),
    ];
    let batches = (0..).zip(sent.clone());
    let batches = batches.map(|(id, batch)| ProduceBatch {
        id,
        topic_id,
        partition: 0,
        batch,
        expected_offset: None,
    });
    let request = tokio_stream::once(ProduceRequest { batches: batches.collect() });
    let mut responses = stub.produce(request).await.unwrap().into_inner();
    let mut results = [None; 4];
    while let Some(response) = responses.message().await.unwrap() {
        for ack in response.acks {
            results[ack.id as usize] = ack.result.map(|result| match result {
                produce_ack::Result::BaseOffset(offset) => Ok(offset),
                produce_ack::Result::Error(error) => Err(error.code()),
            });
        }
    }
    assert_eq!(results, [Ok(0), Ok(1), Err(ErrorCode::RecordTooLarge), Ok(2)].map(Some));

    let positions = vec![FetchPosition::default()];
    let fetched = stub.fetch(FetchRequest { topic_id, positions, ..Default::default() }).await;
    let chunks = fetched.unwrap().into_inner().partitions.remove(0).chunks;
    assert!(chunks.iter().map(|chunk| &chunk.batch).eq([&sent[0], &sent[1], &sent[3]]));

    let request = ReadRequest { topic: "orders".into(), offset: 1, ..Default::default() };
    let records = stub.read(request).await.unwrap().into_inner().records;
    assert_eq!(records.iter().map(|it| it.value().len()).collect::<Vec<_>>(), [1, 1000]);
}
