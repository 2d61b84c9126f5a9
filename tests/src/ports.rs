//! Loopback ports that stay free while their node is down.
//!
//! A port from `bind(0)` will not do: between a kill and a restart the kernel may give it to any
//! outgoing connection. So blocks are taken from below the ephemeral range, and a listener on a
//! block's last port keeps other tests away, in this process or another.

use std::net::{Ipv4Addr, TcpListener};

use tokio::net::TcpSocket;

const LOWEST_PORT: u16 = 12_000;
const BLOCKS: u16 = 300;
const BLOCK_PORTS: u16 = 20;
const MAX_NODES: u16 = 5;

/// Blocks have the layout of `stamplog dev`, so that `--port-offset` can name one. Their Kafka ports
/// fall into the unused middle of another block.
const DEFAULT_CLIENT_PORT: u16 = 7400;
const PEER_DISTANCE: u16 = 100;
const HTTP_DISTANCE: u16 = 200;
const KAFKA_DISTANCE: u16 = 1692;

/// A client, a peer, an HTTP and a Kafka port for each of five nodes, reserved until this is dropped.
pub struct Ports {
    first: u16,
    _claim: TcpListener,
}

impl Ports {
    /// Finds a block that nobody uses.
    pub fn reserve() -> Ports {
        let start = rand::random_range(0..BLOCKS);
        (0..BLOCKS)
            .find_map(|step| Ports::claim((start + step) % BLOCKS))
            .expect("every block of test ports is taken")
    }

    fn claim(block: u16) -> Option<Ports> {
        let position = block * BLOCK_PORTS;
        let first =
            LOWEST_PORT + position / PEER_DISTANCE * 3 * PEER_DISTANCE + position % PEER_DISTANCE;
        let claim = TcpListener::bind((Ipv4Addr::LOCALHOST, first + BLOCK_PORTS - 1)).ok()?;
        (first..first + MAX_NODES)
            .all(|port| {
                [0, PEER_DISTANCE, HTTP_DISTANCE, KAFKA_DISTANCE]
                    .iter()
                    .all(|step| is_free(port + step))
            })
            .then_some(Ports { first, _claim: claim })
    }

    /// Where `node` listens for clients.
    pub fn client(&self, node: usize) -> String {
        format!("127.0.0.1:{}", usize::from(self.first) + node)
    }

    /// Where `node` listens for its peers.
    pub fn peer(&self, node: usize) -> String {
        format!("127.0.0.1:{}", usize::from(self.first + PEER_DISTANCE) + node)
    }

    /// Where `node` listens for Kafka's clients.
    pub fn kafka(&self, node: usize) -> String {
        format!("127.0.0.1:{}", usize::from(self.first + KAFKA_DISTANCE) + node)
    }

    /// Where `node` serves HTTP.
    pub fn http(&self, node: usize) -> String {
        format!("127.0.0.1:{}", usize::from(self.first + HTTP_DISTANCE) + node)
    }

    /// The `--port-offset` that puts `stamplog dev` on these ports.
    pub fn dev_offset(&self) -> u16 {
        self.first - DEFAULT_CLIENT_PORT
    }
}

/// Binds without listening: a child that another thread is just starting inherits the socket for
/// a moment, and a listener would keep the port from the node.
fn is_free(port: u16) -> bool {
    let socket = TcpSocket::new_v4().expect("create a socket");
    socket.set_reuseaddr(true).is_ok() && socket.bind((Ipv4Addr::LOCALHOST, port).into()).is_ok()
}
