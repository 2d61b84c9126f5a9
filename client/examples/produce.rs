//! Writes a thousand records to the topic `orders`, which it creates if need be.
//!
//! `cargo run -p stamplog-client --example produce`

use stamplog_client::{Client, Error, ErrorCode, ProducerOptions, Record, TopicSettings};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = std::env::var("STAMPLOG_URL").unwrap_or_else(|_| "stamplog://127.0.0.1".into());
    let client = Client::connect(&url).await?;
    match client.create_topic("orders", TopicSettings::default().partitions(4)).await {
        Err(error) if error.code() != Some(ErrorCode::TopicExists) => return Err(error),
        _ => {}
    }
    let producer = client.producer("orders", ProducerOptions::default()).await?;

    // Awaiting a delivery gives one record's place in the log.
    let ack = producer.send(Record::new("opened").header("source", "example")).await?.await?;
    println!("the first record is at offset {} of partition {}", ack.offset, ack.partition);

    // For speed, send without waiting, and flush at the end.
    for n in 1..1000 {
        producer
            .send(Record::new(format!("order {n}")).key(format!("customer {}", n % 10)))
            .await?;
    }
    producer.flush().await?;
    println!("all 1000 records are acknowledged");
    Ok(())
}
