//! Iggy's binary protocol, version 0.11, as far as the benchmark needs it.
//!
//! A frame is a header of 256 bytes and a body. All numbers are little-endian.

use std::io::{BufReader, IoSlice, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::{Buf, BufMut};
use stamplog_tests::PATIENCE;

pub(super) const USER: &str = "benchmark";
pub(super) const PASSWORD: &str = "benchmark";

const PROTOCOL_VERSION: u32 = 11 << 10;
const HEADER_BYTES: usize = 256;
const MAX_FRAME_BYTES: usize = 64 << 20;

// Where the fields of a header start.
const SIZE: usize = 48;
const KIND: usize = 60;
const CLIENT: usize = 128;
const NUMBER: usize = 168;
const OPERATION: usize = 176;
const SESSION: usize = 184;
const QUERY_CODE: usize = 196;
const REPLY_STATUS: usize = 216;

const REQUEST_KIND: u8 = 5;
const REPLY_KIND: u8 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    LogIn,
    CreateStream,
    CreateTopic,
    Send,
    Poll,
    GetTopic,
}

impl Operation {
    /// Its number, and a further one if it is only a query.
    fn codes(self) -> (u8, u32) {
        match self {
            Operation::LogIn => (1, 0),
            Operation::CreateStream => (128, 0),
            Operation::CreateTopic => (132, 0),
            Operation::Send => (160, 0),
            Operation::Poll => (2, 100),
            Operation::GetTopic => (2, 300),
        }
    }

    /// Such requests are numbered, and their answers start with a list of errors.
    fn changes_metadata(self) -> bool {
        matches!(self, Operation::LogIn | Operation::CreateStream | Operation::CreateTopic)
    }
}

pub(super) struct Connection {
    socket: BufReader<TcpStream>,
    client: u128,
    session: u64,
    number: u64,
    buffer: Vec<u8>,
    pub(super) server_version: String,
}

impl Connection {
    /// Connects and logs in.
    pub(super) fn open(address: &str) -> anyhow::Result<Connection> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        let mut connection = Connection {
            socket: BufReader::new(socket),
            client: rand::random(),
            session: 0,
            number: 0,
            buffer: Vec::new(),
            server_version: String::new(),
        };
        connection.set_timeout(PATIENCE)?;
        let mut body = PROTOCOL_VERSION.to_le_bytes().to_vec();
        ["stamplog-benchmark", "1", USER, PASSWORD].iter().for_each(|it| put_name(&mut body, it));
        body.put_u32_le(0);
        let mut answer = connection.call(Operation::LogIn, &body, &[])?;
        let (_user, session) = (answer.try_get_u32_le()?, answer.try_get_u64_le()?);
        let version = String::from_utf8_lossy(answer.get(5..).unwrap_or_default()).into_owned();
        Ok(Connection { session, server_version: version, ..connection })
    }

    pub(super) fn set_timeout(&self, time: Duration) -> anyhow::Result<()> {
        Ok(self.socket.get_ref().set_read_timeout(Some(time))?)
    }

    /// The body is `front` and then `rest`.
    pub(super) fn call(
        &mut self,
        operation: Operation,
        front: &[u8],
        rest: &[u8],
    ) -> anyhow::Result<&[u8]> {
        let mut header = [0; HEADER_BYTES];
        let (code, query_code) = operation.codes();
        (&mut header[SIZE..]).put_u32_le((HEADER_BYTES + front.len() + rest.len()) as u32);
        (header[KIND], header[OPERATION]) = (REQUEST_KIND, code);
        (&mut header[CLIENT..]).put_u128_le(self.client);
        (&mut header[NUMBER..]).put_u64_le(self.number);
        (&mut header[SESSION..]).put_u64_le(self.session);
        (&mut header[QUERY_CODE..]).put_u32_le(query_code);
        self.number += u64::from(operation.changes_metadata());
        let mut slices = &mut [&header, front, rest].map(IoSlice::new)[..];
        while !slices.is_empty() {
            let written = self.socket.get_mut().write_vectored(slices)?;
            IoSlice::advance_slices(&mut slices, written);
        }

        self.socket.read_exact(&mut header)?;
        let size = (&header[SIZE..]).get_u32_le() as usize;
        ensure!(header[KIND] == REPLY_KIND, "Iggy ended the session for reason {}", header[255]);
        ensure!((HEADER_BYTES..=MAX_FRAME_BYTES).contains(&size), "a frame of {size} bytes");
        let length = size - HEADER_BYTES;
        self.buffer.resize(length.max(self.buffer.len()), 0);
        self.socket.read_exact(&mut self.buffer[..length])?;
        let (mut body, mut status) =
            (&self.buffer[..length], (&header[REPLY_STATUS..]).get_u32_le());
        if status == 0 && operation.changes_metadata() {
            for _ in 0..body.try_get_u32_le().context("Iggy's answer is empty")? {
                status = status.max((body.try_get_u64_le()? >> 32) as u32);
            }
        }
        ensure!(status == 0, Refused(status));
        Ok(body)
    }
}

/// An answer with Iggy's error code. The connection is still good.
#[derive(Debug)]
pub(super) struct Refused(u32);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the answer has Iggy's error code {}", self.0)
    }
}

pub(super) fn put_name(out: &mut Vec<u8>, name: &str) {
    out.put_u8(name.len() as u8);
    out.put_slice(name.as_bytes());
}

/// Names a stream, a topic or a consumer by its number.
pub(super) fn put_id(out: &mut Vec<u8>, id: u32) {
    out.put_slice(&[1, 4]);
    out.put_u32_le(id);
}

/// A topic's setting, as text.
pub(super) fn put_option(out: &mut Vec<u8>, key: &str, value: &str) {
    for text in [key, value] {
        out.put_u8(2);
        out.put_u32_le(text.len() as u32);
        out.put_slice(text.as_bytes());
    }
}
