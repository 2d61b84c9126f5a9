//! This node's identity, and the latest incarnation and address of each of the others.
//!
//! Whatever the roster shows is durable. A peer's message is read only after its sender has been
//! admitted here, so a wiped node cannot act before we know that its predecessor is gone.
//!
//! Nodes tell each other their rosters, and the later account of a member wins. So a node that was
//! away finds the others even if all that it knew have gone, as long as one of them finds it.

use std::sync::Arc;

use stamplog_proto::peer;
use stamplog_storage::{Card, Cluster, DataDir, Identity, Member, WriteError};
use stamplog_vsr::{Configuration, Incarnation, NodeId};
use tokio::sync::{Mutex, watch};

use super::wire::{MAX_INCARNATION, encode_id};
use super::{MAX_NODE_IDS, decode_id, member_from_wire, member_to_wire, protocol};
use crate::Host;
use crate::host::offload;

/// The directory of a node that has been given up or removed, or that has yet to arrive.
pub(crate) const NO_DIRECTORY: u128 = 0;

/// The survivors may have been away while a lost node was replaced, even several times.
const WRITE_OFF_STEP: u64 = 64;

pub(crate) enum Admission {
    Admitted(NodeId),
    Refused(String),
}

pub(crate) struct Roster {
    host: Arc<dyn Host>,
    dir: DataDir,
    identity: watch::Sender<Identity>,
    storing: Arc<Mutex<()>>,
    /// That of this node's replica of the metadata, once the journal has been read.
    metadata: std::sync::Mutex<Option<Configuration>>,
}

/// Takes `told` into `members` if it is news, and says whether it was.
pub(crate) fn merge(members: &mut Vec<Member>, told: &Member) -> bool {
    match members.binary_search_by_key(&told.node, |member| member.node) {
        Ok(at) if is_later(told, &members[at]) => members[at] = told.clone(),
        Err(at) if members.len() < MAX_NODE_IDS => members.insert(at, told.clone()),
        _ => return false,
    }
    true
}

fn is_later(told: &Member, known: &Member) -> bool {
    let is_same = (told.incarnation, told.directory) == (known.incarnation, known.directory);
    told.incarnation > known.incarnation
        || (is_same && (told.is_gone, told.card.revision) > (known.is_gone, known.card.revision))
}

impl Roster {
    pub(crate) fn new(host: Arc<dyn Host>, dir: DataDir, identity: Identity) -> Self {
        let (storing, metadata) = Default::default();
        Self { host, dir, identity: watch::Sender::new(identity), storing, metadata }
    }

