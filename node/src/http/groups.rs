//! Groups and lone consumers. A name is in the query, since it may be any text: a browser would
//! take `..` out of a path, however that is encoded.

use serde::Deserialize;
use serde_json::json;
use stamplog_client::{GroupDescription, GroupInfo, StoredPosition};
use stamplog_proto::v1::{
    DeleteGroupRequest, DescribeGroupRequest, GroupKind, ListGroupsRequest, SeekGroupRequest,
};

use super::call::{Answer, Call};
use super::refusal::{Refusal, invalid};
use super::topics::InStream;
use crate::notation::json;
use crate::notation::start::parse_start;

/// The group's name and kind.
fn named(call: &Call) -> Result<(String, i32), Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Kind {
        Group,
        Consumer,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        name: String,
        kind: Option<Kind>,
    }
    let Query { name, kind } = call.query()?;
    let kind = match kind {
        None => GroupKind::Unspecified,
        Some(Kind::Group) => GroupKind::Group,
        Some(Kind::Consumer) => GroupKind::LoneConsumer,
    };
    Ok((name, kind.into()))
}

pub(super) async fn list(call: Call) -> Answer {
    let request =
        ListGroupsRequest { stream: call.query::<InStream>()?.stream.unwrap_or_default() };
    let permit = call.admit(&request).await?;
    let groups = call.broker.list_groups(&permit, &request.stream).await?;
    let groups = groups.into_iter().map(Some).map(GroupInfo::from_answer);
    call.list(groups.collect::<Result<Vec<_>, _>>()?.iter().map(json::group))
}

pub(super) async fn describe(call: Call) -> Answer {
    let (group, kind) = named(&call)?;
    let request = DescribeGroupRequest { group, kind };
    let permit = call.admit(&request).await?;
    let description = call.broker.describe_group(&permit, request).await?;
    call.ok(&json::group_description(&GroupDescription::from_answer(description)?))
}

pub(super) async fn delete(call: Call) -> Answer {
    let (group, kind) = named(&call)?;
    let request = DeleteGroupRequest { group: group.clone(), kind, request_id: 0 };
    call.admit(&request).await?;
    call.broker.delete_group(request).await?;
    call.ok(&json!({"name": group, "deleted": true}))
}

pub(super) async fn seek(call: Call) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct SeekIn {
        to: String,
        #[serde(default)]
        topic: String,
        partition: Option<u32>,
    }
    let ((group, kind), SeekIn { to, topic, partition }) = (named(&call)?, call.json().await?);
    let to = parse_start(&to).map_err(|why| invalid(format!("in `to`: {why}")))?;
    let target = Some(to.to_seek_target());
    let partitions = Vec::from_iter(partition);
    let request = SeekGroupRequest { group, kind, topic, partitions, target, ..Default::default() };
    let permit = call.admit(&request).await?;
    let positions = call.broker.seek_group(&permit, request).await?;
    let positions: Vec<_> = positions.into_iter().map(StoredPosition::from_answer).collect();
    call.ok(&json!({"partitions": json::positions(&positions)}))
}
