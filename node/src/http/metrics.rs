//! The node's metrics, in the OpenMetrics text that Prometheus reads.

mod page;

use axum::http::StatusCode;
use stamplog_proto::peer::Traffic;

use super::call::{Answer, Call};
use crate::broker::Vitals;
use crate::context::Context;
use crate::memory::Side;
use crate::metrics::Metrics;
use page::Page;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn show(call: Call) -> Answer {
    call.admit_observer().await?;
    let (vitals, context, mut page) = (call.broker.vitals().await, &call.context, Page::new());
    node(&mut page, context, &vitals);
    traffic(&mut page, &context.metrics, &vitals);
    replicas(&mut page, &context.metrics, &vitals);
    storage(&mut page, &call, &vitals);
    Ok(call.send(StatusCode::OK, OPEN_METRICS, page.finish()))
}

fn node(page: &mut Page, context: &Context, vitals: &Vitals) {
    let Context { config, memory, .. } = context;
    let identity = vec![
        ("node", config.id.to_string()),
        ("cluster", format!("{:032x}", context.roster.cluster_id().unwrap_or_default())),
        ("version", env!("CARGO_PKG_VERSION").into()),
    ];
    page.gauges("node_info", "Who this node is", [(identity, 1)]);
    page.gauge("uptime_seconds", "The time since its start", context.started.elapsed().as_secs());
    page.gauge("controller", "Whether it leads the metadata", vitals.is_controller.into());
    let peers =
        vitals.peers.iter().map(|(node, up)| (vec![("peer", node.to_string())], u64::from(*up)));
    page.gauges("peer_up", "Whether another node answers its heartbeats", peers);
    let is_on_probation = |node| u64::from(context.liveness.get(node).is_on_probation);
    let peers = vitals.peers.iter();
    let peers = peers.map(|&(node, _)| (vec![("peer", node.to_string())], is_on_probation(node)));
    page.gauges(
        "peer_on_probation",
        "Whether that node fails too often to get primaries back",
        peers,
    );
    let connections = config.max_connections - context.seats.free();
    page.gauge("connections", "Clients' connections, over all listeners", connections as u64);
    page.gauge("connections_limit", "The setting max-connections", config.max_connections as u64);
    page.counter(
        "refused_logins",
        "Logins with wrong credentials",
        context.metrics.refused_logins.get(),
    );
    let pools = [("requests", Side::Requests), ("answers", Side::Answers)];
    let pools = pools.map(|(name, side)| (vec![("pool", name.into())], memory.used(side) as u64));
    page.gauges("memory_used_bytes", "What clients hold of the memory budget", pools);
    page.gauge("memory_pool_bytes", "The size of each such pool", config.shares().pool() as u64);
}

fn traffic(page: &mut Page, metrics: &Metrics, vitals: &Vitals) {
    type Count = fn(&Traffic) -> u64;
    let counts: [(&str, &str, Count); 4] = [
        ("written_records", "Records that its primaries have appended", |it| it.written_records),
        ("written_bytes", "Bytes of batches that its primaries have appended", |it| {
            it.written_bytes
        }),
        ("read_records", "Records that it has given to readers", |it| it.read_records),
        ("read_bytes", "Bytes of batches that it has given to readers", |it| it.read_bytes),
    ];
    let total = metrics.traffic.total();
    for (name, help, count) in counts {
        page.counter(name, help, count(&total));
        let topics = vitals.topics.iter().map(|(topic, traffic)| {
            (
                vec![("stream", topic.name.stream().into()), ("topic", topic.name.topic().into())],
                count(traffic),
            )
        });
        page.counters(&format!("topic_{name}"), &format!("{help}, for its busiest topics"), topics);
    }
    page.histograms(
        "commit_duration_seconds",
        "From a batch's being queued to its commit",
        ("durability", ["replicated", "persisted"]),
        &metrics.commits,
    );
    let lags = vitals.lags.iter().map(|lag| {
        let kind = if lag.lone { "consumer" } else { "group" };
        let labels = [
            ("stream", &*lag.stream),
            ("group", &lag.group),
            ("kind", kind),
            ("topic", &lag.topic),
        ];
        (labels.map(|(name, value)| (name, value.to_owned())).into(), lag.records)
    });
    page.gauges(
        "consumer_lag_records",
        "What a group has yet to read, where this node coordinates it",
        lags,
    );
    let omitted = [("topics", vitals.omitted_topics), ("consumer_lags", vitals.omitted_lags)];
    let omitted = omitted.map(|(of, count)| (vec![("of", of.into())], count as u64));
    page.gauges("omitted", "What is left out, to keep the number of series bounded", omitted);
}

