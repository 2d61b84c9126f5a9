//! AlterConfigs, which replaces a topic's configs, and IncrementalAlterConfigs, which edits them.

use std::collections::BTreeSet;

use stamplog_proto::kafka::{
    AlterConfigsRequest, AlterConfigsResponse, AlteredConfigs, Code, ConfigEdit, ConfigEdits,
    GivenConfig, GivenConfigs, Head, IncrementalAlterConfigsRequest,
};
use stamplog_proto::v1::{AlterTopicRequest, Right};
use tokio::time::Instant;

use super::topic::Edit;
use super::{BROKER, TOPIC, check_size, unknown_resource};
use crate::broker::Extras;
use crate::kafka::Session;
use crate::kafka::items::{distinct, each};
use crate::kafka::verdict::{Refusal, deadline, verdict};
use crate::machine::{Topic, TopicSettings};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

#[derive(Clone, Copy)]
struct Manner {
    replaces: bool,
    is_rehearsal: bool,
    deadline: Instant,
}

impl Session {
    pub(in crate::kafka) async fn alter_configs(
        &self,
        _: &Head,
        request: AlterConfigsRequest,
    ) -> AlterConfigsResponse {
        let set = |GivenConfig { name, value }| ConfigEdit { name, operation: SET, value };
        let edits = |GivenConfigs { resource_type, name, configs }| ConfigEdits {
            resource_type,
            name,
            configs: configs.into_iter().map(set).collect(),
        };
        let resources = request.resources.into_iter().map(edits).collect();
        self.alter_all(resources, true, request.validate_only).await
    }

    pub(in crate::kafka) async fn incremental_alter_configs(
        &self,
        _: &Head,
        request: IncrementalAlterConfigsRequest,
    ) -> AlterConfigsResponse {
        self.alter_all(request.resources, false, request.validate_only).await
    }

    async fn alter_all(
        &self,
        resources: Vec<ConfigEdits>,
        replaces: bool,
        is_rehearsal: bool,
    ) -> AlterConfigsResponse {
        let manner = Manner { replaces, is_rehearsal, deadline: deadline(0) };
        let answer = |(resource, is_repeated): (ConfigEdits, bool)| async move {
            let (error_code, error_message) = verdict(match resource.resource_type {
                _ if is_repeated => Err(Refusal::repeated("resource")),
                TOPIC => self.alter_topic(&resource, manner).await,
                BROKER => {
                    let why =
                        "a node's settings are read-only here; change them where it is started";
                    self.check_node(Right::Manage)
                        .and(Err(Refusal(Code::INVALID_REQUEST, why.into())))
                }
                other => Err(unknown_resource(other)),
            });
            let ConfigEdits { resource_type, name, .. } = resource;
            AlteredConfigs { error_code, error_message, resource_type, name }
        };
        let resources = distinct(resources, |it| (it.resource_type, it.name.clone())).await;
        AlterConfigsResponse { throttle_time_ms: 0, resources: each(resources, answer).await }
    }

    async fn alter_topic(&self, resource: &ConfigEdits, manner: Manner) -> Result<(), Refusal> {
        let Manner { replaces, is_rehearsal, deadline } = manner;
        let values = resource.configs.iter().map(|config| &config.value);
        check_size(values).map_err(|why| Refusal(Code::INVALID_CONFIG, why))?;
        let edits = read_edits(&resource.configs)?;
        let plan = |topic: &Topic| {
            let old = self.configs_of(topic);
            let new = old.altered(edits.iter().copied(), replaces);
            let new = new.map_err(|why| Refusal(Code::INVALID_CONFIG, why))?;
            // Kafka has no configs for these.
            let TopicSettings { scaling, tiered, local_retention_bytes, upload_delay_ms, .. } =
                topic.settings;
            let settings = TopicSettings {
                scaling,
                tiered,
                local_retention_bytes,
                upload_delay_ms,
                ..new.settings()
            };
            let settings = Some(settings.to_wire());
            Ok((new != old).then(|| {
                let extras = Extras { notes: Some(new.set), is_rehearsal, ..Default::default() };
                (AlterTopicRequest { settings, ..Default::default() }, extras)
            }))
        };
        self.revise(&resource.name, deadline, Code::INVALID_CONFIG, plan).await
    }
}

fn read_edits(configs: &[ConfigEdit]) -> Result<Vec<(&str, Edit<'_>)>, Refusal> {
    let (mut edits, mut seen) = (Vec::new(), BTreeSet::new());
    for ConfigEdit { name, operation, value } in configs {
        let refuse =
            |flaw| Refusal(Code::INVALID_REQUEST, format!("the config {name:.100} {flaw}"));
        let edit = match (*operation, value) {
            _ if !seen.insert(name) => return Err(refuse("is given more than once")),
            (DELETE, _) => Edit::Delete,
            (_, None) => return Err(refuse("has no value")),
            (SET, Some(text)) => Edit::Set(text),
            (APPEND, Some(text)) => Edit::Append(text),
            (SUBTRACT, Some(text)) => Edit::Subtract(text),
            _ => return Err(refuse("has an unknown operation")),
        };
        edits.push((&**name, edit));
    }
    Ok(edits)
}
