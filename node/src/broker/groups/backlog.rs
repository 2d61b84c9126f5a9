//! The lag of all groups whose coordinators this node leads, by a glance at the partitions' ends.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stamplog_proto::peer::GroupLag;
use stamplog_proto::v1::PartitionState;
use stamplog_storage::GroupId;
use tokio::task::yield_now;

use super::lag::lag;
use crate::broker::Broker;
use crate::broker::glance::Glance;
use crate::machine::{Group, Topic, coordinators};

/// Each is a series of a metric.
const MAX_LAGS: usize = 500;

impl Broker {
    /// The largest lags in the cluster, the largest first.
    pub(crate) async fn cluster_lags(&self) -> Vec<GroupLag> {
        let (mut lags, _) = self.own_lags(&*self.glance().await).await;
        let others = self.glance_at_others(true).await;
        lags.extend(others.into_iter().filter_map(|(_, it)| it).flat_map(|it| it.lags));
        keep_largest(&mut lags);
        lags
    }

    /// The largest ones, and how many are left out.
    pub(in crate::broker) async fn own_lags(&self, glance: &Glance) -> (Vec<GroupLag>, usize) {
        let (catalog, mut lags, mut omitted) = (self.catalog(), Vec::new(), 0);
        let streams: BTreeMap<_, _> = catalog.streams().map(|it| (it.id, &it.name)).collect();
        for coordinator in coordinators().filter(|&it| self.led(it).is_ok()) {
            yield_now().await;
            let Ok(state) = self.state(coordinator) else { continue };
            for (key, group) in state.borrow().groups() {
                let Some(&stream) = streams.get(&key.stream_id) else { continue };
                for topic in group.topics().filter_map(|it| catalog.with_id(it.id).ok()) {
                    lags.push(GroupLag {
                        stream: stream.clone(),
                        group: key.name.clone(),
                        lone: key.lone,
                        topic: topic.name.topic().to_owned(),
                        records: lag_in(group, topic, glance),
                    });
                    if lags.len() > 4 * MAX_LAGS {
                        omitted += keep_largest(&mut lags);
                    }
                }
            }
        }
        omitted += keep_largest(&mut lags);
        (lags, omitted)
    }
}

/// Partitions without a primary add nothing.
fn lag_in(group: &Group, topic: &Topic, glance: &Glance) -> u64 {
    let Some(shape) = group.topic(&topic.name.to_string()) else { return 0 };
    let covered = (0..shape.partitions).filter(|&partition| group.covers(shape, partition));
    let lags = covered.filter_map(|partition| {
        let (_, primary) = glance.primary(GroupId { topic: topic.id, partition })?;
        let state = PartitionState {
            start_offset: Some(primary.start_offset),
            end_offset: Some(primary.end_offset),
            gaps: primary.gaps.clone(),
            range: topic.range(partition).copied(),
            ..Default::default()
        };
        lag(&state, group.position((topic.id, partition)).map(|stored| stored.offset))
    });
    lags.fold(0, u64::saturating_add)
}

/// Sorts them, the largest first. Gives how many it drops.
fn keep_largest(lags: &mut Vec<GroupLag>) -> usize {
    lags.sort_by_key(|lag| Reverse(lag.records));
    lags.drain(MAX_LAGS.min(lags.len())..).count()
}
