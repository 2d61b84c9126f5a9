//! DescribeConfigs.

use std::future::ready;

use stamplog_proto::kafka::{
    Code, ConfigSynonym, CreatedConfig, DescribeConfigsRequest, DescribeConfigsResponse,
    DescribedConfig, DescribedConfigs, Head, WantedConfigs,
};
use stamplog_proto::v1::Right;
use tokio::task::coop::consume_budget;

use super::table::{CONFIGS, Config, Kind};
use super::{BROKER, Configs, TOPIC, unknown_resource};
use crate::broker::persist;
use crate::kafka::Session;
use crate::kafka::items::{distinct, each};
use crate::kafka::names::Names;
use crate::kafka::verdict::{Refusal, deadline, verdict};

// Where a value comes from.
const SET_ON_TOPIC: i8 = 1;
pub(super) const SET_ON_NODE: i8 = 4;
pub(super) const DEFAULT: i8 = 5;

impl Session {
    pub(in crate::kafka) async fn describe_configs(
        &self,
        _: &Head,
        request: DescribeConfigsRequest,
    ) -> DescribeConfigsResponse {
        // Each is answered once, so the cluster's topics bound the size of the answer.
        let resources = distinct(request.resources, |it| (it.resource_type, it.name.clone())).await;
        let mut names = self.names().await;
        // Through an election, a topic that this node knows is described as it was last known.
        if names.doubt().is_some() && names_unknown_topic(&resources, &names).await {
            let confirmed = persist(deadline(0), || self.broker.confirmed_catalog()).await;
            if confirmed.is_ok() {
                names = self.names().await;
            }
        }
        let describe = |(wanted, _): (WantedConfigs, bool)| {
            let mut configs = Vec::new();
            let found = self.resource(&names, &wanted).map(|found| configs = found);
            if let Some(keys) = wanted.keys.filter(|keys| !keys.is_empty()) {
                configs.retain(|config| keys.contains(&config.name));
            }
            if !request.include_synonyms {
                configs.iter_mut().for_each(|config| config.synonyms = Vec::new());
            }
            let (error_code, error_message) = verdict(found);
            let (resource_type, name) = (wanted.resource_type, wanted.name);
            DescribedConfigs { error_code, error_message, resource_type, name, configs }
        };
        let resources = each(resources, |wanted| ready(describe(wanted))).await;
        DescribeConfigsResponse { throttle_time_ms: 0, resources }
    }

    fn resource(
        &self,
        names: &Names,
        wanted: &WantedConfigs,
    ) -> Result<Vec<DescribedConfig>, Refusal> {
        let id = self.broker.config().id;
        if wanted.resource_type == BROKER {
            self.check_node(Right::Describe)?;
        }
        match wanted.resource_type {
            TOPIC => match names.topic(Right::Describe, &wanted.name) {
                Ok(topic) => Ok(self.configs_of(topic).described().collect()),
                Err(error) => Err(Refusal::blaming(Code::INVALID_TOPIC_EXCEPTION)(error)),
            },
            // These would be the defaults that were set for all brokers while they ran.
            BROKER if wanted.name.is_empty() => Ok(Vec::new()),
            BROKER if wanted.name == id.to_string() => Ok(self.node_configs()),
            BROKER => {
                let why = format!("this is node {id}; ask each node for its own configs");
                Err(Refusal(Code::INVALID_REQUEST, why))
            }
            other => Err(unknown_resource(other)),
        }
    }
}

async fn names_unknown_topic(resources: &[(WantedConfigs, bool)], names: &Names<'_>) -> bool {
    for (wanted, _) in resources {
        consume_budget().await;
        if wanted.resource_type == TOPIC && names.topic(Right::Describe, &wanted.name).is_err() {
            return true;
        }
    }
    false
}

/// One config, without its synonyms.
pub(super) fn entry(name: &str, kind: Kind, value: String, source: i8) -> DescribedConfig {
    DescribedConfig {
        name: name.into(),
        value: Some(value),
        is_default: source == DEFAULT,
        source,
        config_type: kind.to_wire(),
        ..Default::default()
    }
}

pub(super) fn synonym(name: &str, value: &str, source: i8) -> ConfigSynonym {
    ConfigSynonym { name: name.into(), value: Some(value.into()), source }
}

impl Configs {
    fn described(&self) -> impl Iterator<Item = DescribedConfig> {
        CONFIGS.iter().filter_map(|config| self.describe(config))
    }

    fn describe(&self, config: &Config) -> Option<DescribedConfig> {
        let (set, default) = (self.set.get(config.name), self.facts.default_of(config));
        let own = set.map(|text| synonym(config.name, text, SET_ON_TOPIC));
        let inherited = config.synonym.zip(default.as_ref());
        let inherited = inherited.map(|(name, text)| synonym(name, text, DEFAULT));
        let (value, source) = match set {
            Some(text) => (text.clone(), SET_ON_TOPIC),
            None => (default?, DEFAULT),
        };
        let synonyms = own.into_iter().chain(inherited).collect();
        Some(DescribedConfig { synonyms, ..entry(config.name, config.kind, value, source) })
    }

    /// For the answer to the topic's creation.
    pub(in crate::kafka) fn as_created(&self) -> Vec<CreatedConfig> {
        let created = |DescribedConfig { name, value, source, .. }| CreatedConfig {
            name,
            value,
            source,
            ..Default::default()
        };
        self.described().map(created).collect()
    }
}
