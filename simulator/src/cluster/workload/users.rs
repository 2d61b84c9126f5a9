//! Stewards change users through the faults, while probers try their credentials on each node.

pub(in crate::cluster) mod prober;
pub(in crate::cluster) mod steward;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use stamplog_client::{Client, Error};
use tokio::time::sleep;

use self::prober::Prober;
use self::steward::{Step, Steward};
use super::{PAUSE, choices, connect_to, persist};
use crate::cluster::plan::up_to;
use crate::cluster::stage::Stage;
use crate::cluster::users::{LEASE, Listed};

const STEWARDS: u64 = 2;
const REST: Duration = Duration::from_millis(800);

/// Random faults end sooner than a lease. So each steward removes something once the only faults
/// left are permanent, and every credential is tried on every node when its lease has run out.
pub(in crate::cluster) async fn run(stage: &Stage) {
    while stage.ledger.borrow().groups.is_empty() {
        sleep(PAUSE).await;
    }
    let nodes = 0..stage.plan.nodes;
    let probers = Vec::from_iter(nodes.clone().map(Prober::new));
    let changing = async {
        join_all((0..STEWARDS).map(|index| change(stage, 300 + index))).await;
        sleep(LEASE + 5 * PAUSE).await;
    };
    tokio::select! {
        () = changing => {}
        _ = join_all(probers.iter().map(|prober| prober.roam(stage))) => {}
        _ = join_all(nodes.map(async |node| Prober::new(node).cling(stage).await)) => {}
    }
    let known = stage.users.borrow().known();
    let pairs = probers.iter().flat_map(|prober| known.iter().map(move |it| (prober, it)));
    join_all(pairs.map(|(prober, credential)| prober.ask(stage, credential))).await;
}

async fn change(stage: &Stage, purpose: u64) {
    let (mut steward, random) = (Steward::new(stage, purpose).await, &mut choices(stage, purpose));
    while stage.calm.run_until_cancelled(sleep(up_to(random, REST))).await.is_some() {
        steward.take(stage, steward.draw(random)).await;
    }
    loop {
        let removals = [Step::RevokeToken, Step::Revoke, Step::ChangePassword];
        let step = steward.draw_from(random, &removals);
        if steward.take(stage, step).await && step != Step::Create {
            return;
        }
    }
}

/// Once all is healed, each node must answer every credential, and list the users, as the stewards
/// were told.
pub(in crate::cluster) async fn check(stage: &Stage) {
    join_all((0..stage.plan.nodes).map(|node| check_node(stage, node))).await;
    tracing::debug!("all nodes agree on the users");
}

async fn check_node(stage: &Stage, node: usize) {
    let (prober, known) = (Prober::new(node), stage.users.borrow().known());
    for credential in &known {
        prober.insist(stage, credential).await;
    }
    let (client, began) = (connect_to(stage, 310 + node as u64, node).await, turmoil::elapsed());
    let listed = persist(stage, || list(&client)).await;
    stage.check_users(|users| {
        let names = users.accounts.iter().map(|account| &account.name).chain(listed.keys());
        BTreeSet::from_iter(names)
            .into_iter()
            .try_for_each(|name| users.judge_listed(name, listed.get(name), began))
            .map_err(|why| format!("the nodes have the acknowledged users: node {node} {why}"))
    });
}

async fn list(client: &Client) -> Result<BTreeMap<String, Listed>, Error> {
    let mut listed = BTreeMap::new();
    for user in client.list_users().await?.into_iter().filter(|user| !user.is_admin()) {
        let tokens = client.list_tokens(&user.name).await?;
        let tokens = tokens.into_iter().map(|token| token.name).collect();
        listed.insert(user.name, Listed { is_permitted: !user.permissions.is_empty(), tokens });
    }
    Ok(listed)
}
