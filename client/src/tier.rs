//! Tiered topics: their settings, what the cluster says of them, and restoring one.

use std::time::Duration;

use stamplog_proto::v1;

use crate::call::Call;
use crate::{Client, Error, TopicInfo};

/// A tiered topic's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tiering {
    /// How much each replica keeps on its disk, once the rest is uploaded.
    pub local_retention_bytes: u64,
    /// The longest that a record waits for its upload to start.
    pub upload_delay: Duration,
}

impl Tiering {
    pub(crate) fn of(settings: &v1::TopicSettings) -> Option<Self> {
        settings.tiered().then(|| Self {
            local_retention_bytes: settings.local_retention_bytes(),
            upload_delay: Duration::from_millis(settings.upload_delay_ms()),
        })
    }
}

/// Where a tiered topic's partition has its records.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TierState {
    /// The primary's disk has those from this offset on.
    pub local_offset: u64,
    /// The object store has those below this.
    pub uploaded_offset: u64,
    /// What they take there.
    pub uploaded_bytes: u64,
    /// It serves nothing until its objects have been copied.
    pub restoring: bool,
    /// Why its last work with the store failed, if it did.
    pub problem: Option<String>,
}

impl TierState {
    pub(crate) fn from_answer(state: v1::TierState) -> Self {
        let v1::TierState { local_offset, uploaded_offset, uploaded_bytes, restoring, problem } =
            state;
        let problem = Some(problem).filter(|problem| !problem.is_empty());
        Self { local_offset, uploaded_offset, uploaded_bytes, restoring, problem }
    }
}

/// What [`Client::restore_topic`] has made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// The new topic.
    pub topic: TopicInfo,
    /// For people: records that the store is known to lack, or that are left out.
    pub warnings: Vec<String>,
}

impl Client {
    /// Makes a topic from what the object store has of a tiered one, of this cluster or another.
    /// It has the same settings, partitions and offsets, as far as the records were uploaded.
    ///
    /// `from` is the stored topic's name, or `CLUSTER_ID/TOPIC_ID` if several have that name. The
    /// call returns once the topic exists. Its partitions serve when they are no longer
    /// [`restoring`](TierState::restoring).
    pub async fn restore_topic(
        &self,
        name: &str,
        from: &str,
        replicas: Option<u32>,
    ) -> Result<Restored, Error> {
        let (topic, from) =
            (self.topic_name(name)?.to_string(), self.topic_name(from)?.to_string());
        let call = Call::write(format!("could not restore {topic}")).unhedged();
        let request =
            &v1::RestoreTopicRequest { topic, from, replicas, request_id: self.request_id() };
        let answer = call
            .run(&self.pool, |mut stub| async move { stub.restore_topic(request.clone()).await });
        let v1::RestoreTopicResponse { topic, warnings } = answer.await?;
        Ok(Restored { topic: TopicInfo::from_answer(topic)?, warnings })
    }
}
