//! A node's side of the object store that holds tiered topics' old records.
//!
//! Only a partition's log says which objects count. So an object may be written at any time, by a
//! primary that has long been deposed: nobody reads it, and a sweep deletes it. What decides to
//! upload, sweep and restore is in `upkeep`.

mod cache;
pub(crate) mod names;
pub(crate) mod object;
mod read;
mod settings;
mod store;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::GroupId;
use stamplog_vsr::NodeId;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::metrics::Metrics;
use cache::Cache;
pub use settings::{Bucket, StoreSettings};
pub use store::{Listing, Store};

/// For a call that moves little. It may be waiting on a connection that is dead.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long `cluster status` waits for the store.
const PROBE_LIMIT: Duration = Duration::from_secs(1);
const DOWNLOADS: usize = 16;
const DELETIONS: usize = 8;

pub(crate) struct Tier {
    pub(crate) objects: Objects,
    cache: Mutex<Cache>,
    downloads: Arc<Semaphore>,
    /// The last download failed, or a reader has given up waiting for one since.
    is_troubled: Arc<AtomicBool>,
    /// Why each replica's last work with the store failed.
    problems: Mutex<BTreeMap<GroupId, String>>,
}

impl Tier {
    pub(crate) fn new(
        store: Option<Arc<dyn Store>>,
        cache_bytes: usize,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            objects: Objects { store, metrics },
            cache: Mutex::new(Cache::new(cache_bytes)),
            downloads: Arc::new(Semaphore::new(DOWNLOADS)),
            is_troubled: Arc::default(),
            problems: Mutex::default(),
        }
    }

    pub(crate) fn problem(&self, group: GroupId) -> Option<String> {
        self.problems.lock().unwrap().get(&group).cloned()
    }

    /// Says whether that is news.
    pub(crate) fn set_problem(&self, group: GroupId, problem: Option<String>) -> bool {
        let mut all = self.problems.lock().unwrap();
        match problem {
            Some(problem) => all.insert(group, problem.clone()) != Some(problem),
            None => all.remove(&group).is_some(),
        }
    }

    /// Writes a small object, and reads it back.
    pub(crate) async fn probe(&self, cluster: u128, node: NodeId) -> Result<(), Error> {
        let name = &format!("{}/probe-{node}", names::cluster_folder(cluster));
        let round_trip = async {
            self.objects.check_anchor(cluster).await?;
            self.objects.put(name, vec![Bytes::from_static(b"\n")]).await?;
            self.objects.get(name, 0..1).await.map(drop)
        };
        let slow = |_| Err(trouble(format!("is slow: no answer in {PROBE_LIMIT:?}")));
        timeout(PROBE_LIMIT, round_trip).await.unwrap_or_else(slow)
    }
}

/// The store, if the node has one, with errors that a client can be given.
#[derive(Clone)]
pub(crate) struct Objects {
    store: Option<Arc<dyn Store>>,
    metrics: Arc<Metrics>,
}

impl Objects {
    pub(crate) fn check_present(&self) -> Result<(), Error> {
        let why = "the node has no object store; start all nodes with the same --object-store";
        self.store.as_ref().map(drop).ok_or_else(|| Error::new(ErrorCode::InvalidArgument, why))
    }

    async fn call<T>(
        &self,
        verb: &str,
        limit: Option<Duration>,
        call: impl FnOnce(&dyn Store) -> BoxFuture<'static, std::io::Result<T>>,
    ) -> Result<T, Error> {
        let store =
            self.store.as_deref().ok_or_else(|| trouble("is not set; give --object-store"))?;
        let answer = match limit {
            Some(limit) => timeout(limit, call(store)).await,
            None => Ok(call(store).await),
        };
        self.metrics.store_requests.inc();
        self.metrics.store_failures.inc_by(u64::from(!matches!(answer, Ok(Ok(_)))));
        let answer =
            answer.map_err(|_| trouble(format!("cannot {verb}: no answer in {PATIENCE:?}")))?;
        answer.map_err(|error| trouble(format!("cannot {verb}: {error}")))
    }

    pub(crate) async fn put(&self, name: &str, pieces: Vec<Bytes>) -> Result<(), Error> {
        let bytes = pieces.iter().map(|piece| piece.len() as u64).sum();
        self.call("write", None, |store| store.put(name, pieces)).await?;
        self.metrics.uploaded_bytes.inc_by(bytes);
        Ok(())
    }

    pub(crate) async fn put_anchor(&self, cluster: u128) -> Result<(), Error> {
        self.put(&names::anchor(cluster), vec![Bytes::from_static(b"\n")]).await
    }

    /// Fails unless this is the store that the cluster has used. A mount point without its volume, or
    /// a wrong setting, gives one that takes every write and is of no use afterwards.
    pub(crate) async fn check_anchor(&self, cluster: u128) -> Result<(), Error> {
        let name = &names::anchor(cluster);
        let is_there = |result: std::io::Result<Bytes>| match result {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            result => result.map(|_| true),
        };
        match self
            .call("be read", Some(PATIENCE), |it| it.get(name, 0..1).map(is_there).boxed())
            .await?
        {
            true => Ok(()),
            false => Err(trouble(format!(
                "lacks {name}, so it is not the one that this cluster has used; mount or name that \
                 one on all nodes, or if it is lost for good, put any text under that name"
            ))),
        }
    }

    /// The answer is shorter than `range` if the object is.
    pub(crate) async fn get(&self, name: &str, range: Range<u64>) -> Result<Bytes, Error> {
        let verb = format!("read {name}");
        let bytes = self.call(&verb, Some(PATIENCE), |store| store.get(name, range)).await?;
        self.metrics.downloaded_bytes.inc_by(bytes.len() as u64);
        Ok(bytes)
    }

    pub(crate) async fn list(&self, folder: &str) -> Result<Listing, Error> {
        self.call("list", None, |store| store.list(folder)).await
    }

    pub(crate) async fn copy(&self, from: &str, to: &str) -> Result<(), Error> {
        self.call("copy", None, |store| store.copy(from, to)).await
    }

    pub(crate) async fn delete(&self, folder: &str, names: Vec<String>) -> Result<(), Error> {
        let names: Vec<_> = names.iter().map(|name| format!("{folder}/{name}")).collect();
        let delete = |name: String| async move {
            self.call("delete", Some(PATIENCE), |store| store.delete(&name)).await
        };
        stream::iter(names).map(delete).buffered(DELETIONS).try_collect().await
    }
}

fn trouble(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::Unavailable, format!("the object store {what}"))
}

fn damaged(why: impl std::fmt::Display) -> Error {
    let why = format!("the object store has a damaged object: {why}; put a good copy in its place");
    Error::new(ErrorCode::Damaged, why)
}
