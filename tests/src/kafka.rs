//! A Kafka connection that sends exactly what it is told to.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use bytes::Buf;
use stamplog_proto::kafka::{Call, decode_response, encode_request};

use crate::{PATIENCE, Tls};

trait Socket: Read + Write + Send + Sync {}

impl<T: Read + Write + Send + Sync> Socket for T {}

/// One connection. Whatever fails on it is a panic.
pub struct Kafka {
    socket: Box<dyn Socket>,
    sent: i32,
}

/// A request whose answer has not been read.
pub struct Sent<C> {
    version: i16,
    correlation_id: i32,
    _call: std::marker::PhantomData<C>,
}

impl Kafka {
    /// Connects to `HOST:PORT`.
    #[track_caller]
    pub fn connect(address: &str) -> Kafka {
        let socket: Box<dyn Socket> = match try_dial(address) {
            // A node that cannot serve may hang up before the call has returned.
            Err(error) if is_hang_up(&error) => Box::new(io::empty()),
            socket => Box::new(socket.expect("connect to the Kafka listener")),
        };
        Kafka { socket, sent: 0 }
    }

    /// The same over TLS. The error is that of the handshake.
    #[track_caller]
    pub fn connect_tls(address: &str, tls: &Tls) -> io::Result<Kafka> {
        Ok(Kafka { socket: Box::new(tls.connect(address)?), sent: 0 })
    }

    /// Asks in the latest version that is served, and waits for the answer.
    #[track_caller]
    pub fn call<C: Call>(&mut self, request: &C) -> C::Response {
        self.call_as(*C::API.versions.end(), request)
    }

    /// The same, but `None` if the node hangs up, as it does while there is no controller.
    #[track_caller]
    pub fn try_call<C: Call>(mut self, request: &C) -> Option<C::Response> {
        let sent = self.send(*C::API.versions.end(), request);
        self.try_receive(sent)
    }

    /// Asks in `version`, and waits for the answer.
    #[track_caller]
    pub fn call_as<C: Call>(&mut self, version: i16, request: &C) -> C::Response {
        let sent = self.send(version, request);
        self.receive(sent)
    }

    /// Asks, and does not wait.
    #[track_caller]
    pub fn send<C: Call>(&mut self, version: i16, request: &C) -> Sent<C> {
        self.sent += 1;
        let mut frame = encode_request(version, self.sent, "test", request);
        self.write(&frame.copy_to_bytes(frame.remaining()));
        Sent { version, correlation_id: self.sent, _call: Default::default() }
    }

    /// Waits for the next answer, which must be the one to `sent`.
    #[track_caller]
    pub fn receive<C: Call>(&mut self, sent: Sent<C>) -> C::Response {
        self.try_receive(sent).expect("the node has closed the connection")
    }

    /// The same, but `None` if the node hangs up.
    #[track_caller]
    pub fn try_receive<C: Call>(&mut self, sent: Sent<C>) -> Option<C::Response> {
        let frame = self.read_frame()?;
        let (id, response) = decode_response::<C>(sent.version, frame.into()).expect("an answer");
        assert_eq!(id, sent.correlation_id, "the answers are out of order");
        Some(response)
    }

    /// Sends any bytes. If the node has hung up, the next read says so.
    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        match self.socket.write_all(bytes) {
            Err(error) if is_hang_up(&error) => {}
            result => result.expect("send to the Kafka listener"),
        }
    }

    /// Waits for the next answer, without its length. `None` if the node hangs up instead.
    #[track_caller]
    pub fn read_frame(&mut self) -> Option<Vec<u8>> {
        let mut read = || -> io::Result<_> {
            let mut length = [0; 4];
            self.socket.read_exact(&mut length)?;
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            self.socket.read_exact(&mut frame).map(|()| frame)
        };
        match read() {
            Err(error) if is_hang_up(&error) => None,
            result => Some(result.expect("read from the Kafka listener")),
        }
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe)
}

fn try_dial(address: &str) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address)?;
    socket.set_nodelay(true).and(socket.set_read_timeout(Some(PATIENCE))).map(|()| socket)
}

#[track_caller]
pub(crate) fn dial(address: &str) -> TcpStream {
    try_dial(address).expect("connect to the listener")
}
