//! A simulated machine: turmoil's network and clock, a disk in memory, and seeded randomness.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use rand::RngExt;
use stamplog::{Host, Listener};
use stamplog_client::transport::{Environment, Io};
use stamplog_storage::Disk;
use stamplog_storage::memory::MemoryDisk;
use tokio::time::sleep;
use turmoil::net::{TcpListener, TcpStream};

use crate::cluster::plan::{Random, up_to};

/// What a client, or a node, takes from its surroundings.
pub(crate) struct World(Mutex<Random>);

impl World {
    pub(crate) fn new(random: Random) -> Arc<Self> {
        Arc::new(Self(Mutex::new(random)))
    }
}

impl Environment for World {
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
        let address = address.to_owned();
        Box::pin(async move { Ok(Box::new(TcpStream::connect(address).await?) as Box<dyn Io>) })
    }

    fn now_ms(&self) -> i64 {
        turmoil::since_epoch().unwrap_or_default().as_millis() as i64
    }

    fn random(&self) -> u64 {
        self.0.lock().unwrap().random()
    }
}

pub(crate) struct Machine {
    pub(crate) world: Arc<World>,
    pub(crate) disk: MemoryDisk,
    pub(crate) max_disk_delay: Duration,
}

impl Host for Machine {
    fn environment(&self) -> Arc<dyn Environment> {
        self.world.clone()
    }

    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(self.disk.clone())
    }

    fn listen(&self, address: &str) -> BoxFuture<'static, io::Result<Listener>> {
        let address = address.to_owned();
        Box::pin(async move {
            let listener = TcpListener::bind(address).await?;
            let port = listener.local_addr()?.port();
            let connections = stream::unfold(listener, async |listener| {
                let accepted = listener.accept().await;
                Some((accepted.map(|(socket, _)| Box::new(socket) as Box<dyn Io>), listener))
            });
            Ok(Listener { port, connections: connections.boxed() })
        })
    }

    fn spawn_shard(&self, _: usize, _: usize, shard: BoxFuture<'static, ()>) -> io::Result<()> {
        tokio::spawn(shard);
        Ok(())
    }

    /// The job takes effect at some moment between its start and its report. So a sync can be
    /// outrun by a crash, and by writes that it does not cover.
    fn run_blocking(&self, job: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        let delay = || up_to(&mut self.world.0.lock().unwrap(), self.max_disk_delay / 2);
        let (before, after) = (delay(), delay());
        let running = tokio::spawn(async move {
            sleep(before).await;
            job();
            sleep(after).await;
        });
        running.map(drop).boxed()
    }
}
