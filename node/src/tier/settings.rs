//! Which object store a node uses.

use std::path::PathBuf;

use crate::Secret;

/// Where tiered topics' old records are kept. All nodes of a cluster must have the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreSettings {
    /// A directory that all nodes share.
    Directory(PathBuf),
    /// S3, or a server that speaks its protocol.
    S3(Bucket),
}

/// A place in S3.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    /// The bucket's name.
    pub name: String,
    /// The folder in it, or nothing.
    pub prefix: String,
    /// The server's URL, unless it is Amazon's.
    pub endpoint: Option<String>,
    /// The bucket's region.
    pub region: Option<String>,
    /// The access key and its secret. Without them the `AWS_*` variables count, and then the role
    /// of the container or the instance.
    pub keys: Option<(String, Secret)>,
}
