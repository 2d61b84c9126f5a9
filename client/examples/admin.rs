//! Shows the cluster's health, then creates, describes and deletes a topic.
//!
//! `cargo run -p stamplog-client --example admin`

use stamplog_client::{Client, Durability, Error, TopicSettings};

const TOPIC: &str = "admin-example";

#[tokio::main]
async fn main() -> Result<(), Error> {
    let url = std::env::var("STAMPLOG_URL").unwrap_or_else(|_| "stamplog://127.0.0.1".into());
    let client = Client::connect(&url).await?;

    let status = client.cluster_status().await?;
    println!("{} nodes, healthy: {}", status.nodes.len(), status.healthy);
    for problem in &status.problems {
        println!("problem: {problem}");
    }

    let settings = TopicSettings::default().partitions(3).durability(Durability::Persisted);
    client.create_topic(TOPIC, settings).await?;
    for topic in client.list_topics().await? {
        println!("{}: {} partitions, {}", topic.name, topic.partitions, topic.durability);
    }
    for partition in client.describe_topic(TOPIC).await?.partitions {
        println!("partition {} is on the nodes {:?}", partition.id, partition.replicas);
    }
    client.delete_topic(TOPIC).await
}
