//! A node's life: open the directory, find the cluster, recover, serve, stop.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use stamplog_storage::{Cluster, DataDir, Identity, Journal};
use stamplog_vsr::NodeId;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::broker::Broker;
use crate::cluster::{Liveness, Pace, Roster};
use crate::context::Context;
use crate::gate::Gate;
use crate::grpc::{self, Health};
use crate::host::offload;
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::peer::{heartbeat, join};
use crate::seats::Seats;
use crate::security::Tls;
use crate::security::Trust;
use crate::shard::Shards;
use crate::tier::Tier;
use crate::{Config, Host, Listen, Listener, NodeError, http, kafka, repair, upkeep};

/// How long a stopping node lets its last answers reach their clients.
const FAREWELL: Duration = Duration::from_millis(100);

/// Runs a node until `stop` is cancelled, or until it cannot go on.
///
/// On `stop` it hands its primaries over and syncs its logs. Dropping the future instead is a
/// crash, which the node is built to survive.
pub async fn run(
    config: Config,
    host: Arc<dyn Host>,
    stop: CancellationToken,
) -> Result<(), NodeError> {
    config.check().and(config.check_security()).map_err(NodeError::Settings)?;
    let has_peers = config.has_peers() || config.security.has_peer_credentials();
    let tls = Tls::load(&config.security, has_peers).map_err(NodeError::Settings)?.map(Arc::new);
    config.security_warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    let store = config.object_store.as_ref().map(|settings| host.object_store(settings));
    let store = store
        .transpose()
        .map_err(|error| NodeError::Settings(format!("cannot use the object-store: {error}")))?;
    let environment = host.environment();
    let directory = u128::from(environment.random()) << 64 | u128::from(environment.random());
    let (disk, path) = (host.disk(), config.data_dir.clone());
    let dir = offload(&*host, move || DataDir::open(disk, &path)).await?;
    dir.limit_open_files(config.open_files);
    let (opened, settings) = (dir.clone(), config.clone());
    let identity = offload(&*host, move || load_identity(&opened, &settings)).await?;
    let clients = listen(&*host, &config.listen, "listen").await?;
    let peers = listen(&*host, &config.peer_listen, "peer-listen").await?;
    let (wish, address) = (&config.kafka_listen, config.kafka_bind_address());
    let loss = "Kafka clients cannot use this node, or what it leads";
    let kafka = listen_if_free(&*host, wish, address, "kafka-listen", loss).await?;
    let (wish, address) = (&config.http_listen, config.http_bind_address());
    let loss = "this node has no probes, metrics or console";
    let http = listen_if_free(&*host, wish, address, "http-listen", loss).await?;
    // Nothing is written before the ports are ours, so a failed start claims no directory.
    let (opened, node) = (dir.clone(), NodeId(config.id));
    let identity = offload(&*host, move || prepare(&opened, identity, node, directory)).await?;

    let (failures, mut failure) = mpsc::channel(1);
    let metrics = Arc::new(Metrics::default());
    let context = Arc::new(Context {
        client_address: config.client_address(clients.port),
        kafka_address: kafka.as_ref().map_or(String::new(), |it| config.kafka_address(it.port)),
        http_address: http.as_ref().map_or(String::new(), |it| config.http_address(it.port)),
        card: config.card(peers.port),
        was_catalog_confirmed: false.into(),
        pace: Pace::new(config.move_bytes_per_second),
        seats: Seats::new(config.max_connections),
        trust: Arc::new(Trust::new(
            &config.security,
            config.has_peers(),
            environment.clone(),
            tls.clone(),
        )),
        tls,
        memory: Arc::new(Memory::new(config.shares())),
        roster: Roster::new(host.clone(), dir.clone(), identity),
        liveness: Liveness::default(),
        seeker: Default::default(),
        catalog: Default::default(),
        coordinators: Default::default(),
        holes: Default::default(),
        faults: Default::default(),
        started: Instant::now(),
        recent: Default::default(),
        tier: Tier::new(store, config.shares().tier(), metrics.clone()),
        metrics,
        ended: CancellationToken::new(),
        config,
        host,
        environment,
        dir,
        failures,
    });
    let _end = context.ended.clone().drop_guard();
    let life = async {
        if let Err(error) = serve(&context, clients, peers, kafka, http, stop).await {
            context.fail(error);
        }
    };
    tokio::select! {
        biased;
        Some(error) = failure.recv() => Err(error),
        () = life => failure.try_recv().map_or(Ok(()), Err),
    }
}

