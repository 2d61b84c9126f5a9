//! A node's settings under the names of Kafka's broker configs, as far as tools ask for them.

use stamplog_proto::kafka::DescribedConfig;
use stamplog_vsr::Durability;

use super::describe::{DEFAULT, SET_ON_NODE, entry, synonym};
use super::table::{CONFIGS, Config, Kind};
use crate::kafka::Session;

// Only the type is shown, since none of these can be set.
const INT: Kind = Kind::Int(0, 0);
const LONG: Kind = Kind::Long(0);
const TEXT: Kind = Kind::OneOf(&[]);

impl Session {
    pub(super) fn node_configs(&self) -> Vec<DescribedConfig> {
        let (config, replicas) = (self.broker.config(), self.broker.default_replicas());
        let own = self.broker.kafka_nodes().into_iter().find(|node| node.id.0 == config.id);
        let listener = own.map(|node| match node.host.contains(':') {
            true => format!("PLAINTEXT://[{}]:{}", node.host, node.port),
            false => format!("PLAINTEXT://{}:{}", node.host, node.port),
        });
        let bound = config.kafka_bind_address().map(|address| format!("PLAINTEXT://{address}"));
        let retention_minutes = config.group_retention.as_secs().div_ceil(60);
        let settings = [
            ("advertised.listeners", TEXT, listener.unwrap_or_default()),
            ("auto.create.topics.enable", Kind::Bool, config.auto_create_topics.to_string()),
            ("broker.id", INT, config.id.to_string()),
            ("default.replication.factor", INT, replicas.to_string()),
            ("listeners", TEXT, bound.unwrap_or_default()),
            ("log.dirs", TEXT, self.log_dir()),
            ("node.id", INT, config.id.to_string()),
            ("offsets.retention.minutes", LONG, retention_minutes.to_string()),
            ("offsets.topic.replication.factor", INT, replicas.to_string()),
        ];
        let fixed = [
            ("delete.topic.enable", Kind::Bool, "true"),
            ("log.cleaner.enable", Kind::Bool, "true"),
            ("log.retention.hours", INT, "-1"),
            ("num.partitions", INT, "1"),
        ];
        let facts = self.facts(replicas, Durability::Replicated);
        let for_topics = |it: &Config| Some((it.synonym?, it.kind, facts.default_of(it)?));
        let defaults = fixed.into_iter().map(|(name, kind, text)| (name, kind, text.to_owned()));
        let defaults = defaults.chain(CONFIGS.iter().filter_map(for_topics));

        let all = settings.into_iter().map(|it| (it, SET_ON_NODE));
        let describe = |((name, kind, text), source): ((_, _, String), _)| DescribedConfig {
            read_only: true,
            synonyms: vec![synonym(name, &text, source)],
            ..entry(name, kind, text, source)
        };
        all.chain(defaults.map(|it| (it, DEFAULT))).map(describe).collect()
    }
}
