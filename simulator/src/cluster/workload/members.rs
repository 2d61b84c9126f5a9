//! An operator who drains nodes, rebalances and changes the topic's replicas, through the faults.
//! Nodes that have left come back empty by themselves.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::RngExt;
use stamplog_client::{Client, ErrorCode, TopicSettings};
use tokio::time::sleep;

use super::{PAUSE, TOPIC, choices, connect, pause, persist};
use crate::cluster::disks::journal;
use crate::cluster::plan::up_to;
use crate::cluster::stage::Stage;

const REST: Duration = Duration::from_millis(2500);

/// It never returns.
pub(super) async fn reshape(stage: &Stage) {
    if stage.plan.founders.is_some() {
        let (client, random) = (connect(stage, 502).await, &mut choices(stage, 502));
        while stage.calm.run_until_cancelled(sleep(up_to(random, REST))).await.is_some() {
            let node = random.random_range(0..stage.plan.nodes as u32);
            let replicas = random.random_range(stage.plan.replicas..=stage.plan.nodes) as u32;
            let outcome = match random.random_range(0..10) {
                0..4 => client.decommission(node).await,
                4 => client.cancel_decommission(node).await,
                5..7 => client.rebalance().await,
                7 => client.cancel_rebalance().await,
                _ => client
                    .alter_topic(TOPIC, TopicSettings::default().replicas(replicas))
                    .await
                    .map(drop),
            };
            match outcome {
                // It does not know which nodes are members just now.
                Err(error) if error.code() != Some(ErrorCode::InvalidArgument) => {
                    pause(stage, &error).await
                }
                outcome => tracing::debug!("the operator's change of members: {outcome:?}"),
            }
        }
    }
    std::future::pending().await
}

/// Gives the topic its first number of replicas, and waits until the cluster is at rest.
pub(in crate::cluster) async fn settle(stage: &Stage) {
    let client = connect(stage, 503).await;
    let settings = TopicSettings::default().replicas(stage.plan.replicas as u32);
    loop {
        persist(stage, || client.alter_topic(TOPIC, settings.clone())).await;
        match unrest(stage, &client).await {
            Some(why) => tracing::debug!("the members are not at rest: {why}"),
            None => return,
        }
        sleep(5 * PAUSE).await;
    }
}

async fn unrest(stage: &Stage, client: &Client) -> Option<String> {
    let status = persist(stage, || client.cluster_status()).await;
    let moves = persist(stage, || client.moves()).await;
    if !status.healthy || status.nodes.len() < stage.plan.nodes || moves.rebalancing {
        return Some(format!("{} nodes, {:?}, {moves:?}", status.nodes.len(), status.problems));
    }
    let partitions = persist(stage, || client.describe_topic(TOPIC)).await.partitions;
    let journals: Vec<_> =
        stage.disks.iter().map(|disk| journal(disk).unwrap_or_default()).collect();
    let groups = stage.ledger.borrow().groups.clone();
    groups.iter().zip(partitions).find_map(|(group, state)| {
        let holders = (0..).zip(&journals).filter(|(_, it)| it.groups.contains_key(group));
        let holders: BTreeSet<u32> = holders.map(|(node, _)| node).collect();
        let is_placed =
            holders.len() == stage.plan.replicas && holders == state.replicas.into_iter().collect();
        (!is_placed).then(|| format!("group {group} has replicas on the nodes {holders:?}"))
    })
}
