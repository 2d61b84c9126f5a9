//! What a command prints with `--json`, where the HTTP listener answers in the same shape.

mod cluster;
mod group;
pub(crate) mod record;
mod topic;

pub(crate) use cluster::cluster;
pub(crate) use group::{group, group_description, owned, positions, total};
pub(crate) use topic::{scale_event, stream, topic, topic_description};
