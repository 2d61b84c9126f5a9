//! Sets the positions of a group or a lone consumer. The target is turned into offsets here, so
//! that the coordinator needs to know nothing of the partitions.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::{FindOffsetRequest, SeekAction, TopicSeek, TopicShape};
use stamplog_proto::v1::get_offsets_request::Find;
use stamplog_proto::v1::key_range::Phase;
use stamplog_proto::v1::seek_group_request::{Edge, Target};
use stamplog_proto::v1::{
    Error, ErrorCode, FetchPosition, GetOffsetsRequest, PartitionState, SeekGroupRequest,
    StoredPosition,
};
use stamplog_vsr::NodeId;
use tokio::time::timeout;

use super::admin::{positions_in, unpack};
use super::lag::extent;
use super::{invalid, shape};
use crate::broker::metadata::PATIENCE;
use crate::broker::{Broker, Permit};

/// How many partitions are searched at once.
const SEARCHES_AT_ONCE: usize = 8;

/// Where to go in one partition.
#[derive(Clone, Copy)]
enum Goal {
    End,
    Offset(u64),
    Found(Find),
}

impl Broker {
    pub(crate) async fn seek_group(
        &self,
        permit: &Permit,
        request: SeekGroupRequest,
    ) -> Result<Vec<StoredPosition>, Error> {
        let (for_all, chosen) = goals(&request)?;
        let named = self.group_named(&request.group, request.kind).await?;
        let mut wanted = Vec::new();
        if !request.topic.is_empty() {
            let topic =
                TopicShape { whole: for_all.is_some(), ..shape(named.topic(&request.topic)?) };
            if request.only_if_new
                && let Some((_, group)) = self.read_group(&named).await?
                && group.has_begun(&topic)
            {
                return Ok(Vec::new());
            }
            let all =
                for_all.into_iter().flat_map(|goal| (0..topic.partitions).map(move |p| (p, goal)));
            wanted.push((topic.clone(), all.chain(chosen).collect()));
        } else if let Some(goal) = for_all {
            let (_, group) = self.read_group(&named).await?.ok_or_else(|| named.unknown())?;
            for known in named.topics_of(&group) {
                let topic = shape(named.catalog.with_id(known.id)?);
                let covered = (0..topic.partitions).filter(|&p| group.covers(known, p));
                wanted.push((topic, covered.map(|p| (p, goal)).collect()));
            }
        } else {
            return Err(invalid("to seek in some partitions only, name their topic too"));
        }

        let mut topics = Vec::new();
        for (topic, goals) in &wanted {
            topics.push(self.find_goals(topic, goals).await?);
        }
        let (id, seek) = (
            self.request_id(request.request_id),
            Action::Seek(SeekAction { topics, only_if_new: request.only_if_new }),
        );
        let answer = self.command(named.key, id, seek).await?;
        let Some((_, group)) = unpack(answer.group)? else { return Ok(Vec::new()) };
        let positions = wanted.iter().flat_map(|(topic, goals)| {
            positions_in(&group, topic).filter(|stored| goals.contains_key(&stored.partition))
        });
        Ok(permit.show_positions(positions.collect()))
    }

    async fn find_goals(
        &self,
        topic: &TopicShape,
        goals: &BTreeMap<u32, Goal>,
    ) -> Result<TopicSeek, Error> {
        let deleted = || Error::new(ErrorCode::UnknownTopic, format!("{} was deleted", topic.name));
        let states = self.partition_states(topic).await?.ok_or_else(deleted)?;
        let mut searches = Vec::new();
        for (&partition, &goal) in goals {
            let state = states.get(partition as usize).ok_or_else(|| {
                let (name, last) = (&topic.name, topic.partitions - 1);
                let why = format!("{name} has no partition {partition}; its last is {last}");
                Error::new(ErrorCode::UnknownPartition, why)
            })?;
            searches.push(self.find_goal(topic, state, goal));
        }
        let positions = stream::iter(searches).buffered(SEARCHES_AT_ONCE).try_collect().await?;
        Ok(TopicSeek { topic: Some(topic.clone()), positions })
    }

    async fn find_goal(
        &self,
        topic: &TopicShape,
        state: &PartitionState,
        goal: Goal,
    ) -> Result<FetchPosition, Error> {
        let (topic_id, partition) = (topic.id, state.id);
        let unavailable = |why: &str| {
            let why = format!("cannot seek in partition {partition} of {}: {why}", topic.name);
            Error::new(ErrorCode::Unavailable, why)
        };
        if let Some(range) = state.range.filter(|range| range.phase() == Phase::Removed) {
            return Ok(FetchPosition { partition, offset: range.final_offset });
        }
        let (extent, primary) = extent(state)
            .zip(state.primary.map(NodeId))
            .ok_or_else(|| unavailable(state.unavailable_reason()))?;
        let offset = match goal {
            // Beyond it, a reader would get only the rest of an open transaction.
            Goal::End => state.stable_offset.unwrap_or(extent.end),
            Goal::Offset(offset) => offset.clamp(extent.start, extent.end),
            Goal::Found(find) => {
                let request = GetOffsetsRequest {
                    topic_id,
                    partition,
                    find: Some(find),
                    read_uncommitted: false,
                };
                self.find_on(primary, request).await.map_err(|error| match error.code() {
                    ErrorCode::NotPrimary | ErrorCode::Unavailable => unavailable(&error.message),
                    _ => error,
                })?
            }
        };
        Ok(FetchPosition { partition, offset })
    }

    async fn find_on(&self, primary: NodeId, request: GetOffsetsRequest) -> Result<u64, Error> {
        if primary == self.context.id() {
            return Ok(self.find_offset(request).await?.found_offset);
        }
        let sender = Some(self.context.roster.sender());
        let request = FindOffsetRequest { sender, request: Some(request) };
        let mut client = self.connection(primary).await?;
        let error = match timeout(PATIENCE, client.find_offset(request)).await {
            Ok(Ok(answer)) => return Ok(answer.into_inner().found_offset),
            Ok(Err(status)) => Error::from_status(&status),
            Err(_) => None,
        };
        Err(error.unwrap_or_else(|| {
            self.disconnect(primary);
            Error::new(ErrorCode::Unavailable, format!("node {primary} does not answer"))
        }))
    }
}

/// Either the goal in all partitions, or one for each that the request names.
fn goals(request: &SeekGroupRequest) -> Result<(Option<Goal>, BTreeMap<u32, Goal>), Error> {
    let goal = match &request.target {
        Some(Target::Edge(edge)) if *edge == Edge::Start as i32 => Goal::Offset(0),
        Some(Target::Edge(edge)) if *edge == Edge::End as i32 => Goal::End,
        Some(Target::Offset(offset)) => Goal::Offset(*offset),
        Some(Target::Last(count)) => Goal::Found(Find::Last(*count)),
        Some(Target::TimeMs(time_ms)) => Goal::Found(Find::TimeMs(*time_ms)),
        Some(Target::Offsets(offsets)) if request.partitions.is_empty() => {
            let each = offsets.positions.iter().map(|p| (p.partition, Goal::Offset(p.offset)));
            return Ok((None, each.collect()));
        }
        Some(Target::Offsets(_)) => return Err(invalid("give offsets or partitions, not both")),
        _ => return Err(invalid("say where to seek to")),
    };
    let chosen = request.partitions.iter().map(|&partition| (partition, goal));
    Ok((request.partitions.is_empty().then_some(goal), chosen.collect()))
}
