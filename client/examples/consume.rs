//! Prints what the `produce` example wrote to the topic `orders`.
//!
//! `cargo run -p stamplog-client --example consume`

use stamplog_client::{Client, Error, Event, ReadRecord, ReaderOptions};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = std::env::var("STAMPLOG_URL").unwrap_or_else(|_| "stamplog://127.0.0.1".into());
    let client = Client::connect(&url).await?;

    // Without `until_end` the reader would go on to follow the topic.
    let mut reader = client.reader("orders", ReaderOptions::default().until_end(true)).await?;
    while let Some(event) = reader.next().await? {
        match event {
            Event::Record(ReadRecord { partition, offset, value, .. }) => {
                let value = value.unwrap_or_default();
                println!("{partition} {offset} {}", String::from_utf8_lossy(&value));
            }
            Event::Gap { partition, offsets, .. } => {
                eprintln!("records at {offsets:?} of partition {partition} may have been lost");
            }
            Event::Skipped { partition, offsets, .. } => {
                eprintln!("records at {offsets:?} of partition {partition} were not read");
            }
            _ => {}
        }
    }
    Ok(())
}
