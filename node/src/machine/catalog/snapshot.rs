//! The catalog as bytes. What is read back passes the checks that commands pass.

use std::sync::Arc;

use prost::Message;
use stamplog_proto::name::DEFAULT_STREAM;
use stamplog_proto::peer::stored_outcome::Result as Stored;
use stamplog_proto::peer::{CatalogSnapshot, StoredCohort, StoredOutcome, StoredTopic, StoredUser};
use stamplog_proto::v1::{self, Error, Gap};
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Durability, MAX_REPLICAS, Offset, OpNumber, Position};

use super::{
    Catalog, Coordinators, Layout, MAX_CLUSTER_PARTITIONS, Outcome, REMEMBERED_COMMANDS, Topic,
    TopicSettings, invalid, notes,
};

const FORMAT: u32 = 1;

impl Catalog {
    pub(crate) fn snapshot(&self) -> Vec<u8> {
        let outcome = |(request_id, outcome): &(u64, Outcome)| StoredOutcome {
            request_id: *request_id,
            result: Some(outcome.clone().map_or_else(Stored::Error, Stored::Changed)),
        };
        let gaps =
            self.gaps.iter().map(|gap| Gap { start_offset: gap.start.0, end_offset: gap.end.0 });
        let snapshot = CatalogSnapshot {
            format: FORMAT,
            op: self.applied.op.0,
            end_offset: self.end_offset(),
            gaps: gaps.collect(),
            streams: self.streams().filter(|s| s.name != DEFAULT_STREAM).cloned().collect(),
            topics: self.topics().map(|topic| topic.to_stored()).collect(),
            users: self.users.all().map(|user| StoredUser::clone(user)).collect(),
            secret: self.users.secret.clone(),
            rotation: self.rotation,
            members: Some(self.store_members()),
            outcomes: self.outcomes.iter().map(outcome).collect(),
            coordinators: self.coordinators().map(Coordinators::to_wire),
            coordinators_created_at: self.coordinators().map_or(0, |all| all.cohort.created_at),
        };
        snapshot.encode_to_vec()
    }

    pub(crate) fn restore(bytes: &[u8]) -> Result<Self, String> {
        let malformed = |why: String| format!("the snapshot of the metadata is malformed: {why}");
        let snapshot = CatalogSnapshot::decode(bytes).map_err(|why| malformed(why.to_string()))?;
        match snapshot.format {
            0 => Err(malformed("it names no format".into())),
            FORMAT => Self::from_snapshot(snapshot).map_err(|error| malformed(error.message)),
            later => Err(format!(
                "the snapshot of the metadata has format {later}, not {FORMAT}, so a later release \
                 wrote it; upgrade this node"
            )),
        }
    }

    fn from_snapshot(snapshot: CatalogSnapshot) -> Result<Self, Error> {
        let gaps = snapshot.gaps.iter().map(|gap| Offset(gap.start_offset)..Offset(gap.end_offset));
        let mut catalog = Self {
            applied: Position {
                op: OpNumber(snapshot.op),
                end_offset: Offset(snapshot.end_offset),
            },
            gaps: gaps.collect(),
            rotation: snapshot.rotation,
            ..Self::default()
        };
        if let Some(create) = snapshot.coordinators {
            let created_at = snapshot.coordinators_created_at;
            require(catalog.has_applied(created_at), "the coordinators have an impossible origin")?;
            catalog.coordinators = Some(Coordinators::new(created_at, create)?);
        }
        for stream in snapshot.streams {
            require(catalog.has_applied(stream.id), "a stream has an impossible id")?;
            catalog.streams.add(stream)?;
        }
        Arc::make_mut(&mut catalog.users).secret = snapshot.secret;
        for mut user in snapshot.users {
            user.tokens.retain(|_| !Bug::SnapshotDropsTokens.is_planted());
            let is_new = catalog.users.with_id(user.id).is_err();
            require(is_new && catalog.has_applied(user.id), "a user has an impossible id")?;
            Arc::make_mut(&mut catalog.users).put(user)?;
        }
        let mut partitions = 0;
        for stored in snapshot.topics {
            let topic = catalog.read_topic(stored)?;
            partitions += topic.partitions;
            require(partitions <= MAX_CLUSTER_PARTITIONS, "it has too many partitions")?;
            catalog.put(topic);
        }
        let members = catalog.restore_members(snapshot.members.unwrap_or_default());
        require(members.is_some(), "a node or a configuration is impossible")?;
        require(snapshot.outcomes.len() <= REMEMBERED_COMMANDS, "it has too many outcomes")?;
        for StoredOutcome { request_id, result } in snapshot.outcomes {
            let outcome = match result.ok_or_else(|| invalid("an outcome is empty"))? {
                Stored::Changed(changed) => Ok(changed),
                Stored::Error(error) => Err(error),
            };
            catalog.outcomes.push_back((request_id, outcome));
        }
        Ok(catalog)
    }

    fn read_topic(&self, stored: StoredTopic) -> Result<Topic, Error> {
        let wire = stored.topic.unwrap_or_default();
        let name = Self::parse_name(&format!("{}/{}", wire.stream, wire.name))?;
        let is_new = !self.by_name.contains_key(&name) && !self.by_id.contains_key(&wire.id);
        require(is_new, "a topic occurs twice")?;
        require(self.has_applied(wire.id), "a topic has an impossible id")?;
        let layout = stored.elastic.map(|it| Layout::from_wire(it, wire.partitions));
        let mut topic = Topic {
            id: wire.id,
            stream_id: self.stream(name.stream())?.id,
            name,
            partitions: 0,
            replicas: wire.replicas,
            durability: match wire.durability() {
                v1::Durability::Replicated => Durability::Replicated,
                v1::Durability::Persisted => Durability::Persisted,
                v1::Durability::Unspecified => return Err(invalid("a topic has no durability")),
            },
            settings: TopicSettings::default().altered(wire.settings)?,
            notes: notes::from_wire(stored.notes.as_ref())?,
            version: stored.version,
            layout: layout.transpose()?.map(Arc::new),
            origin: stored.origin,
            cohorts: Vec::new(),
            moved: Arc::default(),
        };
        require(topic.layout.is_some() == topic.settings.is_elastic(), "a topic lacks its ranges")?;
        for StoredCohort { created_at, partitions, nodes, replicas } in stored.cohorts {
            topic.replicas = replicas;
            require(self.has_applied(created_at), "partitions have an impossible origin")?;
            topic.add_cohort(created_at, partitions, &nodes, 0)?;
        }
        topic.replicas = wire.replicas;
        require(
            (1..=MAX_REPLICAS).contains(&(topic.replicas as usize)),
            "a topic has impossible replicas",
        )?;
        let is_placed = topic.partitions == wire.partitions && topic.partitions > 0;
        require(is_placed, "a topic's partitions differ from their placement")?;
        Ok(topic)
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(invalid(otherwise)) }
}