fn replicas(page: &mut Page, metrics: &Metrics, vitals: &Vitals) {
    page.gauge("replicas", "Its replicas", vitals.replicas);
    page.gauge("primaries", "Its replicas that lead", vitals.primaries);
    page.gauge("unavailable_replicas", "Its replicas that know of no primary", vitals.unavailable);
    page.gauge(
        "unavailable_partitions",
        "The cluster's partitions of which it can reach no primary",
        vitals.unavailable_partitions,
    );
    page.gauge(
        "suspect_replicas",
        "Its replicas that may have forgotten something",
        vitals.suspect,
    );
    page.gauge(
        "under_replicated_partitions",
        "Its primaries with a backup that is down, suspect or out of touch",
        vitals.under_replicated,
    );
    page.gauge("moves", "The cluster's logs whose replicas are moving", vitals.moves);
    page.gauge("replica_lag_records", "How far its backups are behind, together", vitals.lag);
    page.gauge("replica_max_lag_records", "How far the last of them is behind", vitals.max_lag);
    page.counter(
        "view_changes",
        "Views that it has come to lead, after a log's first",
        metrics.view_changes.get(),
    );
    page.counter(
        "step_downs",
        "Times that one of its primaries has given up",
        metrics.step_downs.get(),
    );
    page.counter(
        "losses",
        "Times that acknowledged records may have been lost",
        metrics.losses.get(),
    );
    page.gauge("gaps", "The gaps that losses have left in its replicas", vitals.gaps);
}

fn storage(page: &mut Page, call: &Call, vitals: &Vitals) {
    let Context { config, metrics, holes, .. } = &*call.context;
    page.histograms(
        "sync_duration_seconds",
        "From the start of a sync until its shard learns of its end",
        ("file", ["segment", "redo", "journal"]),
        &metrics.syncs,
    );
    let free = call.broker.free_bytes().map(|bytes| (Vec::new(), bytes));
    page.gauges("disk_free_bytes", "The free space under its data directory", free);
    page.gauge(
        "disk_reserve_bytes",
        "The free space below which it refuses records",
        config.reserve_bytes,
    );
    page.counter(
        "disk_appended_bytes",
        "Bytes appended to all its logs",
        metrics.appended_bytes.get(),
    );
    page.counter(
        "disk_write_failures",
        "Writes to a log that have failed",
        metrics.write_failures.get(),
    );
    page.gauge(
        "holes",
        "Damaged places in its logs that await a repair",
        holes.list().len() as u64,
    );
    page.counter("repairs", "Damaged places that it has repaired", metrics.repairs.get());

    page.counter("tier_requests", "Its calls to the object store", metrics.store_requests.get());
    page.counter("tier_failures", "Those that have failed", metrics.store_failures.get());
    page.counter(
        "tier_uploaded_bytes",
        "Bytes written to the object store",
        metrics.uploaded_bytes.get(),
    );
    page.counter(
        "tier_downloaded_bytes",
        "Bytes read from the object store",
        metrics.downloaded_bytes.get(),
    );
    page.gauge(
        "tier_backlog_records",
        "What its primaries have yet to upload",
        vitals.tier_backlog,
    );
    page.gauge(
        "tier_troubled_replicas",
        "Its replicas whose last work with the store failed",
        vitals.tier_problems,
    );
}
