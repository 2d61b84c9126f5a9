//! Whose data directory this is. Kept twice, so that damage to one copy is neither a first boot
//! nor another node's directory.

use std::path::PathBuf;

use bytes::BufMut;
use stamplog_vsr::{Configuration, Incarnation, NodeId};

use crate::error::Context;
use crate::file_format::{Fields, Format};
use crate::files::{self, Staged};
use crate::{DataDir, OpenError, WriteError, configuration_format};

/// The names of the two copies in a data directory.
pub const IDENTITY_FILES: [&str; 2] = ["identity.a", "identity.b"];

/// The node and cluster that a data directory belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The node.
    pub node: NodeId,
    /// Drawn at random when the directory is first used.
    pub directory: u128,
    /// `None` until the node has founded or joined a cluster.
    pub cluster: Option<Cluster>,
}

/// A cluster, as one node knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    /// Fixed when the cluster is founded.
    pub id: u128,
    /// All nodes that it has had, in the order of their ids.
    pub members: Vec<Member>,
    /// The metadata group as it was when this node joined. The journal has the later ones.
    pub metadata: Configuration,
}

/// The latest known data directory of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// The node.
    pub node: NodeId,
    /// The directory's id.
    pub directory: u128,
    /// How many directories the node has had.
    pub incarnation: Incarnation,
    /// It has been decommissioned.
    pub is_gone: bool,
    /// Where it is.
    pub card: Card,
}

/// What a node says of its own place.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Card {
    /// How often it has changed.
    pub revision: u32,
    /// `HOST:PORT` for its peers.
    pub address: String,
    /// Empty if none is set.
    pub rack: String,
}

/// What one copy holds.
#[derive(Clone, PartialEq)]
pub(crate) struct Stored {
    /// Rises with each change, so that the newer copy wins.
    pub(crate) counter: u64,
    pub(crate) identity: Identity,
}

impl DataDir {
    /// Reads the identity, makes it durable, and repairs a copy that is damaged, missing or old.
    /// `None` only if the directory has never been used.
    pub fn load_identity(&self) -> Result<Option<Identity>, OpenError> {
        let paths = self.identity_paths();
        let mut used = false;
        let mut unreadable = None;
        let mut copies = [None, None];
        for (path, copy) in paths.iter().zip(&mut copies) {
            match files::read_whole(self.disk(), path).or_unreadable(path) {
                Ok(Some(bytes)) => {
                    used = true;
                    *copy = Format::IDENTITY.body(path, &bytes)?.and_then(Stored::decode);
                }
                Ok(None) => {}
                Err(error) => unreadable = Some(error),
            }
        }

        let Some(newest) = copies.iter().flatten().max_by_key(|copy| copy.counter) else {
            if let Some(error) = unreadable {
                return Err(error.into());
            }
            for path in [self.journal_path(), self.groups_path()] {
                used |= !files::list(self.disk(), &path)?.is_empty();
            }
            let lost = OpenError::IdentityLost { path: self.path().to_owned() };
            return if used { Err(lost) } else { Ok(None) };
        };

        for (path, _) in paths.iter().zip(&copies).filter(|(_, c)| c.as_ref() != Some(newest)) {
            tracing::warn!(path = %path.display(), "rewriting this file from its other copy");
            let staged = Staged::write(self.disk(), path, &newest.encode());
            match staged.and_then(|staged| staged.install(self.disk())) {
                Err(error) if error.is_fatal() => return Err(error.into()),
                // A node must start on a full disk, or nothing could ever be deleted from it.
                Err(error) => tracing::warn!(%error, "going on with one copy of the identity"),
                Ok(_) => {}
            }
        }
        // Contents are synced before they get their name, but a kill may have come before this.
        files::sync_dir(self.disk(), self.path())?;
        Ok(Some(newest.identity.clone()))
    }

    /// Replaces the identity, durably. A crash leaves the old one or the new one. Calls must not
    /// overlap.
    pub fn store_identity(&self, identity: &Identity) -> Result<(), WriteError> {
        let disk = self.disk();
        let paths = self.identity_paths();
        let mut latest = 0;
        for path in &paths {
            let bytes = files::read_whole(disk, path).or_retry("read", path)?.unwrap_or_default();
            let stored = Format::IDENTITY.body(path, &bytes).ok().flatten();
            latest = latest.max(stored.and_then(Stored::decode).map_or(0, |copy| copy.counter));
        }
        let stored = Stored { counter: latest.saturating_add(1), identity: identity.clone() };
        let bytes = stored.encode();

        // Both are staged first, so that a full disk changes neither.
        let first = Staged::write(disk, &paths[0], &bytes)?;
        let second = Staged::write(disk, &paths[1], &bytes)?;
        first.install(disk)?;
        second.install(disk).map_err(WriteError::into_fatal)?;
        files::sync_dir(disk, self.path()).map_err(WriteError::into_fatal)
    }

    pub(crate) fn identity_paths(&self) -> [PathBuf; 2] {
        IDENTITY_FILES.map(|name| self.path().join(name))
    }
}

impl Stored {
    fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        body.put_u64_le(self.counter);
        body.put_u32_le(self.identity.node.0);
        body.put_u128_le(self.identity.directory);
        body.put_u8(self.identity.cluster.is_some().into());
        if let Some(cluster) = &self.identity.cluster {
            body.put_u128_le(cluster.id);
            body.put_u32_le(cluster.members.len() as u32);
            for member in &cluster.members {
                body.put_u32_le(member.node.0);
                body.put_u128_le(member.directory);
                body.put_u64_le(member.incarnation.0);
                body.put_u8(member.is_gone.into());
                body.put_u32_le(member.card.revision);
                for text in [&member.card.address, &member.card.rack] {
                    body.put_u32_le(text.len() as u32);
                    body.put_slice(text.as_bytes());
                }
            }
            configuration_format::encode(&cluster.metadata, &mut body);
        }
        Format::IDENTITY.wrap(&body)
    }

    pub(crate) fn decode(body: &[u8]) -> Option<Self> {
        let text = |fields: &mut Fields<'_>| String::from_utf8(fields.bytes()?.to_vec()).ok();
        let member = |fields: &mut Fields<'_>| {
            Some(Member {
                node: NodeId(fields.u32()?),
                directory: fields.u128()?,
                incarnation: Incarnation(fields.u64()?),
                is_gone: fields.bool()?,
                card: Card { revision: fields.u32()?, address: text(fields)?, rack: text(fields)? },
            })
        };
        let mut fields = Fields(body);
        let counter = fields.u64()?;
        let node = NodeId(fields.u32()?);
        let directory = fields.u128()?;
        let cluster = if fields.bool()? {
            let (id, members) = (fields.u128()?, fields.list(member)?);
            Some(Cluster { id, members, metadata: configuration_format::decode(&mut fields)? })
        } else {
            None
        };
        let identity = Identity { node, directory, cluster };
        fields.0.is_empty().then_some(Self { counter, identity })
    }
}
