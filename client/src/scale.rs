//! Scale events by hand.

use stamplog_proto::v1;

use crate::call::Call;
use crate::{Client, Error, ScaleEvent};

impl Client {
    /// Splits an open partition of an elastic topic into equal ranges, as many as its scale factor.
    /// It returns once they are open.
    pub async fn split_partition(&self, topic: &str, partition: u32) -> Result<ScaleEvent, Error> {
        self.scale("split", topic, vec![partition]).await
    }

    /// Merges two open partitions whose ranges touch. It returns once their successor is open.
    pub async fn merge_partitions(
        &self,
        topic: &str,
        one: u32,
        other: u32,
    ) -> Result<ScaleEvent, Error> {
        self.scale("merge", topic, vec![one, other]).await
    }

    async fn scale(
        &self,
        verb: &str,
        topic: &str,
        partitions: Vec<u32>,
    ) -> Result<ScaleEvent, Error> {
        let topic = self.topic_name(topic)?.to_string();
        let call = Call::write(format!("could not {verb} partitions of {topic}"));
        let request = &v1::ScaleTopicRequest { topic, partitions, request_id: self.request_id() };
        let answer =
            call.run(&self.pool, |mut stub| async move { stub.scale_topic(request.clone()).await });
        Ok(ScaleEvent::from_answer(answer.await?.event.unwrap_or_default()))
    }
}
