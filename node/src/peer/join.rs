//! How a node with an empty data directory finds its place.
//!
//! A cluster is founded once, by its lowest node, when all the others say that they are empty too.
//! It records their directories. A node with any other empty directory has been wiped, and joins
//! with the next incarnation once enough of the others have stored that number.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use stamplog_proto::peer::{IntroduceRequest, IntroduceResponse, Sender};
use stamplog_proto::v1::{ClusterStatusResponse, NodeStatus};
use stamplog_storage::{Cluster, Member};
use stamplog_vsr::{Configuration, Incarnation, NodeId};
use tokio::time::{sleep, timeout};

use super::{SILENCE, dial};
use crate::NodeError;
use crate::cluster::{NO_DIRECTORY, Roster, decode_id, member_from_wire};
use crate::context::Context;
use crate::error::name_nodes;

const RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
enum Answer {
    Empty { directory: u128 },
    Member(Cluster),
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Found(Vec<Member>),
    Join(Cluster),
    Claim {
        cluster: u128,
        incarnation: Incarnation,
    },
    Wait(&'static str),
    /// No node that answers is in a cluster, and it is not for this one to found it now.
    Unfounded,
    /// The nodes that answer are in more than one cluster.
    Divided,
}

/// Why a node has not joined yet.
pub(crate) struct Waiting {
    pub(crate) why: String,
    /// Whether it takes an operator, and not only time.
    pub(crate) is_mistake: bool,
    /// Present if no node knows of a cluster, so that none could give a better status.
    pub(crate) status: Option<ClusterStatusResponse>,
}

impl Waiting {
    fn because(why: String) -> Self {
        Self { why, is_mistake: false, status: None }
    }
}

/// Asks the others until it is clear which cluster this node is in, and as which incarnation.
/// Meanwhile it tells `waiting` what it waits for.
pub(crate) async fn discover(
    context: &Context,
    waiting: impl Fn(Waiting),
) -> Result<Cluster, NodeError> {
    let own = context.roster.identity();
    let mut sender = context.roster.sender();
    loop {
        let asked = context.config.others().map(async |(node, address)| {
            let answer = timeout(2 * SILENCE, introduce(context, address, sender.clone())).await;
            (node, answer.unwrap_or_else(|_| Err(format!("{address} does not answer"))))
        });
        let (mut answers, mut missing) = (BTreeMap::new(), BTreeMap::new());
        for (node, response) in join_all(asked.collect::<Vec<_>>()).await {
            if let Ok(response) = &response {
                check_members(context, response)?;
            }
            match response.and_then(|response| read_answer(context, node, &response)) {
                Ok(answer) => drop(answers.insert(node, answer)),
                Err(why) => drop(missing.insert(node, format!("node {node}: {why}"))),
            }
        }
        let explain = |why: &str| {
            Waiting::because(missing.values().fold(why.to_owned(), |all, one| all + "; " + one))
        };
        match decide(own.node, own.directory, context.config.nodes(), &answers) {
            Step::Found(members) => {
                let random = || u128::from(context.environment.random());
                return Ok(Cluster { id: random() << 64 | random(), members });
            }
            Step::Join(cluster) => return Ok(cluster),
            Step::Claim { cluster, incarnation } => {
                let claim = context.roster.claim(cluster, incarnation);
                if std::mem::replace(&mut sender, claim) != sender {
                    continue;
                }
                waiting(explain("its peers have yet to store its new incarnation"));
            }
            Step::Wait(why) => waiting(explain(why)),
            Step::Unfounded => {
                let status = unfounded_status(context, &missing);
                waiting(Waiting { status: Some(status.clone()), ..explain(&status.problems[0]) });
            }
            Step::Divided => waiting(Waiting { is_mistake: true, ..explain(&division(&answers)) }),
        }
        sleep(RETRY).await;
    }
}

/// `missing` says of each node that gave no usable answer why not.
fn unfounded_status(
    context: &Context,
    missing: &BTreeMap<NodeId, String>,
) -> ClusterStatusResponse {
    let nodes = context.config.nodes();
    let awaited = match missing.keys().copied().collect::<Vec<_>>() {
        absent if absent.is_empty() => format!("node {} to found it", nodes[0]),
        absent => format!("{}, as all its nodes must be up for that", name_nodes(&absent)),
    };
    let summary = format!("the cluster is not founded yet: it waits for {awaited}");
    let status = |node: NodeId| NodeStatus {
        id: node.0,
        up: !missing.contains_key(&node),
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
        Answer::Member(cluster) => Some(format!("node {node} to {:032x}", cluster.id)),
        Answer::Empty { .. } => None,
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
    let request = IntroduceRequest { sender: Some(sender) };
    let response = dial(context, address).await?.introduce(request).await;
    Ok(response.map_err(|status| status.message().to_owned())?.into_inner())
}

fn expected_ids(context: &Context) -> Vec<u32> {
    context.config.nodes().iter().map(|node| node.0).collect()
}

/// A founded cluster's list of nodes is final, so waiting cannot mend a difference.
fn check_members(context: &Context, response: &IntroduceResponse) -> Result<(), NodeError> {
    let found: Vec<_> = response.members.iter().map(|member| member.node).collect();
    let expected = expected_ids(context);
    if found.is_empty() || found == expected {
        return Ok(());
    }
    Err(NodeError::WrongPeers { dir: context.dir.path().into(), found, expected })
}

fn read_answer(
    context: &Context,
    node: NodeId,
    response: &IntroduceResponse,
) -> Result<Answer, String> {
    let malformed = || "its answer is malformed".to_owned();
    let sender = response.sender.as_ref().ok_or_else(malformed)?;
    Roster::check_format(sender)?;
    if sender.node != node.0 {
        return Err(format!("node {} answers at its address; correct `peers`", sender.node));
    }
    if response.peers != expected_ids(context) {
        return Err(format!("its `peers` names the nodes {:?}; make them agree", response.peers));
    }
    let Some(id) = decode_id(&sender.cluster) else {
        return Ok(Answer::Empty {
            directory: decode_id(&sender.directory).ok_or_else(malformed)?,
        });
    };
    let members: Option<Vec<_>> = response.members.iter().map(member_from_wire).collect();
    let members = members.filter(|members| !members.is_empty()).ok_or_else(malformed)?;
    Ok(Answer::Member(Cluster { id, members }))
}

/// `nodes` are in order, and each cluster in `answers` lists exactly them.
fn decide(
    own: NodeId,
    directory: u128,
    nodes: Vec<NodeId>,
    answers: &BTreeMap<NodeId, Answer>,
) -> Step {
    let everyone_answered = answers.len() + 1 == nodes.len();
    let (mut clusters, mut empty) = (Vec::new(), BTreeMap::from([(own, directory)]));
    for (&node, answer) in answers {
        match answer {
            Answer::Member(cluster) => clusters.push(cluster),
            Answer::Empty { directory } => drop(empty.insert(node, *directory)),
        }
    }
    let Some(&first) = clusters.first() else {
        if !everyone_answered || nodes[0] != own {
            return Step::Unfounded;
        }
        let founder = |(node, directory)| Member { node, directory, incarnation: Incarnation(1) };
        return Step::Found(empty.into_iter().map(founder).collect());
    };
    if clusters.iter().any(|cluster| cluster.id != first.id) {
        return Step::Divided;
    }

    let latest = |index: usize| {
        let known = clusters.iter().map(|cluster| &cluster.members[index]);
        known.max_by_key(|member| member.incarnation).expect("there is a cluster").clone()
    };
    let merged = Cluster { id: first.id, members: (0..nodes.len()).map(latest).collect() };
    let index = nodes.iter().position(|node| *node == own).expect("a node is among its peers");
    let known = merged.members[index].clone();
    let rivals = clusters
        .iter()
        .map(|cluster| &cluster.members[index])
        .any(|member| member.incarnation == known.incarnation && member.directory != directory);
    if !rivals && known.incarnation == Incarnation(1) {
        return Step::Join(merged);
    }
    // Any two such sets of nodes overlap, so each incarnation finds the number of the one before.
    let witnesses = Configuration::new(0, nodes).expect("the settings were checked").witnesses();
    // A node that was given up cannot know of a later one, and may never answer.
    let is_heard = |member: &Member| {
        member.node == own || member.directory == NO_DIRECTORY || answers.contains_key(&member.node)
    };
    if clusters.len() < witnesses && !merged.members.iter().all(is_heard) {
        return Step::Wait(
            "its data directory is empty, and too few peers answer for it to rejoin",
        );
    }
    if !rivals && clusters.iter().all(|cluster| cluster.members[index] == known) {
        return Step::Join(merged);
    }
    let incarnation = if rivals { known.incarnation.next() } else { known.incarnation };
    Step::Claim { cluster: first.id, incarnation }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A cluster of three, given as the directory and incarnation of each node.
    fn cluster(members: [(u128, u64); 3]) -> Cluster {
        let member = |(node, (directory, incarnation))| Member {
            node: NodeId(node),
            directory,
            incarnation: Incarnation(incarnation),
        };
        Cluster { id: 7, members: (0..).zip(members).map(member).collect() }
    }

    fn node_0_on(directory: u128, answers: &[Answer]) -> Step {
        let answers = (1..).map(NodeId).zip(answers.iter().cloned()).collect();
        decide(NodeId(0), directory, (0..3).map(NodeId).collect(), &answers)
    }

    fn knowing(directory: u128, incarnation: u64) -> Answer {
        Answer::Member(cluster([(directory, incarnation), (11, 1), (12, 1)]))
    }

    fn claim(incarnation: u64) -> Step {
        Step::Claim { cluster: 7, incarnation: Incarnation(incarnation) }
    }

    #[test]
    fn a_cluster_is_founded_only_by_its_lowest_node_and_with_all_nodes() {
        let empty = [Answer::Empty { directory: 11 }, Answer::Empty { directory: 12 }];
        assert_eq!(node_0_on(10, &empty[..1]), Step::Unfounded);
        assert_eq!(
            node_0_on(10, &empty),
            Step::Found(cluster([(10, 1), (11, 1), (12, 1)]).members)
        );

        let answers = [NodeId(0), NodeId(2)].into_iter().zip(empty).collect();
        let step = decide(NodeId(1), 10, (0..3).map(NodeId).collect(), &answers);
        assert_eq!(step, Step::Unfounded);
    }

    #[test]
    fn peers_in_two_clusters_are_joined_in_neither() {
        let other = Answer::Member(Cluster { id: 8, ..cluster([(10, 1), (11, 1), (12, 1)]) });
        assert_eq!(node_0_on(10, &[knowing(10, 1), other]), Step::Divided);
    }

    #[test]
    fn a_founder_joins_on_the_word_of_one_member() {
        assert_eq!(
            node_0_on(10, &[knowing(10, 1)]),
            Step::Join(cluster([(10, 1), (11, 1), (12, 1)]))
        );
    }

    #[test]
    fn a_wiped_node_joins_only_when_both_others_have_stored_its_next_incarnation() {
        assert!(matches!(node_0_on(20, &[knowing(10, 1)]), Step::Wait(_)));
        assert_eq!(node_0_on(20, &[knowing(10, 1), knowing(10, 1)]), claim(2));
        assert_eq!(node_0_on(20, &[knowing(20, 2), knowing(10, 1)]), claim(2));
        assert!(matches!(node_0_on(20, &[knowing(20, 2)]), Step::Wait(_)));
        let stored = [knowing(20, 2), knowing(20, 2)];
        assert_eq!(node_0_on(20, &stored), Step::Join(cluster([(20, 2), (11, 1), (12, 1)])));
    }

    #[test]
    fn a_replacement_does_not_wait_for_a_node_that_was_given_up() {
        let survivor = |own| Answer::Member(cluster([own, (11, 1), (NO_DIRECTORY, 2)]));
        assert_eq!(node_0_on(20, &[survivor((NO_DIRECTORY, 2))]), claim(3));
        assert!(matches!(node_0_on(20, &[survivor((20, 3))]), Step::Join(_)));
    }

    #[test]
    fn a_number_that_another_directory_has_claimed_is_skipped() {
        assert_eq!(node_0_on(30, &[knowing(20, 2), knowing(30, 2)]), claim(3));
    }

    #[test]
    fn two_empty_nodes_beside_a_member_found_nothing() {
        assert_eq!(node_0_on(20, &[Answer::Empty { directory: 21 }, knowing(10, 1)]), claim(2));
    }
}
