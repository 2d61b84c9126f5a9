//! Kafka's requests name their topics, so a primary needs a confirmed catalog to serve them. One
//! that has lost only the controller keeps its partitions, and gets the catalog from a third node.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use stamplog_proto::peer::{CatalogRequest, CatalogResponse};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_vsr::NodeId;
use tokio::time::timeout;

use super::Broker;
use super::metadata::PATIENCE;
use crate::machine::Catalog;

/// Short, because during an election this only delays the wait for the next controller.
const LENDER_PATIENCE: Duration = Duration::from_millis(600);

impl Broker {
    /// A catalog that shows every change acknowledged before this call. It may be another node's,
    /// and ahead of this node's replicas.
    pub(crate) async fn confirmed_catalog(&self) -> Result<Arc<Catalog>, Error> {
        let last = self.borrowed.lock().unwrap().clone();
        let borrowed = match self.controller() {
            Some(_) => None,
            None => Box::pin(self.borrow_catalog(last.unwrap_or_else(|| self.catalog()))).await,
        };
        self.borrowed.lock().unwrap().clone_from(&borrowed);
        match borrowed {
            Some(catalog) => Ok(catalog),
            None => self.current_catalog(PATIENCE).await,
        }
    }

    async fn borrow_catalog(&self, known: Arc<Catalog>) -> Option<Arc<Catalog>> {
        let end_offset = known.end_offset();
        let mut answers = FuturesUnordered::new();
        self.context
            .roster
            .others()
            .for_each(|node| answers.push(self.ask_for_catalog(node, end_offset)));
        let snapshot = loop {
            if let Some(answer) = answers.next().await? {
                break answer.snapshot;
            }
        };
        tracing::debug!("another node has vouched for the catalog");
        snapshot.map_or(Some(known), |bytes| Catalog::restore(&bytes).ok().map(Arc::new))
    }

    /// That node first brings its own up to date.
    pub(super) async fn ask_for_catalog(
        &self,
        node: NodeId,
        end_offset: u64,
    ) -> Option<CatalogResponse> {
        let request = CatalogRequest { sender: Some(self.context.roster.sender()), end_offset };
        let mut client = self.context.liveness.client(node)?;
        Some(timeout(LENDER_PATIENCE, client.lend_catalog(request)).await.ok()?.ok()?.into_inner())
    }

    pub(crate) async fn lend_catalog(&self, end_offset: u64) -> Result<CatalogResponse, Error> {
        let lost = || Error::new(ErrorCode::Unavailable, "this node has no controller either");
        self.controller().ok_or_else(lost)?;
        let catalog = self.current_catalog(LENDER_PATIENCE).await?;
        let snapshot = (catalog.end_offset() != end_offset).then(|| catalog.snapshot().into());
        Ok(CatalogResponse { snapshot })
    }
}