async fn serve(
    context: &Arc<Context>,
    clients: Listener,
    peers: Listener,
    kafka: Option<Listener>,
    http: Option<Listener>,
    stop: CancellationToken,
) -> Result<(), NodeError> {
    let (gate, health) = (Arc::new(Gate::new(context.clone())), Health::not_serving().await);
    gate.set_awaited("it is looking for its peers");
    let (close, closed) = (CancellationToken::new(), CancellationToken::new());
    let serving = grpc::serve_clients(gate.clone(), health.clone(), clients, close.clone());
    let serving_kafka = OptionFuture::from(
        kafka.map(|listener| kafka::serve(gate.clone(), listener, close.clone())),
    );
    let serving_http = OptionFuture::from(
        http.map(|listener| http::serve(gate.clone(), listener, stop.clone(), close.clone())),
    );
    let finished = closed.clone().drop_guard();
    context.spawn(async move {
        futures_util::future::join3(serving, serving_kafka, serving_http).await;
        drop(finished);
    });
    context.spawn(grpc::serve_peers(gate.clone(), peers));
    let host = context.host.clone();
    context.spawn(context.memory.clone().watch_pressure(move |is_on| host.set_thrift(is_on)));
    if let Some(tls) = &context.tls {
        context.spawn(tls.clone().follow(context.host.clone()));
    }

    if context.roster.cluster_id().is_none() {
        let discovery = join::discover(context, |join::Waiting { why, is_mistake, status }| {
            *gate.unfounded.lock().unwrap() = status;
            match gate.set_awaited(&why) {
                true if is_mistake => tracing::warn!("waiting: {why}"),
                true => tracing::info!("waiting: {why}"),
                false => {}
            }
        });
        let Some(cluster) = stop.run_until_cancelled(discovery).await else { return Ok(()) };
        *gate.unfounded.lock().unwrap() = None;
        context.roster.join(cluster?).await?;
    }
    // A node must start on a full disk, and its peers may find it all the same.
    if let Err(error) = context.roster.announce(&context.card).await {
        tracing::warn!(
            "cannot note this node's new address or rack: {}",
            context.refuse_unstored(error).message
        );
    }
    gate.set_awaited("it is reading its logs");
    let broker = gate.open(Broker::new(context.clone(), Shards::start(context).await?));
    health.set(true).await;
    let shards = broker.shards().clone();
    context.spawn(heartbeat::watch_all(context.clone(), move || shards.are_idle()));
    if let Some(address) = &context.config.join {
        context.spawn(join::find_again(context.clone(), address.clone()));
    }
    context.spawn(broker.clone().follow_members());
    context.spawn(broker.clone().move_replicas());
    context.spawn(repair::mend(context.clone(), broker.shards().clone()));
    context.spawn(repair::scrub(context.clone(), broker.shards().clone()));
    context.spawn(upkeep::run(context.clone(), broker.clone()));
    context.spawn(upkeep::tend_store(context.clone(), broker.clone()));
    context.spawn(broker.clone().scale_topics());
    context.spawn(broker.clone().keep_users_confirmed());
    context.spawn(broker.clone().ensure_administrator());
    tracing::info!(
        node = %context.id(),
        cluster = %format_args!("{:032x}", context.roster.cluster_id().unwrap_or_default()),
        incarnation = %context.roster.incarnation(context.id()),
        "serving clients at {}",
        context.client_address,
    );
    if !context.kafka_address.is_empty() {
        tracing::info!("serving Kafka's protocol at {}", context.kafka_address);
    }
    if !context.http_address.is_empty() {
        tracing::info!("serving HTTP at {}", context.http_address);
    }

    stop.run_until_cancelled(broker.tend_coordinators()).await;
    tracing::info!("stopping");
    health.set(false).await;
    broker.shards().stop().await;
    close.cancel();
    let _ = timeout(FAREWELL, closed.cancelled()).await;
    tracing::info!("stopped");
    Ok(())
}

async fn listen(
    host: &dyn Host,
    address: &str,
    setting: &'static str,
) -> Result<Listener, NodeError> {
    let refused = |cause| NodeError::Listen { address: address.to_owned(), setting, cause };
    host.listen(address).await.map_err(refused)
}

/// Goes without the listener if only its default port is taken, and warns of that `loss`.
async fn listen_if_free(
    host: &dyn Host,
    wish: &Listen,
    address: Option<String>,
    setting: &'static str,
    loss: &str,
) -> Result<Option<Listener>, NodeError> {
    let Some(address) = address else { return Ok(None) };
    match listen(host, &address, setting).await {
        Err(error) if *wish == Listen::Default => {
            tracing::warn!("{loss}: {error}");
            Ok(None)
        }
        listener => listener.map(Some),
    }
}

/// The directory's identity, if it has one and that fits the settings.
fn load_identity(dir: &DataDir, config: &Config) -> Result<Option<Identity>, NodeError> {
    let Some(identity) = dir.load_identity()? else { return Ok(None) };
    let path = dir.path().to_owned();
    if identity.node.0 != config.id {
        return Err(NodeError::WrongNode {
            dir: path,
            found: identity.node.0,
            expected: config.id,
        });
    }
    // Once its members have changed, `peers` may well name some that have gone.
    let is_as_founded = |cluster: &&Cluster| {
        cluster.metadata.epoch() == 0
            && cluster.members.len() == cluster.metadata.nodes().len()
            && cluster.members.iter().all(|member| !member.is_gone)
    };
    if let Some(cluster) =
        identity.cluster.as_ref().filter(is_as_founded).filter(|_| config.join.is_none())
    {
        let found: Vec<_> = cluster.members.iter().map(|member| member.node.0).collect();
        let expected: Vec<_> = config.nodes().iter().map(|node| node.0).collect();
        if found != expected {
            return Err(NodeError::WrongPeers { dir: path, found, expected });
        }
    }
    Ok(Some(identity))
}

/// Gives a new directory its identity and an empty journal. The journal is there before the node
/// joins, so a member without one has lost it.
fn prepare(
    dir: &DataDir,
    identity: Option<Identity>,
    node: NodeId,
    directory: u128,
) -> Result<Identity, NodeError> {
    let is_new = identity.is_none();
    let identity = identity.unwrap_or(Identity { node, directory, cluster: None });
    if is_new {
        dir.store_identity(&identity)?;
    }
    if identity.cluster.is_none() {
        Journal::prepare(dir)?;
    }
    Ok(identity)
}
