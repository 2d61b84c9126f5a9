//! Why a node cannot start, or cannot go on.

use std::io;
use std::path::PathBuf;

use stamplog_storage::{OpenError, WriteError};
use stamplog_vsr::NodeId;

/// Why a node cannot start, or cannot go on. Each message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum NodeError {
    #[error("{0}")]
    Settings(String),

    #[error("cannot listen on {address}: {cause}; free that port, or change `{setting}`")]
    Listen { address: String, setting: &'static str, cause: io::Error },

    #[error(transparent)]
    Open(#[from] OpenError),

    #[error(
        "cannot open {dir}: it belongs to node {found}, but this is node {expected}; correct the \
         id or the data directory"
    )]
    WrongNode { dir: PathBuf, found: u32, expected: u32 },

    #[error(
        "cannot use {dir}: its cluster has the nodes {found:?}, but the settings name \
         {expected:?}; correct `peers` or the data directory, or add a node with `join`"
    )]
    WrongPeers { dir: PathBuf, found: Vec<u32>, expected: Vec<u32> },

    #[error(
        "cannot use {dir}: it holds the data of another cluster ({found:032x}), and this node's \
         peers are in cluster {expected:032x}; correct the data directory or `peers`"
    )]
    WrongCluster { dir: PathBuf, found: u128, expected: u128 },

    #[error(
        "cannot use {dir}: this node has since rejoined with another data directory, or was given \
         up by `stamplog cluster recover`, so this one is out of date; use the newer one, or start \
         with an empty directory (`stamplog inspect` can still read this one)"
    )]
    Superseded { dir: PathBuf },

    #[error(
        "this node has been decommissioned, and {dir} is no longer needed; to add the node again, \
         empty that directory and start it with `join`"
    )]
    Decommissioned { dir: PathBuf },

    #[error(
        "cannot open {dir}: its journal is missing; restore it, or empty the directory so that \
         the node refills from its peers"
    )]
    NoJournal { dir: PathBuf },

    #[error(
        "cannot open {dir}: the cluster's metadata is damaged ({damage}), and has no other \
         replica; restore its files from a backup"
    )]
    OnlyCopyDamaged { dir: PathBuf, damage: String },

    #[error("cannot read the log of group {group}: {cause}")]
    Unreadable { group: String, cause: String },

    #[error(transparent)]
    Write(#[from] WriteError),

    #[error("cannot start a shard: {0}")]
    Shard(io::Error),
}

/// "node 1", "nodes 1 and 2", "nodes 1, 2 and 4".
pub(crate) fn name_nodes(nodes: &[NodeId]) -> String {
    let ids: Vec<_> = nodes.iter().map(NodeId::to_string).collect();
    match &ids[..] {
        [] => "no node".to_owned(),
        [only] => format!("node {only}"),
        [others @ .., last] => format!("nodes {} and {last}", others.join(", ")),
    }
}
