//! Two nodes that lose only each other both keep their quorums, and so all that they lead.

use stamplog_client::{
    Client, ConsumerEvent, ConsumerOptions, Error, Record, TopicSettings, TransactionOptions,
};

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::trouble::Trouble;

const TOPIC: &str = "spread";
const PARTITIONS: u32 = 3;
/// Enough for their names to meet every coordinator.
const NAMES: u32 = 16;

pub(super) fn detour(s: &mut Script<'_>) -> Outcome {
    s.call(async |client| {
        client.create_topic(TOPIC, TopicSettings::default().partitions(PARTITIONS)).await?;
        client.transactional_producer("first", TransactionOptions::default()).await?.close().await
    })?;
    s.await_health()?;
    s.impose("cut-link", "nodes 1 and 2 reach only node 0", [Trouble::Cut(1, 2)]);
    s.cluster.run_for(3 * SECOND)?;
    for number in 1..=NAMES {
        let read = s.call(async move |client| {
            write_everywhere(&client, &format!("writer-{number}")).await?;
            read_all(&client, &format!("reader-{number}")).await
        })?;
        if read != number * PARTITIONS {
            return s.expect(false, &format!("reader {number} gets all records, and not {read}"));
        }
    }
    let went_round = s.reached("call-passed-on") > 0;
    s.expect(went_round, "transactions and auto-commits of all partitions go through node 0")?;
    s.lift("the link is back");
    s.await_health()?;
    s.write(10).map(drop)
}

async fn write_everywhere(client: &Client, name: &str) -> Result<(), Error> {
    let mut producer = client.transactional_producer(name, TransactionOptions::default()).await?;
    let mut transaction = producer.begin().await?;
    for partition in 0..PARTITIONS {
        transaction.send(TOPIC, Record::new("x").partition(partition)).await?;
    }
    transaction.commit().await
}

async fn read_all(client: &Client, name: &str) -> Result<u32, Error> {
    let options = ConsumerOptions::default().auto_commit(true).until_end(true);
    let (mut consumer, mut count) = (client.lone_consumer(name, TOPIC, options).await?, 0);
    while let Some(event) = consumer.next().await? {
        count += u32::from(matches!(event, ConsumerEvent::Record { .. }));
    }
    Ok(count)
}
