//! How a node with an empty data directory finds its place.
//!
//! A cluster is founded once, by its lowest node, when all the others say that they are empty too.
//! It records their directories. A node with any other empty directory has been wiped, and joins
//! with the next incarnation once enough of the others have stored that number. A new node first has
//! the cluster make room for it, and then does the same.

mod decide;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use stamplog_proto::peer::{EnlistRequest, IntroduceRequest, IntroduceResponse, Sender};
use stamplog_proto::v1::{ClusterStatusResponse, Error, ErrorCode, NodeStatus};
use stamplog_storage::{Cluster, Member};
use stamplog_vsr::{Configuration, Incarnation, NodeId};
use tokio::time::{sleep, timeout};

use super::{REDIAL, SILENCE, addresses_of, dial};
use crate::NodeError;
use crate::cluster::{
    configuration_from_wire, decode_id, member_from_wire, member_to_wire, merge, protocol,
};
use crate::context::Context;
use crate::error::name_nodes;
use decide::{Answer, Step, decide};

const RETRY: Duration = Duration::from_millis(100);
/// The members of a cluster that has grown are in no setting of its founders. If a founder has been
/// wiped, only their heartbeats can tell it so.
const SOUGHT_WITHIN: Duration = REDIAL.saturating_mul(3);
/// Well above the time that a member waits for its controller.
const ENLIST_LIMIT: Duration = Duration::from_secs(5);

/// Why a node has not joined yet.
pub(crate) struct Waiting {
    pub(crate) why: String,
    /// Whether it takes an operator, and not only time.
    pub(crate) is_mistake: bool,
    /// Present if no node knows of a cluster, so that none could give a better status.
    pub(crate) status: Option<ClusterStatusResponse>,
}

/// What one round of introductions has brought.
#[derive(Default)]
struct Round {
    answers: BTreeMap<NodeId, Answer>,
    /// Why each of the others gave no usable answer. The node at `join` has no id yet.
    missing: BTreeMap<Option<NodeId>, String>,
    /// A running node has this one's id.
    is_taken: bool,
}

/// This node as a founder.
pub(crate) fn own_member(context: &Context) -> Member {
    let (node, directory) = (context.id(), context.roster.identity().directory);
    Member {
        node,
        directory,
        incarnation: Incarnation(1),
        is_gone: false,
        card: context.card.clone(),
    }
}

/// Asks the others until it is clear which cluster this node is in, and as which incarnation.
/// Meanwhile it tells `waiting` what it waits for.
pub(crate) async fn discover(
    context: &Context,
    waiting: impl Fn(Waiting),
) -> Result<Cluster, NodeError> {
    let (own, join) = (own_member(context), context.config.join.as_deref());
    let founders = if join.is_some() { Vec::new() } else { context.config.nodes() };
    let (mut sender, mut known) = (context.roster.sender(), Vec::new());
    loop {
        let Round { answers, missing, is_taken } = ask_all(context, &sender, &known).await?;
        let mut has_news = false;
        for member in answers.values().flat_map(Answer::members) {
            has_news |= merge(&mut known, member) && !answers.contains_key(&member.node);
        }
        let explain = |why: &str| Waiting {
            why: missing.values().fold(why.to_owned(), |all, one| all + "; " + one),
            is_mistake: false,
            status: None,
        };
        let refused = |why: String| Err(NodeError::Settings(why));
        match (decide(&own, &founders, &answers), join) {
            (Step::Found(_), _) if context.started.elapsed() < SOUGHT_WITHIN => {}
            (Step::Found(_), _) if let Some((node, _)) = *context.seeker.lock().unwrap() => {
                let why = format!(
                    "node {node} of a running cluster looks for this one, so it founds no other; start it with `join`"
                );
                waiting(Waiting { is_mistake: true, ..explain(&why) });
            }
            (Step::Found(members), _) => {
                let random = || u128::from(context.environment.random());
                let metadata = Configuration::new(0, founders).expect("the settings were checked");
                return Ok(Cluster { id: random() << 64 | random(), members, metadata });
            }
            (Step::Join(cluster), _) => return Ok(cluster),
            (Step::Claim { .. } | Step::Wait(_), Some(_)) if is_taken => {
                let why = format!("node {} is running already; give this one another id", own.node);
                waiting(Waiting { is_mistake: true, ..explain(&why) });
            }
            (Step::Claim { cluster, incarnation }, _) => {
                let claim = context.roster.claim(cluster, incarnation);
                if std::mem::replace(&mut sender, claim) != sender {
                    continue;
                }
                waiting(explain("its peers have yet to store its new incarnation"));
            }
            (Step::Enlist, Some(address)) => match enlist(context, address, &own).await {
                Ok(()) => waiting(explain("the cluster is making room for it")),
                Err(error)
                    if matches!(
                        error.code(),
                        ErrorCode::LimitExceeded | ErrorCode::PermissionDenied
                    ) =>
                {
                    return refused(error.message);
                }
                Err(error) => {
                    waiting(explain(&format!("the cluster cannot add it yet: {}", error.message)))
                }
            },
            (Step::Enlist, None) => {
                return refused(format!(
                    "node {} is no member of its peers' cluster; to add it, replace `peers` by \
                     `join`, with any member's peer address",
                    own.node
                ));
            }
            (Step::Wait(_), _) if has_news => continue,
            (Step::Wait(why), _) => waiting(explain(why)),
            (Step::Unfounded, Some(_)) => waiting(explain("no member of a cluster answers")),
            (Step::Unfounded, None) => {
                let status = unfounded_status(context, &missing);
                waiting(Waiting { status: Some(status.clone()), ..explain(&status.problems[0]) });
            }
            (Step::Divided, _) => {
                waiting(Waiting { is_mistake: true, ..explain(&division(&answers)) })
            }
        }
        sleep(RETRY).await;
    }
}

