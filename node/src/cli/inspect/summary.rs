//! The node's identity and the table of its groups.

use serde_json::{Value, json};
use stamplog_storage::{GroupId, GroupRecord, Identity, LogSummary};
use stamplog_vsr::{Durability, Offset, Suspicion};

use super::names::label;
use crate::cli::output::{join, table};

pub(super) struct Row<'a> {
    pub(super) group: GroupId,
    pub(super) name: Option<&'a str>,
    pub(super) record: Option<&'a GroupRecord>,
    pub(super) log: LogSummary,
    pub(super) start: Offset,
    pub(super) is_whole: bool,
}

impl Row<'_> {
    fn suspicion(&self) -> Option<&'static str> {
        self.log.suspicion.map(|suspicion| match suspicion {
            Suspicion::Tail => "tail",
            Suspicion::Damaged => "damaged",
            Suspicion::Wiped => "wiped",
            Suspicion::Overruled => "overruled",
        })
    }

    fn durability(&self) -> Option<&'static str> {
        self.record.map(|record| match record.durability {
            Durability::Replicated => "replicated",
            Durability::Persisted => "persisted",
        })
    }

    fn is_deleting(&self) -> bool {
        self.record.is_some_and(|record| record.deleting)
    }

    pub(super) fn json(&self) -> Value {
        let (log, state) = (&self.log, self.record.map(|record| record.state));
        let gaps = log.gaps.iter();
        let gaps = gaps.map(|gap| json!({"start_offset": gap.start.0, "end_offset": gap.end.0}));
        let nodes = self.record.map(|record| record.configuration.nodes().iter());
        json!({
            "group": self.group.to_string(),
            "topic": self.name,
            "partition": self.group.partition,
            "whole": self.is_whole,
            "deleting": self.is_deleting(),
            "durability": self.durability(),
            "replicas": nodes.map(|nodes| nodes.map(|node| node.0).collect::<Value>()),
            "view": state.map(|state| state.view.0),
            "log_view": state.map(|state| state.log_view.0),
            "synced_op": state.map(|state| state.mark.0),
            "commit_op": state.map(|state| state.commit.0),
            "checkpoint_op": log.checkpoint.map(|op| op.0),
            "base_op": log.base.op.0,
            "last_op": log.head.op.0,
            "start_offset": self.start.0,
            "end_offset": log.head.end_offset.0,
            "entries": log.entries,
            "segments": log.segments,
            "suspicion": self.suspicion(),
            "gaps": gaps.collect::<Value>(),
        })
    }

    fn cells(&self) -> [String; 11] {
        let or_dash =
            |cell: Option<String>| cell.filter(|cell| !cell.is_empty()).unwrap_or("-".into());
        let (log, state) = (&self.log, self.record.map(|record| record.state));
        let gaps = log.gaps.iter().map(|gap| format!("{}..{}", gap.start, gap.end));
        let condition = match self.is_whole {
            _ if self.is_deleting() => "deleting",
            true => "whole",
            false => "damaged",
        };
        [
            self.group.to_string(),
            label(self.group, self.name),
            or_dash(self.durability().map(String::from)),
            or_dash(state.map(|state| state.view.to_string())),
            log.head.op.to_string(),
            or_dash(state.map(|state| state.mark.to_string())),
            or_dash(state.map(|state| state.commit.to_string())),
            format!("{}..{}", self.start, log.head.end_offset),
            or_dash(self.suspicion().map(String::from)),
            or_dash(Some(join(gaps, ","))),
            condition.to_owned(),
        ]
    }
}

pub(super) fn groups_text(rows: &[Row<'_>]) -> String {
    let headings = [
        "GROUP",
        "TOPIC",
        "DURABILITY",
        "VIEW",
        "OPS",
        "SYNCED",
        "COMMIT",
        "OFFSETS",
        "SUSPECT",
        "GAPS",
        "STATE",
    ];
    table(headings, rows.iter().map(Row::cells))
}

fn incarnation(identity: &Identity) -> Option<u64> {
    let mut members = identity.cluster.as_ref()?.members.iter();
    Some(members.find(|member| member.node == identity.node)?.incarnation.0)
}

pub(super) fn identity_json(identity: &Identity) -> Value {
    let members = identity.cluster.iter().flat_map(|cluster| &cluster.members);
    json!({
        "node": identity.node.0,
        "directory_id": format!("{:032x}", identity.directory),
        "cluster_id": identity.cluster.as_ref().map(|cluster| format!("{:032x}", cluster.id)),
        "incarnation": incarnation(identity),
        "nodes": members.map(|member| member.node.0).collect::<Value>(),
    })
}

pub(super) fn identity_text(identity: Option<&Identity>) -> String {
    let Some(identity) = identity else { return "an unknown node".to_owned() };
    let (node, directory) = (identity.node, identity.directory);
    match identity.cluster.as_ref().zip(incarnation(identity)) {
        Some((cluster, incarnation)) => format!(
            "node {node} of cluster {:032x} (nodes {}), incarnation {incarnation}, directory \
             {directory:032x}",
            cluster.id,
            join(cluster.members.iter().filter(|it| !it.is_gone).map(|it| it.node), ", "),
        ),
        None => format!("node {node}, not yet in a cluster, directory {directory:032x}"),
    }
}
