//! Fills a restored partition: it copies the origin's objects, and has its log record them.
//!
//! The log gets empty entries that take the same offsets. Each step may be repeated, so a new
//! primary goes on where the last one stopped. Nothing is served until the last order.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use stamplog_proto::peer::{Control, Upload};
use stamplog_vsr::Offset;

use super::Errand;
use crate::machine::Intent;
use crate::shard::Survey;
use crate::tier::names::Name;
use crate::upkeep::failure::Failure;

const COPIES: usize = 4;

impl Errand<'_> {
    pub(super) async fn restore(&self, origin: &str, survey: &Survey) -> Result<(), Failure> {
        let source = &format!("{origin}/{}", self.group.partition);
        let listing = self.objects.list(source).await?;
        let start = listing.start();
        let mut end = start.max(survey.uploaded().0);
        let lacks = |it: std::ops::Range<u64>| {
            Failure::Other(format!(
                "{source} has no object with the offsets {} to {}",
                it.start,
                it.end - 1
            ))
        };
        let chain = listing.chain(end).map_err(lacks)?;

        let copy = |upload: Upload| async move {
            // The views of the new partition begin again.
            let copied = Upload { view: 0, ..upload };
            let (from, to) =
                (Name::of(&upload).within(source), Name::of(&copied).within(&self.folder));
            self.objects.copy(&from, &to).await?;
            self.objects.index(&self.folder, &copied).await
        };
        let mut copies = stream::iter(chain).map(copy).buffered(COPIES);
        while let Some(index) = copies.next().await {
            let upload = index?.upload;
            end = upload.end_offset;
            self.stand_in(Offset(end)).await?;
            self.order(survey.view, Control { upload: Some(upload), ..Control::default() }).await?;
        }
        // A deletion takes the manifests first, so what was listed was all.
        if self.objects.list(origin).await?.manifest().is_none() {
            return Err(Failure::Other(format!("{origin} was deleted before it was restored")));
        }
        let taken = self.stand_in(Offset(end)).await?;
        if taken.0 > end {
            return Err(lacks(end..taken.0));
        }
        let (start_offset, restored_offset) = (Some(start), Some(end));
        self.order(survey.view, Control { start_offset, restored_offset, ..Control::default() })
            .await?;
        tracing::info!("restored {} up to offset {end}", self.context.describe(self.group));
        Ok(())
    }

    /// Lengthens the log to `end`, and gives where it ends.
    async fn stand_in(&self, end: Offset) -> Result<Offset, Failure> {
        loop {
            let taken = self.survey().await?.commit.end_offset;
            if taken >= end {
                return Ok(taken);
            }
            let added = self.broker.commit_order(self.group, Bytes::new(), Intent::StandIn(end));
            added.await.map_err(|_| Failure::Later)?;
        }
    }
}