/// For a member that may have been away while all that it knows have moved or gone.
pub(crate) async fn find_again(context: Arc<Context>, address: String) {
    loop {
        if !context.roster.others().any(|node| context.liveness.get(node).is_up())
            && let Ok(answer) = introduce(&context, &address, context.roster.sender()).await
            && let Err(error) =
                context.roster.learn_from(answer.sender.as_ref(), &answer.members).await
        {
            context.refuse_unstored(error);
        }
        sleep(SILENCE).await;
    }
}

/// Asks at the addresses in the settings, and at those of the `known` members.
async fn ask_all(context: &Context, sender: &Sender, known: &[Member]) -> Result<Round, NodeError> {
    let given = context.config.others().map(|(node, address)| (Some(node), address.to_owned()));
    let mut places: Vec<_> =
        given.chain(context.config.join.clone().map(|it| (None, it))).collect();
    for member in known.iter().filter(|member| member.node != context.id() && !member.is_gone) {
        places.extend(addresses_of(context, member).into_iter().map(|it| (Some(member.node), it)));
    }
    let seeker = context.seeker.lock().unwrap().clone();
    let seeker = seeker.filter(|(node, _)| !context.config.peers.contains_key(&node.0));
    places.extend(seeker.map(|(node, address)| (Some(node), address)));
    places.sort();
    places.dedup();
    let asked = places.iter().map(|(_, address)| introduce(context, address, sender.clone()));
    let mut round = Round::default();
    for (&(node, _), response) in places.iter().zip(join_all(asked.collect::<Vec<_>>()).await) {
        if let Ok(response) = &response {
            check_founders(context, response)?;
            round.is_taken |= response.is_taken && response.metadata.is_some();
        }
        match response.and_then(|response| read_answer(context, node, known, &response)) {
            Ok((node, answer)) => drop(round.answers.insert(node, answer)),
            Err(why) => {
                let who =
                    node.map_or("the node at `join`".to_owned(), |node| format!("node {node}"));
                round.missing.insert(node, format!("{who}: {why}"));
            }
        }
    }
    Ok(round)
}

async fn enlist(context: &Context, address: &str, own: &Member) -> Result<(), Error> {
    let failed = |why: String| Error::new(ErrorCode::Unavailable, why);
    let request = EnlistRequest {
        sender: Some(context.roster.sender()),
        own: Some(member_to_wire(own)),
        has_auth: context.config.security.auth,
    };
    let mut client = dial(context, address).await.map_err(failed)?;
    let answer = timeout(ENLIST_LIMIT, client.enlist(request)).await;
    let answer = answer.map_err(|_| failed(format!("{address} does not answer")))?;
    answer
        .map(drop)
        .map_err(|it| Error::from_status(&it).unwrap_or_else(|| failed(it.message().into())))
}

