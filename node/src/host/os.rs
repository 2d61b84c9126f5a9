//! The real machine.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{io, thread};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use rustix::io::Errno;
use stamplog_client::transport::{Environment, System};
use stamplog_storage::{Disk, OsDisk};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Handle, RuntimeFlavor};

use super::store::Remote;
use super::{Host, Listener, socket};
use crate::{Store, StoreSettings};

const SPARE_DESCRIPTORS: usize = 4;

/// The real machine: TCP, files, and a thread for each shard.
pub struct OsHost {
    runtime: Handle,
}

impl OsHost {
    /// Uses the current tokio runtime for blocking jobs.
    ///
    /// # Panics
    ///
    /// Outside a runtime.
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        Self { runtime: Handle::current() }
    }
}

impl Host for OsHost {
    fn environment(&self) -> Arc<dyn Environment> {
        Arc::new(System)
    }

    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(OsDisk)
    }

    fn object_store(&self, settings: &StoreSettings) -> io::Result<Arc<dyn Store>> {
        Ok(Arc::new(Remote::open(settings)?))
    }

    fn listen(&self, address: &str) -> BoxFuture<'static, io::Result<Listener>> {
        let address = address.to_owned();
        Box::pin(async move {
            let listener = TcpListener::bind(address).await?;
            let port = listener.local_addr()?.port();
            let mut acceptor = Acceptor { listener, spares: Vec::new() };
            let connections = stream::poll_fn(move |cx| {
                let accepted = acceptor.poll_accept(cx);
                accepted.map(|it| Some(it.and_then(|(tcp, from)| socket::accepted(tcp, from.ip()))))
            });
            Ok(Listener { port, connections: connections.boxed() })
        })
    }

    fn spawn_shard(
        &self,
        index: usize,
        count: usize,
        shard: BoxFuture<'static, ()>,
    ) -> io::Result<()> {
        // With one thread for the network and one shard, a second thread would only add a wake-up
        // to every message. Nothing is hidden by sharing: if that shard hangs, so does the node.
        if count == 1 && self.runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
            self.runtime.spawn(shard);
            return Ok(());
        }
        let runtime = runtime::Builder::new_current_thread().enable_time().build()?;
        let thread = thread::Builder::new().name(format!("shard-{index}"));
        thread.spawn(move || runtime.block_on(shard)).map(drop)
    }

    fn set_thrift(&self, is_on: bool) {
        super::allocator::set_thrift(is_on);
    }

    fn run_blocking(&self, job: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()> {
        self.runtime.spawn_blocking(job).map(drop).boxed()
    }
}

/// A listener that holds a few descriptors back. Logs and jobs could otherwise take the last one,
/// and shut out an operator.
struct Acceptor {
    listener: TcpListener,
    spares: Vec<OwnedFd>,
}

impl Acceptor {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        let polled = loop {
            match self.listener.poll_accept(cx) {
                Poll::Ready(Err(error))
                    if Errno::from_io_error(&error) == Some(Errno::MFILE)
                        && self.spares.pop().is_some() => {}
                polled => break polled,
            }
        };
        // At once, because an accept fails for want of a descriptor even if nobody is calling.
        while self.spares.len() < SPARE_DESCRIPTORS
            && let Ok(spare) = self.listener.as_fd().try_clone_to_owned()
        {
            self.spares.push(spare);
        }
        polled
    }
}
