//! Orders to a partition, which take effect through its log: truncation, and what upkeep plans.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use stamplog_proto::peer::Control;
use stamplog_proto::v1::{Error, ErrorCode, TruncateRequest};
use stamplog_storage::GroupId;
use tokio::time::timeout;

use super::Broker;
use super::metadata::PATIENCE;
use crate::machine::{CONTROL_FORMAT, Intent, Topic};

impl Broker {
    /// Deletes the records below an offset, and gives the partition's start.
    pub(crate) async fn truncate(&self, request: TruncateRequest) -> Result<u64, Error> {
        let group = Self::partition(request.topic_id, request.partition)?;
        self.learn_of(group).await?;
        let progress = self.extent(group).await?;
        let (start, end) = (progress.start.0, progress.commit.end_offset.0);
        if request.offset > end {
            let (what, offset) = (self.context.describe(group), request.offset);
            let why = format!("cannot truncate up to offset {offset}: {what} ends at {end}");
            return Err(Error::new(ErrorCode::OffsetOutOfRange, why));
        }
        if request.offset > start {
            // The segment that takes appends could not be deleted.
            let (start_offset, seals) = (Some(request.offset), request.offset == end);
            self.control(group, Control { start_offset, seals, ..Control::default() }).await?;
        }
        Ok(start.max(request.offset))
    }

    /// Commits an order to a partition that this node leads. Repeating one does no harm.
    pub(crate) async fn control(&self, group: GroupId, control: Control) -> Result<(), Error> {
        self.control_as(group, control, Intent::Command).await
    }

    pub(crate) async fn control_as(
        &self,
        group: GroupId,
        control: Control,
        intent: Intent,
    ) -> Result<(), Error> {
        let payload = Control { format: CONTROL_FORMAT, ..control }.encode_to_vec().into();
        self.commit_order(group, payload, intent).await
    }

    pub(crate) async fn commit_order(
        &self,
        group: GroupId,
        payload: Bytes,
        intent: Intent,
    ) -> Result<(), Error> {
        let commit = async { self.submit(group, payload, intent).await?.outcome().await.map(drop) };
        timeout(PATIENCE, commit).await.unwrap_or_else(|_| {
            let why = format!("{} has not committed the order yet", self.context.describe(group));
            Err(self.context.explain(group, Error::new(ErrorCode::OutcomeUnknown, why)))
        })
    }

    /// The topic with every change that was acknowledged before this call.
    pub(crate) async fn current_topic(&self, id: u64) -> Result<Arc<Topic>, Error> {
        self.confirmed_catalog().await?.with_id(id).cloned()
    }
}
