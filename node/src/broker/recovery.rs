//! An operator's recovery from a lost quorum. It needs no controller: the node that is asked
//! judges by the reports of those that are up, and tells each of them what to do.

mod stuck;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;
use prost::Message;
use stamplog_proto::peer::{Member, Order, OverruleRequest, ReportResponse};
use stamplog_proto::v1::{Error, ErrorCode, RecoverRequest, RecoveryPlan, StuckLog, Uncommitted};
use stamplog_storage::GroupId;
use stamplog_storage::entry_format::checksum;
use stamplog_vsr::NodeId;
use tokio::time::timeout;

use super::Broker;
use crate::cluster::{
    configuration_from_wire, configuration_to_wire, group_from_wire, group_to_wire,
};
use crate::peer::SILENCE;
use crate::peer::wire::{decode_waiver, encode_waiver};
use crate::shard::Command;
use stuck::Stuck;

const ORDER_LIMIT: Duration = Duration::from_secs(5);

struct Plan {
    up: Vec<NodeId>,
    lost: Vec<NodeId>,
    /// Each with its topic's name.
    groups: Vec<(GroupId, String, Stuck)>,
    electing: u32,
}

impl Plan {
    fn to_wire(&self) -> RecoveryPlan {
        let log = |(group, topic, stuck): &(GroupId, String, Stuck)| StuckLog {
            topic: topic.clone(),
            partition: group.partition,
            survivors: stuck.survivors.iter().map(|node| node.0).collect(),
            kept_offset: stuck.kept_offset,
            stored_offset: stuck.stored_offset,
            damaged: stuck.damaged,
        };
        let plan = RecoveryPlan {
            lost_nodes: self.lost.iter().map(|node| node.0).collect(),
            logs: self.groups.iter().map(log).collect(),
            ..RecoveryPlan::default()
        };
        RecoveryPlan {
            fingerprint: checksum(&plan.encode_to_vec()),
            electing: self.electing,
            ..plan
        }
    }
}

impl Broker {
    pub(crate) async fn plan_recovery(&self) -> Result<RecoveryPlan, Error> {
        Ok(self.plan().await?.to_wire())
    }

    async fn plan(&self) -> Result<Plan, Error> {
        let reports = self.gather(None).await;
        // A replica that is merely slow, perhaps the best, must not be taken for a lost one.
        let is_slow = |(node, report): (&NodeId, &Result<ReportResponse, String>)| match report {
            Ok(report) => report.incomplete,
            Err(_) => self.context.liveness.get(*node).is_up(),
        };
        if let Some((node, _)) = reports.nodes.iter().find(|&entry| is_slow(entry)) {
            let why = format!("node {node} is up, but does not report all its replicas in time");
            return Err(Error::new(ErrorCode::Unavailable, why));
        }
        let catalog = match reports.primary(GroupId::METADATA) {
            Some(_) => self.current_catalog(SILENCE).await?,
            None => self.catalog(),
        };

        let up: Vec<_> =
            reports.nodes.iter().filter(|(_, r)| r.is_ok()).map(|(node, _)| *node).collect();
        let internal = self.internal_groups(&catalog).into_iter();
        let internal = internal.map(|(group, configuration)| (group, String::new(), configuration));
        let partitions = catalog.topics().flat_map(|topic| {
            let partition = |group: GroupId| {
                (group, topic.name.to_string(), topic.configuration(group.partition))
            };
            topic.groups().map(partition)
        });
        let (mut groups, mut electing) = (Vec::new(), 0);
        for (group, topic, configuration) in internal.chain(partitions) {
            let replicas: Vec<_> = reports.replicas(group).collect();
            match Stuck::judge(configuration, &up, &replicas) {
                Some(stuck) => groups.push((group, topic, stuck)),
                None => electing += u32::from(reports.primary(group).is_none()),
            }
        }
        let helped =
            groups.iter().map(|(.., stuck)| stuck).filter(|stuck| !stuck.survivors.is_empty());
        let members = helped.flat_map(|stuck| stuck.configuration.nodes());
        let lost: BTreeSet<_> = members.copied().filter(|node| !up.contains(node)).collect();
        Ok(Plan { up, lost: lost.into_iter().collect(), groups, electing })
    }

    pub(crate) async fn recover(&self, request: RecoverRequest) -> Result<(), Error> {
        let plan = self.plan().await?;
        let invalid = |why| Err(Error::new(ErrorCode::InvalidArgument, why));
        if plan.to_wire().fingerprint != request.fingerprint {
            return invalid(
                "the cluster has changed since the recovery was planned; plan it again".into(),
            );
        }
        let Plan { up, lost, mut groups, .. } = plan;
        groups.retain(|(.., stuck)| !stuck.survivors.is_empty());
        let mut orders: BTreeMap<NodeId, Vec<Order>> = BTreeMap::new();
        for (group, _, stuck) in groups {
            let keep = match request.uncommitted() {
                _ if !stuck.has_doubtful_records() => true,
                Uncommitted::Keep => true,
                Uncommitted::Drop => false,
                Uncommitted::Unspecified => {
                    let what = self.context.describe(group);
                    return invalid(format!(
                        "{what} has records that may not be committed; say whether to keep or drop them"
                    ));
                }
            };
            let order = Order {
                group: Some(group_to_wire(group)),
                waiver: encode_waiver(stuck.waiver(keep)),
                configuration: Some(configuration_to_wire(&stuck.configuration)),
            };
            stuck
                .survivors
                .iter()
                .for_each(|&node| orders.entry(node).or_default().push(order.clone()));
        }

        // No group goes on before every node knows to keep the lost ones' logs out.
        let lost: Vec<_> = lost.iter().map(|&node| self.context.roster.written_off(node)).collect();
        try_join_all(up.iter().map(|&node| self.order(node, lost.clone(), Vec::new()))).await?;
        try_join_all(orders.into_iter().map(|(node, orders)| self.order(node, Vec::new(), orders)))
            .await?;
        Ok(())
    }

    async fn order(
        &self,
        node: NodeId,
        lost: Vec<Member>,
        orders: Vec<Order>,
    ) -> Result<(), Error> {
        let request = OverruleRequest { sender: Some(self.context.roster.sender()), lost, orders };
        if node == self.context.id() {
            return self.obey(request).await;
        }
        let failed = |cause: &str| {
            let why = format!("node {node} did not take its part of the recovery: {cause}");
            Error::new(ErrorCode::OutcomeUnknown, why)
        };
        let mut client = self.context.liveness.client(node).ok_or_else(|| failed("it is down"))?;
        let answer = timeout(ORDER_LIMIT, client.overrule(request)).await;
        answer
            .map_err(|_| failed("it does not answer"))?
            .map(drop)
            .map_err(|status| failed(status.message()))
    }

    /// This node's part of a recovery.
    pub(crate) async fn obey(&self, request: OverruleRequest) -> Result<(), Error> {
        if let Err(error) = self.context.roster.learn(&request.lost).await {
            return Err(self.context.refuse_unstored(error));
        }
        for Order { group, waiver, configuration } in request.orders {
            let invalid = |why| Error::new(ErrorCode::InvalidArgument, why);
            let waiver = decode_waiver(waiver).map_err(invalid)?;
            let configuration = configuration.as_ref().and_then(configuration_from_wire);
            let configuration =
                configuration.ok_or_else(|| invalid("an order names no members".into()))?;
            let group = group_from_wire(group.unwrap_or_default());
            self.shards.command(group, Command::Overrule(waiver, configuration)).await;
        }
        Ok(())
    }
}
