//! A plain HTTP/1.1 client, with a connection for each request.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::kafka::dial;
use crate::{Tls, wait_until};

/// Where requests go, and the headers that each of them gets.
#[derive(Clone)]
pub struct Http {
    address: String,
    headers: Vec<(String, String)>,
    tls: Option<Tls>,
}

/// An answer.
#[derive(Debug)]
pub struct Reply {
    /// Its status code.
    pub status: u16,
    /// Its first line and its headers.
    pub head: String,
    /// The rest.
    pub body: String,
}

impl Http {
    /// For `HOST:PORT`.
    pub fn new(address: &str) -> Http {
        let bare = Http { address: address.into(), headers: Vec::new(), tls: None };
        bare.with("host", address)
            .with("connection", "close")
            .with("content-type", "application/json")
    }

    /// The same with this header, in place of any of that name.
    pub fn with(&self, name: &str, value: &str) -> Http {
        let mut http = self.clone();
        http.headers.retain(|(known, _)| known != name);
        http.headers.push((name.into(), value.into()));
        http
    }

    /// The same with a login: `USER:PASSWORD`, a token, or nothing.
    pub fn as_user(&self, login: &str) -> Http {
        match login {
            "" => self.clone(),
            _ if login.contains(':') => {
                self.with("authorization", &format!("Basic {}", BASE64_STANDARD.encode(login)))
            }
            token => self.with("authorization", &format!("Bearer {token}")),
        }
    }

    /// The same within TLS.
    pub fn within(&self, tls: Tls) -> Http {
        Http { tls: Some(tls), ..self.clone() }
    }

    /// Waits until the node listens, and says that it is ready.
    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait_listening();
        wait_until("a ready node", || self.get("/health/ready").status == 200);
    }

    /// Waits until the node listens.
    #[track_caller]
    pub fn wait_listening(&self) {
        wait_until("a listener", || TcpStream::connect(&self.address).is_ok());
    }

    /// A request without a body.
    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), "")
    }

    /// Sends `METHOD PATH` and a body.
    #[track_caller]
    pub fn send(&self, request: &str, body: impl ToString) -> Reply {
        let body = body.to_string();
        self.exchange(format!("{}{body}", self.head(request, body.len())).as_bytes())
    }

    /// What comes before a body of this length.
    pub fn head(&self, request: &str, length: usize) -> String {
        let headers = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        format!(
            "{request} HTTP/1.1\r\n{}content-length: {length}\r\n\r\n",
            headers.collect::<String>()
        )
    }

    /// Sends any bytes, and reads until the node hangs up. Without an answer, the status is 0.
    #[track_caller]
    pub fn exchange(&self, request: &[u8]) -> Reply {
        fn through(mut socket: impl Read + Write, request: &[u8]) -> String {
            // A node that refuses may hang up before it has read all, and what it said still counts.
            let mut answer = Vec::new();
            let _ = socket.write_all(request);
            if let Err(error) = socket.read_to_end(&mut answer) {
                assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the node keeps it open");
            }
            String::from_utf8(answer).expect("an answer in UTF-8")
        }
        let answer = match &self.tls {
            Some(tls) => through(tls.connect(&self.address).expect("a handshake"), request),
            None => through(dial(&self.address), request),
        };
        let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
        let status = head.split(' ').nth(1).map_or(0, |it| it.parse().expect("a status"));
        Reply { status, head: head.into(), body: body.into() }
    }
}

impl Reply {
    /// The body of an answer that succeeded.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(matches!(self.status, 200 | 201), "{self:?}");
        serde_json::from_str(&self.body).expect("JSON")
    }

    /// Asserts an error whose code or message has these words, and gives the body.
    #[track_caller]
    pub fn fails(&self, status: u16, words: &str) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        let body: Value = serde_json::from_str(&self.body).expect("JSON");
        let has = |field: &str| body["error"][field].as_str().expect("a text").contains(words);
        assert!(has("code") || has("message"), "{words:?} is not in {body}");
        body
    }

    /// The value of a header, whose name is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}