/// `missing` says of each node that gave no usable answer why not.
fn unfounded_status(
    context: &Context,
    missing: &BTreeMap<Option<NodeId>, String>,
) -> ClusterStatusResponse {
    let nodes = context.config.nodes();
    let awaited = match missing.keys().flatten().copied().collect::<Vec<_>>() {
        absent if absent.is_empty() => format!("node {} to found it", nodes[0]),
        absent => format!("{}, as all its nodes must be up for that", name_nodes(&absent)),
    };
    let summary = format!("the cluster is not founded yet: it waits for {awaited}");
    let status = |node: NodeId| NodeStatus {
        id: node.0,
        up: !missing.contains_key(&Some(node)),
        address: if node == context.id() { context.client_address.clone() } else { String::new() },
        ..NodeStatus::default()
    };
    ClusterStatusResponse {
        nodes: nodes.into_iter().map(status).collect(),
        problems: [summary].into_iter().chain(missing.values().cloned()).collect(),
        ..ClusterStatusResponse::default()
    }
}

fn division(answers: &BTreeMap<NodeId, Answer>) -> String {
    let members = answers.iter().filter_map(|(node, answer)| match answer {
        Answer::Member { cluster, .. } => Some(format!("node {node} to {:032x}", cluster.id)),
        Answer::Empty(_) | Answer::Waiting => None,
    });
    format!(
        "its peers belong to different clusters ({}); correct the data directory or `peers` of \
         whichever node is wrong",
        members.collect::<Vec<_>>().join(", ")
    )
}

async fn introduce(
    context: &Context,
    address: &str,
    sender: Sender,
) -> Result<IntroduceResponse, String> {
    let own = context.roster.member(context.id()).as_ref().map(member_to_wire);
    let call = async {
        let request = IntroduceRequest { sender: Some(sender), own };
        let response = dial(context, address).await?.introduce(request).await;
        Ok(response.map_err(|status| status.message().to_owned())?.into_inner())
    };
    timeout(2 * SILENCE, call).await.unwrap_or_else(|_| Err(format!("{address} does not answer")))
}

fn expected_ids(context: &Context) -> Vec<u32> {
    context.config.nodes().iter().map(|node| node.0).collect()
}

/// While a cluster has only ever had its founders, `peers` that name others are a mistake, which
/// waiting cannot mend.
fn check_founders(context: &Context, response: &IntroduceResponse) -> Result<(), NodeError> {
    let found: Vec<_> = response.members.iter().map(|member| member.node).collect();
    let is_as_founded =
        response.is_current && response.metadata.as_ref().is_some_and(|it| it.epoch == 0);
    let expected = expected_ids(context);
    if !is_as_founded || context.config.join.is_some() || found == expected {
        return Ok(());
    }
    Err(NodeError::WrongPeers { dir: context.dir.path().into(), found, expected })
}

fn read_answer(
    context: &Context,
    expected: Option<NodeId>,
    known: &[Member],
    response: &IntroduceResponse,
) -> Result<(NodeId, Answer), String> {
    let malformed = || "its answer is malformed".to_owned();
    let sender = response.sender.as_ref().ok_or_else(malformed)?;
    protocol::check(sender)?;
    let node = NodeId(sender.node);
    if expected.is_some_and(|it| it != node) {
        return Err(format!("node {node} answers at its address; correct `peers`"));
    }
    let members: Option<Vec<_>> = response.members.iter().map(member_from_wire).collect();
    let members = members.ok_or_else(malformed)?;
    let itself =
        members.iter().find(|member| member.node == node).cloned().ok_or_else(malformed)?;
    let Some(id) = decode_id(&sender.cluster) else {
        return match context.config.join {
            None if response.peers == expected_ids(context) => Ok((node, Answer::Empty(itself))),
            // Members that were wiped together would otherwise wait for each other for ever.
            _ if known.iter().any(|member| member.node == node) => Ok((node, Answer::Waiting)),
            Some(_) => Err("it has not joined a cluster itself".to_owned()),
            None => {
                Err(format!("its `peers` names the nodes {:?}; make them agree", response.peers))
            }
        };
    };
    let metadata =
        response.metadata.as_ref().and_then(configuration_from_wire).ok_or_else(malformed)?;
    let cluster = Cluster { id, members, metadata };
    Ok((node, Answer::Member { cluster, is_current: response.is_current }))
}
