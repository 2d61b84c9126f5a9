//! The administration of topics.
//!
//! Kafka's clients retry few of these requests, so a node itself waits out an election. A change is
//! answered once it has committed, and Metadata asks the controller, so any node then shows it.

mod create;
mod delete;
mod grow;
mod replicas;

use stamplog_proto::kafka::Code;
use stamplog_proto::v1::Right;
use tokio::time::Instant;

use super::Session;
use super::verdict::Refusal;
use crate::broker::Revision;
use crate::machine::Topic;

impl Session {
    /// `blame` is the code for a plan that the catalog refuses.
    pub(super) async fn revise(
        &self,
        name: &str,
        deadline: Instant,
        blame: Code,
        plan: impl Fn(&Topic) -> Revision<Refusal>,
    ) -> Result<(), Refusal> {
        self.check_topic(Right::Manage, name)?;
        let name = self.topic_name(name);
        let name = name.map_err(Refusal::blaming(Code::UNKNOWN_TOPIC_OR_PARTITION))?;
        self.broker.revise_topic(&name, deadline, plan).await.map_err(Refusal::blaming(blame))?
    }

    /// The nodes of each new partition, if they can be had.
    fn assignment<'a>(
        &self,
        partitions: impl Iterator<Item = &'a Vec<i32>>,
        replicas: usize,
    ) -> Result<Vec<Vec<u32>>, Refusal> {
        // A negative id becomes one that no node may have.
        let ids = |nodes: &Vec<i32>| nodes.iter().map(|&node| node as u32).collect();
        let assignment: Vec<_> = partitions.map(ids).collect();
        let check = self.broker.check_assignment(&assignment, replicas);
        check.map(|()| assignment).map_err(Refusal::blaming(Code::INVALID_REPLICA_ASSIGNMENT))
    }
}
