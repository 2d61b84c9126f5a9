//! Turns each record of `orders` into one of `invoices` and one of `shipments`, exactly once, however
//! often it or a node is killed. Start several under different names, and they share the work.
//!
//! `cargo run -p stamplog-client --example transaction clerk-1`

use stamplog_client::{
    Client, Consumer, ConsumerEvent, ConsumerOptions, Error, ErrorKind, Record, TransactionOptions,
    TransactionalProducer,
};

const ORDERS_IN_A_TRANSACTION: usize = 100;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1).ok_or("usage: transaction NAME")?;
    let url = std::env::var("STAMPLOG_URL").unwrap_or_else(|_| "stamplog://127.0.0.1".into());
    let client = Client::connect(&url).await?;

    // This aborts whatever an earlier run of the same name has left open.
    let mut producer = client.transactional_producer(&name, TransactionOptions::default()).await?;
    // To follow the topic instead, put `tokio::time::timeout` around `next`, which is
    // cancel-safe, and commit when that time is up.
    let options = ConsumerOptions::default().until_end(true);
    let mut orders = client.join_group("clerks", &["orders"], options).await?;
    loop {
        match process_some(&mut producer, &mut orders).await {
            Ok(true) => {}
            Ok(false) => return Ok(orders.close().await?),
            // The consumer goes back to its stored position, which fits the output in any case.
            Err(error) if matches!(error.kind(), ErrorKind::Retry | ErrorKind::Unknown) => {
                eprintln!("{error}");
                orders.rewind();
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// One transaction. Gives whether there may be more orders.
async fn process_some(
    producer: &mut TransactionalProducer,
    orders: &mut Consumer,
) -> Result<bool, Error> {
    let (mut transaction, mut has_more) = (producer.begin().await?, true);
    for _ in 0..ORDERS_IN_A_TRANSACTION {
        match orders.next().await? {
            Some(ConsumerEvent::Record { record, .. }) => {
                let order = record.value.unwrap_or_default();
                for (topic, verb) in [("invoices", "bill "), ("shipments", "ship ")] {
                    let value = [verb.as_bytes(), &order].concat();
                    transaction.send(topic, Record::new(value)).await?;
                }
            }
            // Commit before the next call of `next`, which hands revoked partitions over.
            Some(_) => break,
            None => {
                has_more = false;
                break;
            }
        }
    }
    transaction.commit_with(orders).await?;
    Ok(has_more)
}
