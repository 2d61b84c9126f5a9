//! What a node needs of an object store.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use futures_util::future::BoxFuture;

/// What lies directly in a folder, by the last parts of the names, in no order.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// The folders.
    pub folders: Vec<String>,
    /// The objects, with their sizes.
    pub objects: Vec<(String, u64)>,
}

/// Whole objects, under names whose parts are joined by `/`. A call that has succeeded is durable,
/// and all later ones see it. One that has failed or was dropped may yet take effect.
pub trait Store: Send + Sync + 'static {
    /// Makes or replaces an object, all at once.
    fn put(&self, name: &str, pieces: Vec<Bytes>) -> BoxFuture<'static, io::Result<()>>;

    /// As much of `range` as the object has.
    fn get(&self, name: &str, range: Range<u64>) -> BoxFuture<'static, io::Result<Bytes>>;

    /// A folder that does not exist is empty. That of the empty name is the root.
    fn list(&self, folder: &str) -> BoxFuture<'static, io::Result<Listing>>;

    /// Makes or replaces `to`.
    fn copy(&self, from: &str, to: &str) -> BoxFuture<'static, io::Result<()>>;

    /// It also succeeds if there is no such object. A power cut may bring one back, for the next sweep.
    fn delete(&self, name: &str) -> BoxFuture<'static, io::Result<()>>;
}
