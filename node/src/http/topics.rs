//! Streams and topics.

use serde::Deserialize;
use serde_json::{Value, json};
use stamplog_client::{ScaleEvent, TopicDescription, TopicInfo};
use stamplog_proto::v1::{
    self, AlterTopicRequest, CreateStreamRequest, CreateTopicRequest, DeleteStreamRequest,
    DeleteTopicRequest, DescribeTopicRequest, ListStreamsRequest, ListTopicsRequest,
    ScaleTopicRequest,
};

use super::call::{Answer, Call, Nothing};
use super::refusal::{Refusal, invalid};
use super::settings::TopicIn;
use crate::notation::json;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct InStream {
    pub(super) stream: Option<String>,
}

pub(super) async fn list_streams(call: Call) -> Answer {
    call.query::<Nothing>()?;
    let permit = call.admit(&ListStreamsRequest {}).await?;
    call.list(call.broker.list_streams(&permit).await?.into_iter().map(stream))
}

pub(super) async fn create_stream(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct StreamIn {
        name: String,
    }
    call.query::<Nothing>()?;
    let request =
        CreateStreamRequest { stream: call.json::<StreamIn>().await?.name, request_id: 0 };
    call.admit(&request).await?;
    call.created(&stream(call.broker.create_stream(request).await?))
}

pub(super) async fn delete_stream(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        #[serde(default)]
        force: bool,
    }
    let force = call.query::<Query>()?.force;
    let request = DeleteStreamRequest { stream: call.name.clone(), force, request_id: 0 };
    call.admit(&request).await?;
    call.broker.delete_stream(request).await?;
    call.ok(&json!({"name": call.name, "deleted": true}))
}

pub(super) async fn list(call: Call) -> Answer {
    let InStream { stream } = call.query()?;
    let request =
        ListTopicsRequest { all_streams: stream.is_none(), stream: stream.unwrap_or_default() };
    let permit = call.admit(&request).await?;
    let topics = call.broker.list_topics(&permit, &request).await?;
    call.list(topics.into_iter().flat_map(topic))
}

pub(super) async fn create(call: Call) -> Answer {
    call.query::<Nothing>()?;
    let given: TopicIn = call.json().await?;
    let request = CreateTopicRequest {
        partitions: given.partitions,
        replicas: given.replicas,
        durability: given.durability(),
        settings: Some(given.settings()),
        topic: given.name.ok_or_else(|| invalid("in the body: missing field `name`"))?,
        request_id: 0,
    };
    call.admit(&request).await?;
    call.created(&topic(call.broker.create_topic(request).await?)?)
}

pub(super) async fn describe(call: Call) -> Answer {
    call.query::<Nothing>()?;
    call.admit(&DescribeTopicRequest { topic: call.name.clone() }).await?;
    let description = call.broker.describe_topic(&call.name).await?;
    call.ok(&json::topic_description(&TopicDescription::from_answer(description)?))
}

pub(super) async fn alter(call: Call) -> Answer {
    call.query::<Nothing>()?;
    let given: TopicIn = call.json().await?;
    if given.name.is_some() {
        return Err(invalid("a topic's name cannot be altered; leave `name` out"));
    } else if given == TopicIn::default() {
        return Err(invalid("the body has nothing to alter"));
    }
    let request = AlterTopicRequest {
        topic: call.name.clone(),
        partitions: given.partitions,
        replicas: given.replicas,
        durability: given.durability(),
        settings: Some(given.settings()),
        request_id: 0,
    };
    call.admit(&request).await?;
    call.ok(&topic(call.broker.alter_topic(request).await?)?)
}

pub(super) async fn delete(call: Call) -> Answer {
    call.query::<Nothing>()?;
    call.admit(&DeleteTopicRequest { topic: call.name.clone(), request_id: 0 }).await?;
    call.broker.delete_topic(&call.name, 0).await?;
    call.ok(&json!({"name": call.name, "deleted": true}))
}

pub(super) async fn scale(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct ScaleIn {
        partitions: Vec<u32>,
    }
    call.query::<Nothing>()?;
    let ScaleIn { partitions } = call.json().await?;
    if !matches!(partitions.len(), 1 | 2) {
        return Err(invalid("name one partition to split, or two to merge"));
    }
    let request = ScaleTopicRequest { topic: call.name.clone(), partitions, request_id: 0 };
    call.admit(&request).await?;
    call.ok(&json::scale_event(&ScaleEvent::from_answer(call.broker.scale_topic(request).await?)))
}

fn stream(stream: v1::Stream) -> Value {
    json::stream(&stream.name, stream.id)
}

fn topic(topic: v1::Topic) -> Result<Value, Refusal> {
    Ok(json::topic(&TopicInfo::from_answer(Some(topic))?))
}
