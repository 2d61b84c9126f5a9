//! What the cluster is doing.

use serde_json::{Value, json};
use stamplog_client::ClusterStatus;
use stamplog_proto::v1::ClusterStatusRequest;
use stamplog_storage::GroupId;

use super::call::{Answer, Call, Nothing};
use super::refusal::Refusal;
use super::sites;
use crate::broker::Caller;
use crate::notation::json;

/// The console asks twice a second.
const LISTED_PARTITIONS: usize = 2_000;

/// It works without a quorum, like the status that an operator logs in for.
pub(super) async fn about(call: Call, routes: Vec<String>) -> Answer {
    call.query::<Nothing>()?;
    let permit = call.broker.last_permit(call.visit.caller)?;
    let stand_in = (call.visit.caller == Caller::Operator).then_some("admin");
    let consoles = sites::consoles(&call.context).into_iter();
    call.ok(&json!({
        "node": call.context.id().0,
        "version": env!("CARGO_PKG_VERSION"),
        "user": permit.user().map(|user| &*user.name).or(stand_in),
        "consoles": consoles.map(|(node, url)| json!({"node": node.0, "url": url})).collect::<Value>(),
        "routes": routes,
    }))
}

impl Call {
    /// For a request that has no parameters, and may show anything in the cluster but records.
    pub(super) async fn admit_observer(&self) -> Result<(), Refusal> {
        self.query::<Nothing>()?;
        Ok(self.admit(&ClusterStatusRequest {}).await.map(drop)?)
    }
}

pub(super) async fn status(call: Call) -> Answer {
    call.admit_observer().await?;
    call.ok(&json::cluster(&ClusterStatus::from_answer(call.broker.cluster_status().await)))
}

pub(super) async fn activity(call: Call) -> Answer {
    call.admit_observer().await?;
    let (glance, catalog) = (call.broker.glance().await, call.broker.catalog());
    let nodes = glance.nodes.iter().map(|(node, traffic)| {
        let traffic = traffic.map(|it| {
            json!({
                "written_records": it.written_records,
                "written_bytes": it.written_bytes,
                "read_records": it.read_records,
                "read_bytes": it.read_bytes,
            })
        });
        json!({"id": node.0, "up": traffic.is_some(), "traffic": traffic})
    });
    let (mut topics, mut total) = (Vec::new(), 0);
    for topic in catalog.topics() {
        let mut partitions = Vec::new();
        for group in topic.groups() {
            total += 1;
            if total <= LISTED_PARTITIONS {
                let primary = glance.primary(group);
                let voters = topic.configuration(group.partition).voters();
                let replicas = || voters.iter();
                partitions.push(json!({
                    "id": group.partition,
                    "primary": primary.map(|(node, _)| node.0),
                    "view": primary.map(|(_, it)| it.view).or_else(|| glance.replicas(group).map(|(_, it)| it.view).max()),
                    "replicas": replicas().map(|node| node.0).collect::<Value>(),
                    "absent": replicas().filter(|&&it| !glance.is_sound(group, it)).map(|node| node.0).collect::<Value>(),
                    "end_offset": primary.map(|(_, it)| it.end_offset),
                }));
            }
        }
        if !partitions.is_empty() {
            topics.push(json!({"stream": topic.name.stream(), "name": topic.name.topic(), "partitions": partitions}));
        }
    }
    call.ok(&json!({
        "age_ms": glance.taken_at.elapsed().as_millis() as u64,
        "controller": glance.primary(GroupId::METADATA).map(|(node, _)| node.0),
        "nodes": nodes.collect::<Value>(),
        "partitions": total,
        "unavailable": glance.unavailable(&catalog),
        "topics": topics,
    }))
}

pub(super) async fn lags(call: Call) -> Answer {
    call.admit_observer().await?;
    call.list(call.broker.cluster_lags().await.into_iter().map(|it| {
        let kind = if it.lone { "consumer" } else { "group" };
        json!({"stream": it.stream, "group": it.group, "kind": kind, "topic": it.topic, "lag": it.records})
    }))
}
