//! Keeps a node with a faulty link from giving directions.
//!
//! A client keeps asking the node that it is connected to, however useless the answers, and forgets
//! the nodes that they leave out. Only a closed connection makes it turn to another.

use stamplog_proto::kafka::{
    Code, FindCoordinatorRequest, Frame, Head, MetadataRequest, encode_response,
};

use super::Session;

#[derive(Debug, thiserror::Error)]
#[error("this node cannot reach {0}, so the client should ask another")]
pub(super) struct CutOff(&'static str);

impl Session {
    pub(super) async fn direct_to_leaders(
        &self,
        head: &Head,
        request: MetadataRequest,
    ) -> Result<Frame, CutOff> {
        let response = self.metadata(head, request).await;
        let mut partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
        self.check_links(partitions.any(|partition| partition.leader_id < 0)).await?;
        Ok(encode_response(head, &response))
    }

    pub(super) async fn direct_to_coordinators(
        &self,
        head: &Head,
        request: FindCoordinatorRequest,
    ) -> Result<Frame, CutOff> {
        let response = self.find_coordinator(head, request).await;
        let codes = response.coordinators.iter().map(|found| found.error_code);
        let mut codes = codes.chain([response.error_code]);
        self.check_links(codes.any(|code| code == Code::COORDINATOR_NOT_AVAILABLE)).await?;
        Ok(encode_response(head, &response))
    }

    /// A whole answer is given in spite of one bad link, since every node might have one.
    async fn check_links(&self, has_blank: bool) -> Result<(), CutOff> {
        if self.broker.lacks_controller().await {
            Err(CutOff("a controller"))
        } else if has_blank && self.broker.misses_live_node().await {
            Err(CutOff("a node that others reach"))
        } else {
            Ok(())
        }
    }
}
