//! A Kafka connection that copies no batch, and whose failure is an error and not a panic.

use std::io::{BufRead, BufReader, ErrorKind, IoSlice, Read, Write};
use std::mem;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::ensure;
use bytes::{Buf, Bytes, BytesMut};
use stamplog_proto::kafka::{Call, decode_response, encode_request};
use stamplog_tests::PATIENCE;

const MAX_ANSWER_BYTES: usize = 64 << 20;

/// It has one request in flight, in the latest version that Stamplog serves.
pub(super) struct Connection {
    socket: BufReader<TcpStream>,
    /// Used again once the last answer has been dropped.
    buffer: Bytes,
}

impl Connection {
    pub(super) fn open(address: &str) -> anyhow::Result<Connection> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Connection { socket: BufReader::new(socket), buffer: Bytes::new() })
    }

    pub(super) fn call<C: Call>(&mut self, request: &C) -> anyhow::Result<C::Response> {
        self.send(request)?;
        self.receive::<C>()
    }

    pub(super) fn send<C: Call>(&mut self, request: &C) -> anyhow::Result<()> {
        let mut frame = encode_request(*C::API.versions.end(), 0, "benchmark", request);
        while frame.has_remaining() {
            let mut slices = [IoSlice::new(&[]); 8];
            let count = frame.chunks_vectored(&mut slices);
            let written = self.socket.get_mut().write_vectored(&slices[..count])?;
            frame.advance(written);
        }
        Ok(())
    }

    /// Whether an answer, or the end of the connection, comes within `time`.
    pub(super) fn stirs_within(&mut self, time: Duration) -> anyhow::Result<bool> {
        self.socket.get_ref().set_read_timeout(Some(time))?;
        let silent = self.socket.fill_buf().is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
        self.socket.get_ref().set_read_timeout(Some(PATIENCE))?;
        Ok(!silent)
    }

    pub(super) fn receive<C: Call>(&mut self) -> anyhow::Result<C::Response> {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        ensure!(length <= MAX_ANSWER_BYTES, "an answer of {length} bytes");
        let mut buffer = BytesMut::from(mem::take(&mut self.buffer));
        buffer.resize(length.max(buffer.len()), 0);
        self.socket.read_exact(&mut buffer[..length])?;
        self.buffer = buffer.freeze();
        Ok(decode_response::<C>(*C::API.versions.end(), self.buffer.slice(..length))?.1)
    }
}
