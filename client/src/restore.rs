//! Restoring a tiered topic from the object store.

use stamplog_proto::v1;

use crate::call::Call;
use crate::{Client, Error, TopicInfo};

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
    /// [`restoring`](crate::TierState::restoring).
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