    pub(crate) fn identity(&self) -> Identity {
        self.identity.borrow().clone()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Identity> {
        self.identity.subscribe()
    }

    pub(crate) fn cluster_id(&self) -> Option<u128> {
        self.identity.borrow().cluster.as_ref().map(|cluster| cluster.id)
    }

    fn read<T>(&self, read: impl FnOnce(&[Member]) -> T) -> T {
        read(self.identity.borrow().cluster.as_ref().map_or(&[], |cluster| &cluster.members))
    }

    /// Those that are not gone, in order. Empty until this node has joined.
    pub(crate) fn nodes(&self) -> Vec<NodeId> {
        self.read(|all| all.iter().filter(|it| !it.is_gone).map(|it| it.node).collect())
    }

    /// The same, without this node.
    pub(crate) fn others(&self) -> impl Iterator<Item = NodeId> + use<> {
        let own = self.identity.borrow().node;
        self.nodes().into_iter().filter(move |&node| node != own)
    }

    /// Even one that is gone.
    pub(crate) fn member(&self, node: NodeId) -> Option<Member> {
        self.read(|all| all.iter().find(|member| member.node == node).cloned())
    }

    /// Empty if it has none.
    pub(crate) fn rack(&self, node: NodeId) -> String {
        self.member(node).map(|member| member.card.rack).unwrap_or_default()
    }

    /// What it tells its peers.
    pub(crate) fn to_wire(&self) -> Vec<peer::Member> {
        self.read(|all| all.iter().map(member_to_wire).collect())
    }

    /// 0 for a node that has never been a member.
    pub(crate) fn incarnation(&self, node: NodeId) -> Incarnation {
        self.read(|all| {
            all.iter().find(|it| it.node == node).map_or(Incarnation(0), |it| it.incarnation)
        })
    }

    /// Whether `node` has been given up or removed, or has yet to arrive.
    pub(crate) fn is_written_off(&self, node: NodeId) -> bool {
        self.read(|all| all.iter().any(|it| it.node == node && it.directory == NO_DIRECTORY))
    }

    /// What the members must [learn](Self::learn) in order to give `node` up.
    pub(crate) fn written_off(&self, node: NodeId) -> peer::Member {
        let (is_gone, card) = self.member(node).map(|it| (it.is_gone, it.card)).unwrap_or_default();
        let step = if self.is_written_off(node) { 0 } else { WRITE_OFF_STEP };
        let incarnation = Incarnation(self.incarnation(node).0 + step);
        member_to_wire(&Member { node, directory: NO_DIRECTORY, incarnation, is_gone, card })
    }

    /// The same in order to remove it. A claim that is on its way stays below this.
    pub(crate) fn removed(&self, node: NodeId) -> peer::Member {
        let incarnation = self.incarnation(node).0 + WRITE_OFF_STEP;
        peer::Member { incarnation, is_gone: true, ..self.written_off(node) }
    }

    /// The metadata group as this node has it, and whether that is from its journal.
    pub(crate) fn metadata(&self) -> Option<(Configuration, bool)> {
        let current = self.metadata.lock().unwrap().clone().map(|it| (it, true));
        current.or_else(|| Some((self.identity.borrow().cluster.as_ref()?.metadata.clone(), false)))
    }

    pub(crate) fn set_metadata(&self, configuration: &Configuration) {
        *self.metadata.lock().unwrap() = Some(configuration.clone());
    }

    /// How this node signs its messages.
    pub(crate) fn sender(&self) -> peer::Sender {
        let (node, directory) = {
            let identity = self.identity.borrow();
            (identity.node, identity.directory)
        };
        peer::Sender {
            format: *protocol::VERSIONS.end(),
            oldest_format: *protocol::VERSIONS.start(),
            node: node.0,
            cluster: self.cluster_id().map(encode_id).unwrap_or_default(),
            incarnation: self.incarnation(node).0,
            directory: encode_id(directory),
        }
    }

    /// How this node, before it has joined, asks to be `incarnation` in `cluster`.
    pub(crate) fn claim(&self, cluster: u128, incarnation: Incarnation) -> peer::Sender {
        peer::Sender { cluster: encode_id(cluster), incarnation: incarnation.0, ..self.sender() }
    }

    pub(crate) async fn join(&self, cluster: Cluster) -> Result<(), WriteError> {
        self.store(|identity| identity.cluster = Some(cluster)).await
    }

    /// Notes where this node is, if that has changed. Its peers hear of it with the next link.
    pub(crate) async fn announce(&self, place: &Card) -> Result<(), WriteError> {
        let own = self.identity.borrow().node;
        let Some(known) = self.member(own) else { return Ok(()) };
        let card = Card { revision: known.card.revision, ..place.clone() };
        if card == known.card {
            return Ok(());
        }
        let card = Card { revision: card.revision.saturating_add(1), ..card };
        self.store_members(|members| _ = merge(members, &Member { card, ..known })).await
    }

    /// Says why nothing that `sender` says concerns this node, if that is so.
    fn check_cluster(&self, sender: &peer::Sender) -> Result<(), String> {
        protocol::check(sender)?;
        match self.cluster_id() {
            None => {
                Err(format!("node {} has not joined the cluster yet", self.identity.borrow().node))
            }
            own if own == decode_id(&sender.cluster) => Ok(()),
            _ => Err(format!("node {} belongs to another cluster", sender.node)),
        }
    }

    /// Decides whether to listen to `sender`, and first stores its incarnation if that is new.
    /// `joined` is false for a mere claim.
    pub(crate) async fn admit(
        &self,
        sender: &peer::Sender,
        joined: bool,
    ) -> Result<Admission, WriteError> {
        let refuse = |why: &str| Ok(Admission::Refused(format!("node {} {why}", sender.node)));
        if let Err(why) = self.check_cluster(sender) {
            return Ok(Admission::Refused(why));
        }
        let (node, incarnation) = (NodeId(sender.node), Incarnation(sender.incarnation));
        let known = self.member(node).filter(|_| node != self.identity.borrow().node);
        let (Some(known), Some(directory)) = (known, decode_id(&sender.directory)) else {
            return refuse("is not a peer of this node");
        };
        let is_sender =
            |member: &Member| (member.directory, member.incarnation) == (directory, incarnation);
        // Two directories can claim one number, but only one can finish joining with it.
        let replaces = move |known: &Member| {
            (incarnation > known.incarnation && (joined || !known.is_gone))
                || (joined && incarnation == known.incarnation && known.directory != NO_DIRECTORY)
        };
        if !is_sender(&known) && replaces(&known) && sender.incarnation < MAX_INCARNATION {
            self.store_members(|members| {
                for known in members.iter_mut().filter(|it| it.node == node && replaces(it)) {
                    (known.directory, known.incarnation, known.is_gone) =
                        (directory, incarnation, false);
                }
            })
            .await?;
        }
        match self.member(node).is_some_and(|member| is_sender(&member)) {
            true => Ok(Admission::Admitted(node)),
            false => {
                refuse("runs on a data directory that was replaced, given up or decommissioned")
            }
        }
    }

    /// As [`Self::learn`], if `sender` is of this cluster. It may be too new to be admitted yet.
    pub(crate) async fn learn_from(
        &self,
        sender: Option<&peer::Sender>,
        told: &[peer::Member],
    ) -> Result<(), WriteError> {
        match sender.is_some_and(|sender| self.check_cluster(sender).is_ok()) {
            true => self.learn(told).await,
            false => Ok(()),
        }
    }

    /// Stores what is news in a peer's roster. If this node was wiped, its predecessor may have
    /// vouched for those incarnations, and nobody will tell it again.
    pub(crate) async fn learn(&self, told: &[peer::Member]) -> Result<(), WriteError> {
        let (own, mut known) = (self.identity.borrow().node, self.read(<[_]>::to_vec));
        let mut news: Vec<_> = told.iter().filter_map(member_from_wire).collect();
        news.retain(|member| member.node != own && merge(&mut known, member));
        if news.is_empty() {
            return Ok(());
        }
        self.store_members(|members| news.iter().for_each(|member| _ = merge(members, member)))
            .await
    }

    async fn store_members(&self, change: impl FnOnce(&mut Vec<Member>)) -> Result<(), WriteError> {
        self.store(|identity| _ = identity.cluster.as_mut().map(|it| change(&mut it.members))).await
    }

    async fn store(&self, change: impl FnOnce(&mut Identity)) -> Result<(), WriteError> {
        let turn = self.storing.clone().lock_owned().await;
        let mut identity = self.identity();
        change(&mut identity);
        if identity == *self.identity.borrow() {
            return Ok(());
        }
        let (dir, shown) = (self.dir.clone(), self.identity.clone());
        // The job holds the turn and shows the result, so a caller that gives up cannot let a
        // second write start beside the first.
        offload(&*self.host, move || {
            let _turn = turn;
            dir.store_identity(&identity)?;
            shown.send_replace(identity);
            Ok(())
        })
        .await
    }
}
