//! A TCP proxy from each node to each other, whose two directions can be blocked separately.
//!
//! A blocked direction holds its bytes, as TCP does, so they arrive late once it opens.

use std::collections::BTreeSet;
use std::io;

use stamplog_tests::Cluster;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// From one node to another.
pub(super) type Link = (usize, usize);

#[derive(Clone, Default)]
pub(super) struct Network {
    blocked: watch::Sender<BTreeSet<Link>>,
    resets: watch::Sender<()>,
}

impl Network {
    pub(super) async fn between(cluster: &mut Cluster) -> io::Result<Self> {
        let network = Self::default();
        for from in cluster.nodes() {
            for to in cluster.nodes().filter(|&to| to != from) {
                let listener = TcpListener::bind("127.0.0.1:0").await?;
                cluster.route(from, to, listener.local_addr()?.to_string());
                tokio::spawn(network.clone().serve(listener, (from, to), cluster.ports().peer(to)));
            }
        }
        Ok(network)
    }

    pub(super) fn block(&self, links: impl IntoIterator<Item = Link>) {
        self.blocked.send_modify(|blocked| blocked.extend(links));
    }

    pub(super) fn heal(&self) {
        self.blocked.send_modify(BTreeSet::clear);
    }

    /// Closes every connection, and drops the bytes that it holds.
    pub(super) fn reset(&self) {
        self.resets.send_replace(());
    }

    async fn serve(self, listener: TcpListener, link: Link, target: String) {
        loop {
            let Ok((caller, _)) = listener.accept().await else { continue };
            let (network, target, mut resets) =
                (self.clone(), target.clone(), self.resets.subscribe());
            tokio::spawn(async move {
                tokio::select! {
                    _ = network.relay(caller, link, &target) => {}
                    _ = resets.changed() => {}
                }
            });
        }
    }

    async fn relay(&self, mut caller: TcpStream, (from, to): Link, target: &str) -> io::Result<()> {
        self.opened((from, to)).await;
        let mut callee = TcpStream::connect(target).await?;
        caller.set_nodelay(true)?;
        callee.set_nodelay(true)?;
        let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
        tokio::select! {
            ended = self.pump(from_caller, to_callee, (from, to)) => ended,
            ended = self.pump(from_callee, to_caller, (to, from)) => ended,
        }
    }

    async fn pump(
        &self,
        mut input: ReadHalf<'_>,
        mut output: WriteHalf<'_>,
        link: Link,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let read = input.read(&mut buffer).await;
            // The end of a connection cannot cross a partition either.
            self.opened(link).await;
            match read? {
                0 => return Ok(()),
                len => output.write_all(&buffer[..len]).await?,
            }
        }
    }

    async fn opened(&self, link: Link) {
        let _ = self.blocked.subscribe().wait_for(|blocked| !blocked.contains(&link)).await;
    }
}
