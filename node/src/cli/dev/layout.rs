//! Where the nodes of a development cluster listen and keep their files.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::cli::failure::{Failure, Result};
use crate::cli::folders::{NODES_FILE, check_dev_folder, node_folder};
use crate::cli::output::{count, join};

pub(super) const MAX_NODES: u16 = 5;
pub(super) const MAX_PORT_OFFSET: u16 = u16::MAX - KAFKA_PORT - (MAX_NODES - 1);
const DEFAULT_NODES: u16 = 3;
const CLIENT_PORT: u16 = 7400;
const PEER_PORT: u16 = 7500;
const HTTP_PORT: u16 = 7600;
const KAFKA_PORT: u16 = 9092;

pub(super) struct Layout {
    pub(super) root: PathBuf,
    pub(super) nodes: u16,
    port_offset: u16,
}

impl Layout {
    /// Checks the request against the data that is there and the ports that are free, and only
    /// then writes anything.
    pub(super) fn prepare(root: &Path, nodes: Option<u16>, port_offset: u16) -> Result<Layout> {
        let unusable = |error: io::Error| {
            let root = root.display();
            Failure::failed(format!("cannot use {root}: {error}; choose another --data-dir"))
        };
        let root = std::path::absolute(root).map_err(unusable)?;
        let nodes_file = root.join(NODES_FILE);
        let founded = match fs::read_to_string(&nodes_file) {
            Ok(text) => Some(parse_nodes(&text, &nodes_file)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(unusable(error)),
        };
        if founded.is_none() {
            check_dev_folder(&root)?;
        }
        if let Some((founded, asked)) = founded.zip(nodes).filter(|(a, b)| a != b) {
            return Err(Failure::failed(format!(
                "{} holds a cluster of {}, but --nodes is {asked}; use --nodes {founded}, choose \
                 another --data-dir, or delete that folder and its records",
                root.display(),
                count(founded, "node"),
            )));
        }

        let nodes = founded.or(nodes).unwrap_or(DEFAULT_NODES);
        let layout = Layout { root, nodes, port_offset };
        layout.check_ports()?;
        if founded.is_none() {
            fs::create_dir_all(&layout.root).map_err(unusable)?;
            fs::write(nodes_file, format!("{nodes}\n")).map_err(unusable)?;
        }
        Ok(layout)
    }

    /// The nodes would find this out too, but by then another cluster on these ports might have
    /// answered that all is well.
    fn check_ports(&self) -> Result {
        let ports = |id| {
            [self.listen(id), self.peer_listen(id), self.kafka_listen(id), self.http_listen(id)]
        };
        for address in (0..self.nodes).flat_map(ports) {
            TcpListener::bind(address).map_err(|error| {
                Failure::failed(format!(
                    "cannot listen on {address}: {error}; stop what uses that port, or move this \
                     cluster with --port-offset"
                ))
            })?;
        }
        Ok(())
    }

    pub(super) fn listen(&self, id: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, CLIENT_PORT + self.port_offset + id).into()
    }

    fn peer_listen(&self, id: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, PEER_PORT + self.port_offset + id).into()
    }

    pub(super) fn kafka_listen(&self, id: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, KAFKA_PORT + self.port_offset + id).into()
    }

    pub(super) fn http_listen(&self, id: u16) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, HTTP_PORT + self.port_offset + id).into()
    }

    /// What Kafka's clients call `bootstrap.servers`.
    pub(super) fn kafka_servers(&self) -> String {
        join((0..self.nodes).map(|id| self.kafka_listen(id)), ",")
    }

    pub(super) fn url(&self) -> String {
        format!("stamplog://{}", join((0..self.nodes).map(|id| self.listen(id)), ","))
    }

    pub(super) fn data_dir(&self, id: u16) -> PathBuf {
        node_folder(&self.root, id.into())
    }

    pub(super) fn log(&self, id: u16) -> PathBuf {
        self.root.join(format!("node-{id}.log"))
    }

    /// The arguments of `stamplog` that run a node.
    pub(super) fn arguments(&self, id: u16) -> Vec<OsString> {
        let peers = (0..self.nodes).map(|peer| format!("{peer}={}", self.peer_listen(peer)));
        let flags = format!(
            "node --id {id} --listen {} --kafka-listen {} --http-listen {} --auto-create-topics true --peers {} --data-dir",
            self.listen(id),
            self.kafka_listen(id),
            self.http_listen(id),
            join(peers, ",")
        );
        let mut arguments: Vec<_> = flags.split(' ').map(OsString::from).collect();
        arguments.push(self.data_dir(id).into());
        if std::env::var_os("STAMPLOG_OBJECT_STORE").is_none_or(|store| store.is_empty()) {
            arguments.extend(["--object-store".into(), self.root.join("objects").into()]);
        }
        arguments
    }
}

fn parse_nodes(text: &str, path: &Path) -> Result<u16> {
    text.trim().parse().ok().filter(|nodes| (1..=MAX_NODES).contains(nodes)).ok_or_else(|| {
        let path = path.display();
        Failure::failed(format!("{path} should hold the number of nodes; write that number there"))
    })
}
