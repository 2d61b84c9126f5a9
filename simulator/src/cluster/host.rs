//! A simulated machine: turmoil's network and clock, a disk in memory, and seeded randomness.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use rand::RngExt;
use stamplog::{Host, Listener, Store, StoreSettings};
use stamplog_client::transport::{Environment, Io};
use stamplog_storage::Disk;
use stamplog_storage::memory::MemoryDisk;
use tokio::time::sleep;
use turmoil::net::{TcpListener, TcpStream};

use super::plan::{ANY_NODE, NODE_NAMES, Random, up_to};
use super::socket::{Socket, Wire};
use super::store::MemoryStore;

/// What is wrong with a machine at the moment.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Symptoms {
    pub(super) paused: bool,
    /// Taken modulo the number of shards.
    pub(super) hung_shard: Option<usize>,
    pub(super) out_of_sockets: bool,
    pub(super) extra_disk_delay: Duration,
}

#[derive(Default)]
struct State {
    symptoms: Symptoms,
    clock_skew_ms: i64,
    frozen: Vec<Waker>,
    /// The connections that this machine has opened, and the address of each.
    wires: Vec<(String, Weak<Wire>)>,
}

/// The handle by which faults reach into a machine. It outlives the machine's processes.
#[derive(Clone, Default)]
pub(super) struct Condition(Arc<Mutex<State>>);

impl Condition {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub(super) fn set(&self, symptoms: Symptoms) {
        let mut state = self.state();
        if std::mem::replace(&mut state.symptoms, symptoms) != symptoms {
            state.frozen.drain(..).for_each(Waker::wake);
        }
    }

    pub(super) fn set_clock_skew(&self, ms: i64) {
        self.state().clock_skew_ms = ms;
    }

    /// Resets the connections that this machine has opened to `host`.
    pub(super) fn reset_connections(&self, host: &str) {
        let mut state = self.state();
        let leads_there = |address: &str| address.split(':').next() == Some(host);
        for (_, wire) in state.wires.extract_if(.., |(address, _)| leads_there(address)) {
            wire.upgrade().inspect(|wire| wire.reset());
        }
    }

    fn poll_thawed(&self, cx: &Context<'_>, is_frozen: impl Fn(Symptoms) -> bool) -> Poll<()> {
        let mut state = self.state();
        if !is_frozen(state.symptoms) {
            return Poll::Ready(());
        }
        state.frozen.push(cx.waker().clone());
        Poll::Pending
    }

    fn check_socket(&self) -> io::Result<()> {
        match self.state().symptoms.out_of_sockets {
            true => Err(io::Error::other("Too many open files")),
            false => Ok(()),
        }
    }
}

/// What a client, or a node, takes from its surroundings.
pub(super) struct World {
    random: Mutex<Random>,
    condition: Condition,
}

impl World {
    pub(super) fn new(random: Random, condition: Condition) -> Arc<Self> {
        Arc::new(Self { random: Mutex::new(random), condition })
    }
}

impl Environment for World {
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
        let among = address.strip_prefix(ANY_NODE).and_then(|it| it.split_once(':'));
        let address = among.map_or(address.to_owned(), |(nodes, port)| {
            let node = self.random() as usize % nodes.parse::<usize>().expect("a number");
            format!("{}:{port}", NODE_NAMES[node])
        });
        let condition = self.condition.clone();
        Box::pin(async move {
            condition.check_socket()?;
            let (socket, wire) = Socket::new(TcpStream::connect(&*address).await?);
            let wires = &mut condition.state().wires;
            wires.retain(|(_, wire)| wire.strong_count() > 0);
            wires.push((address, wire));
            Ok(Box::new(socket) as Box<dyn Io>)
        })
    }

    fn now_ms(&self) -> i64 {
        let now = turmoil::since_epoch().unwrap_or_default();
        now.as_millis() as i64 + self.condition.state().clock_skew_ms
    }

    fn random(&self) -> u64 {
        self.random.lock().unwrap().random()
    }
}

pub(super) struct Machine {
    pub(super) world: Arc<World>,
    pub(super) disk: MemoryDisk,
    pub(super) store: MemoryStore,
    pub(super) max_disk_delay: Duration,
}

impl Host for Machine {
    fn environment(&self) -> Arc<dyn Environment> {
        self.world.clone()
    }

    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(self.disk.clone())
    }

    fn object_store(&self, _: &StoreSettings) -> io::Result<Arc<dyn Store>> {
        Ok(Arc::new(self.store.clone()))
    }

    fn listen(&self, address: &str) -> BoxFuture<'static, io::Result<Listener>> {
        let (address, condition) = (address.to_owned(), self.world.condition.clone());
        Box::pin(async move {
            let listener = TcpListener::bind(address).await?;
            let port = listener.local_addr()?.port();
            let accepted = stream::unfold(listener, async |listener| {
                Some((listener.accept().await, listener))
            });
            let connections = accepted.map(move |accepted| {
                condition.check_socket()?;
                let (socket, from) = accepted?;
                Ok(stamplog::Accepted {
                    io: Box::new(socket),
                    from: from.ip(),
                    breaks: Arc::default(),
                })
            });
            Ok(Listener { port, connections: connections.boxed() })
        })
    }

    fn spawn_shard(
        &self,
        index: usize,
        count: usize,
        mut shard: BoxFuture<'static, ()>,
    ) -> io::Result<()> {
        let condition = self.world.condition.clone();
        let is_frozen = move |symptoms: Symptoms| {
            symptoms.paused || symptoms.hung_shard.is_some_and(|hung| hung % count == index)
        };
        tokio::spawn(poll_fn(move |cx| {
            std::task::ready!(condition.poll_thawed(cx, is_frozen));
            shard.poll_unpin(cx)
        }));
        Ok(())
    }

    /// The job takes effect at some moment between its start and its report. So a sync can be
    /// outrun by a crash, and by writes that it does not cover.
    fn run_blocking(&self, job: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        let condition = self.world.condition.clone();
        let extra = condition.state().symptoms.extra_disk_delay;
        let delay = || up_to(&mut self.world.random.lock().unwrap(), self.max_disk_delay / 2);
        let (before, after) = (extra + delay(), delay());
        let running = tokio::spawn(async move {
            sleep(before).await;
            poll_fn(|cx| condition.poll_thawed(cx, |symptoms| symptoms.paused)).await;
            job();
            sleep(after).await;
        });
        running.map(drop).boxed()
    }
}
