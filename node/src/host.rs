//! Everything that a node takes from the machine that it runs on.

mod allocator;
mod os;
mod socket;
mod store;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
pub use os::OsHost;
use stamplog_client::transport::{Environment, Io};
use stamplog_storage::Disk;
use tokio::sync::oneshot;

use crate::{Store, StoreSettings};

/// A bound port.
pub struct Listener {
    /// Its number, which the system chose if 0 was asked for.
    pub port: u16,
    /// The connections made to it.
    pub connections: BoxStream<'static, io::Result<Accepted>>,
}

/// A connection that another host has made.
pub struct Accepted {
    /// The connection.
    pub io: Box<dyn Io>,
    /// That host.
    pub from: IpAddr,
    /// Once this is set, the connection ends as a broken one does, where the host can do that.
    pub breaks: Arc<AtomicBool>,
}

impl Listener {
    /// Its connections. A failure to accept, as when descriptors run out, is waited out.
    pub(crate) fn accept(self) -> impl Stream<Item = Accepted> {
        self.connections.filter_map(async |accepted| {
            if let Err(error) = &accepted {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            accepted.ok()
        })
    }
}

/// The machine that a node runs on. Timers are tokio's, which a simulation replaces by itself.
pub trait Host: Send + Sync + 'static {
    /// Outgoing connections, the date, and randomness.
    fn environment(&self) -> Arc<dyn Environment>;

    /// The file system.
    fn disk(&self) -> Arc<dyn Disk>;

    /// The object store that the settings name. It need not be reachable yet.
    fn object_store(&self, settings: &StoreSettings) -> io::Result<Arc<dyn Store>>;

    /// Binds `HOST:PORT`.
    fn listen(&self, address: &str) -> BoxFuture<'static, io::Result<Listener>>;

    /// Runs one of `count` shards. It blocks for as long as a write to the page cache takes.
    fn spawn_shard(
        &self,
        index: usize,
        count: usize,
        shard: BoxFuture<'static, ()>,
    ) -> io::Result<()>;

    /// Is told, every so often, whether freed memory should go back to the system at once.
    fn set_thrift(&self, _is_on: bool) {}

    /// Runs a job that may block on the disk for long, and says when it is done.
    fn run_blocking(&self, job: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()>;
}

/// Runs `job` where it may block, and gives its result.
pub(crate) fn offload<T, F>(host: &dyn Host, job: F) -> impl Future<Output = T> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    let (done, result) = oneshot::channel();
    let running = host.run_blocking(Box::new(move || drop(done.send(job()))));
    async move {
        running.await;
        match result.await {
            Ok(value) => value,
            // The runtime is shutting down, and is about to drop this task too.
            Err(_) => std::future::pending().await,
        }
    }
}
