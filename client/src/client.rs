//! The entry to a cluster.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use stamplog_proto::name::TopicName;
use stamplog_proto::v1;

use crate::call::Call;
use crate::locate::Located;
use crate::pool::Pool;
use crate::transport::{Environment, System};
use crate::{
    ClusterStatus, ConnectionString, Error, ErrorKind, Producer, ProducerOptions, Reader,
    ReaderOptions, RecoveryPlan, TopicDescription, TopicInfo, TopicSettings, Uncommitted,
};

/// A connection to a cluster. Clones share it, as do the producers and readers made from it.
///
/// A topic's name is `STREAM/TOPIC`, or `TOPIC` in the connection's stream. Every call is retried
/// on all known nodes until the connection's timeout.
#[derive(Clone)]
pub struct Client {
    pub(crate) pool: Arc<Pool>,
}

impl Client {
    /// Connects to the cluster that a [connection string](ConnectionString) names.
    ///
    /// It dials all its addresses at once, and fails without retrying if none accepts.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::connect_with(url.parse()?, Arc::new(System)).await
    }

    /// Like [`connect`](Self::connect), with the network, clock and randomness of a simulator.
    #[doc(hidden)]
    pub async fn connect_with(
        url: ConnectionString,
        env: Arc<dyn Environment>,
    ) -> Result<Self, Error> {
        let pool = Arc::new(Pool::new(url, env)?);
        let mut dials = FuturesUnordered::new();
        for address in pool.url.addresses() {
            dials.push(pool.connect(address));
        }
        let (mut causes, mut kind) = (Vec::new(), ErrorKind::Retry);
        while let Some(result) = dials.next().await {
            match result {
                Ok(connection) => {
                    pool.prefer(connection.address);
                    return Ok(Self { pool: pool.clone() });
                }
                Err(error) => {
                    kind = if error.is_distrust() { ErrorKind::Invalid } else { kind };
                    causes.push(error.to_string());
                }
            }
        }
        causes.sort();
        Err(Error::new(kind, causes.join("; ")))
    }

    /// The connection string that this client was made with.
    pub fn connection_string(&self) -> &ConnectionString {
        &self.pool.url
    }

    /// Whether any node has answered this client, be it with a refusal. Until then, an error of
    /// the kind [`Retry`](ErrorKind::Retry) may mean a wrong address rather than an outage.
    pub fn has_reached_cluster(&self) -> bool {
        self.pool.has_reached_cluster()
    }

    /// Creates a topic. If it exists, the error's code is `TopicExists`.
    pub async fn create_topic(
        &self,
        name: &str,
        settings: TopicSettings,
    ) -> Result<TopicInfo, Error> {
        let name = self.topic_name(name)?;
        let request = &settings.into_creation(&name, self.request_id());
        let response = Call::write(format!("could not create {name}"))
            .run(&self.pool, |mut stub| async move { stub.create_topic(request.clone()).await })
            .await?;
        TopicInfo::from_answer(response.topic)
    }

    /// Gives a topic these settings, and adds partitions if they ask for more: all of it, or
    /// nothing. Running producers, and readers that follow all partitions, take up added ones
    /// within seconds. Most keys then map to another partition.
    pub async fn alter_topic(
        &self,
        name: &str,
        settings: TopicSettings,
    ) -> Result<TopicInfo, Error> {
        let name = self.topic_name(name)?;
        let request = &settings.into_alteration(&name, self.request_id());
        let response = Call::write(format!("could not alter {name}"))
            .run(&self.pool, |mut stub| async move { stub.alter_topic(request.clone()).await })
            .await?;
        TopicInfo::from_answer(response.topic)
    }

    /// Deletes a topic and all its records.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        let topic = self.topic_name(name)?.to_string();
        let call = Call::write(format!("could not delete {topic}"));
        let request = &v1::DeleteTopicRequest { topic, request_id: self.request_id() };
        call.run(&self.pool, |mut stub| async move { stub.delete_topic(request.clone()).await })
            .await?;
        Ok(())
    }

    /// The topics of the connection's stream.
    pub async fn list_topics(&self) -> Result<Vec<TopicInfo>, Error> {
        self.list(false).await
    }

    /// The topics of all streams, in the order of their streams and names.
    pub async fn list_all_topics(&self) -> Result<Vec<TopicInfo>, Error> {
        self.list(true).await
    }

    async fn list(&self, all_streams: bool) -> Result<Vec<TopicInfo>, Error> {
        let request = &v1::ListTopicsRequest { stream: self.pool.url.stream().into(), all_streams };
        let response = Call::read("could not list the topics".into())
            .run(&self.pool, |mut stub| async move { stub.list_topics(request.clone()).await })
            .await?;
        response.topics.into_iter().map(|topic| TopicInfo::from_answer(Some(topic))).collect()
    }

    /// A topic's settings, and the state of each of its partitions.
    pub async fn describe_topic(&self, name: &str) -> Result<TopicDescription, Error> {
        let request = &v1::DescribeTopicRequest { topic: self.topic_name(name)?.to_string() };
        let response = Call::read(format!("could not describe {}", request.topic))
            .run(&self.pool, |mut stub| async move { stub.describe_topic(request.clone()).await })
            .await?;
        TopicDescription::from_answer(response)
    }

    /// The cluster's health, as the first node to answer finds it now.
    pub async fn cluster_status(&self) -> Result<ClusterStatus, Error> {
        let request = v1::ClusterStatusRequest {};
        let response = Call::read("could not get the cluster's status".into())
            .run(&self.pool, |mut stub| async move { stub.cluster_status(request).await })
            .await?;
        let node = |it: &v1::NodeStatus| v1::Node { id: it.id, address: it.address.clone() };
        self.pool.learn(&response.nodes.iter().map(node).collect::<Vec<_>>());
        Ok(ClusterStatus::from_answer(response))
    }

    /// What [`recover`](Self::recover) would do now. It changes nothing.
    pub async fn plan_recovery(&self) -> Result<RecoveryPlan, Error> {
        let request = v1::PlanRecoveryRequest {};
        let response = Call::read("could not plan a recovery".into())
            .run(&self.pool, |mut stub| async move { stub.plan_recovery(request).await })
            .await?;
        Ok(RecoveryPlan::from_answer(response))
    }

    /// Lets the logs that have lost their quorum go on with the replicas that are up. **This can
    /// lose acknowledged records**, and the plan's lost nodes must really have stopped.
    ///
    /// It returns once the elections have begun; a log leaves the plan when its own is over.
    /// Recovered metadata can bring up further logs, which need a plan of their own.
    pub async fn recover(
        &self,
        plan: &RecoveryPlan,
        uncommitted: Option<Uncommitted>,
    ) -> Result<(), Error> {
        let request = &plan.to_request(uncommitted);
        Call::write("could not recover".into())
            .unhedged()
            .run(&self.pool, |mut stub| async move { stub.recover(*request).await })
            .await?;
        Ok(())
    }

    /// How many partitions a topic has. None of them needs to be available.
    pub async fn partitions(&self, topic: &str) -> Result<u32, Error> {
        Ok(self.locate(topic).await?.partitions())
    }

    /// From a partition's first offset to the one that its next record will get. It includes
    /// every record that was acknowledged before the call.
    pub async fn offsets(&self, topic: &str, partition: u32) -> Result<Range<u64>, Error> {
        self.locate(topic).await?.offsets(&self.pool, partition).await
    }

    /// Deletes a partition's records below `offset`, which is at most its end, and gives its start.
    /// Readers lose them at once, and the disks in whole segments.
    pub async fn truncate(&self, topic: &str, partition: u32, offset: u64) -> Result<u64, Error> {
        self.locate(topic).await?.truncate(&self.pool, partition, offset).await
    }

    /// Opens a producer for a topic that exists.
    pub async fn producer(&self, topic: &str, options: ProducerOptions) -> Result<Producer, Error> {
        options.check()?;
        let topic = self.locate(topic).await?;
        options
            .expected
            .map(|(partition, _)| topic.check_fixed().and(topic.route(partition)))
            .transpose()?;
        Ok(Producer::start(self.pool.clone(), topic, options))
    }

    /// Opens a reader for a topic that exists.
    pub async fn reader(&self, topic: &str, options: ReaderOptions) -> Result<Reader, Error> {
        Reader::open(self.pool.clone(), self.locate(topic).await?, options).await
    }

    pub(crate) async fn locate(&self, topic: &str) -> Result<Located, Error> {
        Located::find(&self.pool, self.topic_name(topic)?).await
    }

    pub(crate) fn topic_name(&self, name: &str) -> Result<TopicName, Error> {
        Ok(TopicName::parse(name, self.pool.url.stream())?)
    }

    /// Never 0, which means none.
    pub(crate) fn request_id(&self) -> u64 {
        self.pool.env.random().max(1)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("url", &self.pool.url).finish_non_exhaustive()
    }
}
