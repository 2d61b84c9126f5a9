//! Catches a data folder that is not the one that was meant.
//!
//! A node takes any folder without an identity for a new one, so a path that is one level off
//! would start an empty cluster beside the real data.

use std::fs;
use std::path::{Path, PathBuf};

use stamplog_storage::IDENTITY_FILES;
use stamplog_vsr::MAX_REPLICAS;

use super::failure::{Failure, Result};

/// In a folder of `stamplog dev`, holds the number of nodes. Counting their folders would go
/// wrong after one is wiped.
pub(super) const NODES_FILE: &str = "nodes";

/// Where `stamplog dev` keeps the data of a node.
pub(super) fn node_folder(root: &Path, id: u32) -> PathBuf {
    root.join(format!("node-{id}"))
}

/// Whose home `~` means is not clear in a service's settings, so it is not expanded.
pub(super) fn refuse_tilde(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.as_os_str().as_encoded_bytes().starts_with(b"~") {
        return Err(
            "only a shell expands `~`; write the full path, or ./~ for a folder of that name",
        );
    }
    Ok(path)
}

pub(super) fn is_node_folder(path: &Path) -> bool {
    IDENTITY_FILES.iter().any(|name| path.join(name).is_file())
}

/// Refuses to run a node in a folder that holds other nodes' folders.
pub(super) fn check_node_folder(path: &Path, id: u32) -> Result {
    if is_node_folder(path) {
        return Ok(());
    }
    let name = path.display();
    if path.join(NODES_FILE).is_file()
        && (0..MAX_REPLICAS as u32).any(|id| node_folder(path, id).is_dir())
    {
        return Err(Failure::failed(format!(
            "cannot use {name}: it holds a whole cluster of `stamplog dev`; start that with \
             `stamplog dev --data-dir {name}`, or one of its nodes on {} with the command that \
             `dev` printed",
            node_folder(path, id).display()
        )));
    }
    // A folder that cannot be listed is left for the node to report.
    let children = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    match children.filter(|child| is_node_folder(child)).min() {
        Some(child) => Err(Failure::failed(format!(
            "cannot use {name}: it is no node's data directory, but holds one, {}; give that, or \
             an empty folder",
            child.display()
        ))),
        None => Ok(()),
    }
}

/// Refuses to lay out a new development cluster inside a node's folder.
pub(super) fn check_dev_folder(path: &Path) -> Result {
    if !is_node_folder(path) {
        return Ok(());
    }
    let remedy = match path.parent().filter(|parent| parent.join(NODES_FILE).is_file()) {
        Some(parent) => format!("use --data-dir {}", parent.display()),
        None => "run it with `stamplog node`, or choose another --data-dir".to_owned(),
    };
    let name = path.display();
    Err(Failure::failed(format!("cannot use {name}: it is one node's data directory; {remedy}")))
}
