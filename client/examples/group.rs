//! Reads the topic `orders` as a member of the group `billing`. Start several, and they share it.
//!
//! `cargo run -p stamplog-client --example group`

use stamplog_client::{Client, Consumer, ConsumerEvent, ConsumerOptions, Error, ErrorCode};

const RECORDS_BETWEEN_COMMITS: u64 = 100;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = std::env::var("STAMPLOG_URL").unwrap_or_else(|_| "stamplog://127.0.0.1".into());
    let client = Client::connect(&url).await?;

    // Without `until_end` the consumer would go on to follow the topic.
    let options = ConsumerOptions::default().until_end(true);
    let mut consumer = client.join_group("billing", &["orders"], options).await?;
    let mut processed = 0_u64;
    while let Some(event) = consumer.next().await? {
        match event {
            ConsumerEvent::Record { record, .. } => {
                let value = record.value.unwrap_or_default();
                println!("{} {} {}", record.partition, record.offset, value.escape_ascii());
                processed += 1;
                if processed.is_multiple_of(RECORDS_BETWEEN_COMMITS) {
                    commit(&mut consumer).await?;
                }
            }
            // The next call of `next` hands these partitions over.
            ConsumerEvent::Revoked(_) => commit(&mut consumer).await?,
            other => eprintln!("{other:?}"),
        }
    }
    commit(&mut consumer).await?;
    consumer.close().await
}

async fn commit(consumer: &mut Consumer) -> Result<(), Error> {
    match consumer.commit().await {
        // The records will be delivered again, and the consumer joins again by itself.
        Err(error) if error.code() == Some(ErrorCode::Fenced) => Ok(()),
        result => result,
    }
}
