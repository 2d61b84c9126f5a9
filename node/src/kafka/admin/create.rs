//! CreateTopics.

use stamplog_proto::kafka::{
    Code, CreateTopicsRequest, CreateTopicsResponse, CreatedTopic, Head, NewTopic,
};
use stamplog_proto::v1::{self, CreateTopicRequest, Right};
use stamplog_vsr::Durability;
use tokio::time::Instant;

use crate::broker::{Extras, persist};
use crate::kafka::Session;
use crate::kafka::configs::{Configs, check_size};
use crate::kafka::items::{distinct, each};
use crate::kafka::names::Names;
use crate::kafka::verdict::{Refusal, deadline};
use crate::machine::PARTITIONS;

/// Kafka has such a limit too. The answer for each topic lists all its configs.
const MAX_TOPICS: usize = 10_000;

/// Leaves a number to the cluster.
const DEFAULT: i32 = -1;

impl Session {
    pub(in crate::kafka) async fn create_topics(
        &self,
        _: &Head,
        request: CreateTopicsRequest,
    ) -> CreateTopicsResponse {
        let CreateTopicsRequest { topics, timeout_ms, validate_only } = request;
        let (deadline, count, names) = (deadline(timeout_ms), topics.len(), &self.names().await);
        let answer = |(topic, is_repeated): (NewTopic, bool)| async move {
            let name = topic.name.clone();
            let created = if count > MAX_TOPICS {
                let why = format!("one request creates at most {MAX_TOPICS} topics");
                Err(Refusal(Code::POLICY_VIOLATION, why))
            } else if is_repeated {
                Err(Refusal::repeated("topic"))
            } else {
                self.create_topic(names, topic, validate_only, deadline).await
            };
            created.unwrap_or_else(|Refusal(error_code, why)| CreatedTopic {
                name,
                error_code,
                error_message: Some(why),
                ..Default::default()
            })
        };
        let topics = each(distinct(topics, |topic| topic.name.clone()).await, answer).await;
        CreateTopicsResponse { throttle_time_ms: 0, topics }
    }

    async fn create_topic(
        &self,
        names: &Names<'_>,
        mut new: NewTopic,
        is_rehearsal: bool,
        deadline: Instant,
    ) -> Result<CreatedTopic, Refusal> {
        self.check_topic(Right::Create, &new.name)?;
        let name = self.topic_name(&new.name);
        let name = name.map_err(Refusal::blaming(Code::INVALID_TOPIC_EXCEPTION))?;
        // Applications create their topics at each start, and forgive no error but this one.
        if names.doubt().is_none() && names.topic(Right::Create, &new.name).is_ok() {
            return Err(Refusal(
                Code::TOPIC_ALREADY_EXISTS,
                format!("topic {name} already exists"),
            ));
        }
        new.assignments.sort_by_key(|assignment| assignment.index);
        let (partitions, replicas, assignment) = self.shape(&new)?;
        let configs = self.new_configs(&new, replicas);
        let configs = configs.map_err(|why| Refusal(Code::INVALID_CONFIG, why))?;

        let request = CreateTopicRequest {
            topic: name.to_string(),
            partitions: Some(partitions),
            replicas: Some(replicas),
            durability: i32::from(match configs.facts.durability {
                Durability::Replicated => v1::Durability::Replicated,
                Durability::Persisted => v1::Durability::Persisted,
            }),
            settings: Some(configs.settings().to_wire()),
            request_id: self.broker.new_request_id(),
        };
        let notes = Some(configs.set.clone());
        let extras = Extras { notes, assignment, version: None, is_rehearsal };
        let create = || self.broker.create_topic_with(request.clone(), extras.clone());
        let topic = persist(deadline, create).await;
        let topic = topic.map_err(Refusal::blaming(Code::INVALID_CONFIG))?;
        let made = self.broker.topic_with_id(topic.id).ok().filter(|_| !is_rehearsal);
        Ok(CreatedTopic {
            name: new.name,
            id: made.map_or(0, |topic| self.topic_uuid(&topic)),
            partitions: partitions as i32,
            replication_factor: replicas as i16,
            configs: Some(configs.as_created()),
            ..Default::default()
        })
    }

    /// The numbers of partitions and replicas, and the nodes of each partition if they are given.
    fn shape(&self, new: &NewTopic) -> Result<(u32, u32, Vec<Vec<u32>>), Refusal> {
        let (partitions, replicas) = (new.partitions, i32::from(new.replication_factor));
        if let Some(first) = new.assignments.first() {
            if (partitions, replicas) != (DEFAULT, DEFAULT) {
                let why = "give an assignment, or the numbers of partitions and replicas, not both";
                return Err(Refusal(Code::INVALID_REQUEST, why.into()));
            }
            if !(0..).zip(&new.assignments).all(|(index, it)| it.index == index) {
                let why = "an assignment numbers its partitions from 0, without gaps or repeats";
                return Err(Refusal(Code::INVALID_REPLICA_ASSIGNMENT, why.into()));
            }
            let (nodes, replicas) = (new.assignments.iter().map(|it| &it.nodes), first.nodes.len());
            let assignment = self.assignment(nodes, replicas)?;
            return Ok((assignment.len() as u32, replicas as u32, assignment));
        }
        let count = |given: i32, default, most: u32, what, code| match u32::try_from(given) {
            _ if given == DEFAULT => Ok(default),
            Ok(count) if (1..=most).contains(&count) => Ok(count),
            _ => Err(Refusal(code, format!("a topic here has 1 to {most} {what}, not {given}"))),
        };
        let (default, nodes) = (self.broker.default_replicas(), self.broker.usable_nodes().len());
        let replicas =
            count(replicas, default, nodes as u32, "replicas", Code::INVALID_REPLICATION_FACTOR)?;
        let most = *PARTITIONS.end();
        let partitions = count(partitions, 1, most, "partitions", Code::INVALID_PARTITIONS)?;
        Ok((partitions, replicas, Vec::new()))
    }

    fn new_configs(&self, new: &NewTopic, replicas: u32) -> Result<Configs, String> {
        check_size(new.configs.iter().map(|config| &config.value))?;
        if let Some(config) = new.configs.iter().find(|config| config.value.is_none()) {
            return Err(format!("the config {:.100} has no value", config.name));
        }
        let given = new.configs.iter().filter_map(|it| Some((&*it.name, it.value.as_deref()?)));
        Configs::new(given, self.facts(replicas, Durability::Replicated))
    }
}
