//! What the commands print with `--json`. The HTTP listener answers in the same shapes.

pub(crate) use super::cluster::status_json as cluster;
pub(crate) use super::group::{
    description_json as group_description, group_json as group, positions_json as positions,
};
pub(crate) use super::topic::{
    description_json as topic_description, event_json as scale_event, topic_json as topic,
};
