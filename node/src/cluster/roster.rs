//! This node's identity, and the latest incarnation of each of the others.
//!
//! Whatever the roster shows is durable. A peer's message is read only after its sender has been
//! admitted here, so a wiped node cannot act before we know that its predecessor is gone.

use std::sync::Arc;

use bytes::Bytes;
use stamplog_proto::peer;
use stamplog_storage::{Cluster, DataDir, Identity, Member, WriteError};
use stamplog_vsr::{Incarnation, NodeId};
use tokio::sync::{Mutex, watch};

use crate::Host;
use crate::host::offload;

/// The version of the peer protocol.
const FORMAT: u32 = 1;

/// Far above any real count of wipes, and low enough that no sum of them overflows.
const MAX_INCARNATION: u64 = 1 << 32;

/// The directory of a node that an operator has given up, until an empty one takes its place.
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
}

impl Roster {
    pub(crate) fn new(host: Arc<dyn Host>, dir: DataDir, identity: Identity) -> Self {
        Self { host, dir, identity: watch::Sender::new(identity), storing: Arc::default() }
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

    /// Empty until this node has joined.
    pub(crate) fn members(&self) -> Vec<Member> {
        self.identity.borrow().cluster.as_ref().map(|c| c.members.clone()).unwrap_or_default()
    }

    /// 0 for a node that is no member.
    pub(crate) fn incarnation(&self, node: NodeId) -> Incarnation {
        let identity = self.identity.borrow();
        let mut members = identity.cluster.iter().flat_map(|cluster| &cluster.members);
        members.find(|member| member.node == node).map_or(Incarnation(0), |m| m.incarnation)
    }

    /// Whether an operator has given `node` up, and it has not been replaced.
    pub(crate) fn is_written_off(&self, node: NodeId) -> bool {
        self.members().iter().any(|member| member.node == node && member.directory == NO_DIRECTORY)
    }

    /// What the members must [learn](Self::learn) in order to give `node` up.
    pub(crate) fn written_off(&self, node: NodeId) -> peer::Member {
        let known = self.incarnation(node);
        let incarnation =
            if self.is_written_off(node) { known } else { Incarnation(known.0 + WRITE_OFF_STEP) };
        member_to_wire(&Member { node, directory: NO_DIRECTORY, incarnation })
    }

    /// How this node signs its messages.
    pub(crate) fn sender(&self) -> peer::Sender {
        let Identity { node, directory, cluster } = self.identity();
        peer::Sender {
            format: FORMAT,
            node: node.0,
            cluster: cluster.map(|cluster| encode_id(cluster.id)).unwrap_or_default(),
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

    /// Refuses a message in a format that this build does not know.
    pub(crate) fn check_format(sender: &peer::Sender) -> Result<(), String> {
        match sender.format {
            FORMAT => Ok(()),
            format => Err(format!(
                "node {} speaks peer protocol {format}, and this node only {FORMAT}; run the same \
                 release on both",
                sender.node
            )),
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
        if let Err(why) = Self::check_format(sender) {
            return Ok(Admission::Refused(why));
        }
        let node = NodeId(sender.node);
        let own = self.identity.borrow().node;
        let Some(cluster) = self.cluster_id() else {
            return Ok(Admission::Refused(format!("node {own} has not joined the cluster yet")));
        };
        if decode_id(&sender.cluster) != Some(cluster) {
            return refuse("belongs to another cluster");
        }
        let known = self.members().into_iter().find(|member| member.node == node && node != own);
        let (Some(known), Some(directory)) = (known, decode_id(&sender.directory)) else {
            return refuse("is not a peer of this node");
        };
        let member = Member { node, directory, incarnation: Incarnation(sender.incarnation) };
        // Two directories can claim one number, but only one can finish joining with it.
        let replaces = move |known: &Member| {
            member.incarnation > known.incarnation
                || (joined
                    && member.incarnation == known.incarnation
                    && known.directory != NO_DIRECTORY)
        };
        if member != known && replaces(&known) && sender.incarnation < MAX_INCARNATION {
            let newer = member.clone();
            self.store(move |identity| {
                let members = identity.cluster.iter_mut().flat_map(|c| &mut c.members);
                members.filter(|m| m.node == node && replaces(m)).for_each(|m| *m = newer.clone());
            })
            .await?;
        }
        if self.members().contains(&member) {
            Ok(Admission::Admitted(node))
        } else {
            refuse("runs on a data directory that was replaced or given up")
        }
    }

    /// Stores the later incarnations among those that a peer knows of. If this node was wiped, its
    /// predecessor may have vouched for them, and nobody will tell it again.
    pub(crate) async fn learn(&self, told: &[peer::Member]) -> Result<(), WriteError> {
        let own = self.identity.borrow().node;
        let is_news = |member: &Member| {
            let known = self.incarnation(member.node);
            member.node != own && known > Incarnation(0) && member.incarnation > known
        };
        let news: Vec<_> = told.iter().filter_map(member_from_wire).filter(is_news).collect();
        if news.is_empty() {
            return Ok(());
        }
        self.store(|identity| {
            for known in identity.cluster.iter_mut().flat_map(|cluster| &mut cluster.members) {
                let later = |m: &&Member| m.node == known.node && m.incarnation > known.incarnation;
                if let Some(member) = news.iter().find(later) {
                    *known = member.clone();
                }
            }
        })
        .await
    }

    async fn store(&self, change: impl FnOnce(&mut Identity)) -> Result<(), WriteError> {
        let turn = self.storing.clone().lock_owned().await;
        let mut identity = self.identity();
        change(&mut identity);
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

fn encode_id(id: u128) -> Bytes {
    Bytes::copy_from_slice(&id.to_be_bytes())
}

pub(crate) fn decode_id(bytes: &[u8]) -> Option<u128> {
    bytes.try_into().ok().map(u128::from_be_bytes)
}

pub(crate) fn member_to_wire(member: &Member) -> peer::Member {
    peer::Member {
        node: member.node.0,
        directory: encode_id(member.directory),
        incarnation: member.incarnation.0,
    }
}

pub(crate) fn member_from_wire(member: &peer::Member) -> Option<Member> {
    (1..MAX_INCARNATION).contains(&member.incarnation).then_some(Member {
        node: NodeId(member.node),
        directory: decode_id(&member.directory)?,
        incarnation: Incarnation(member.incarnation),
    })
}
