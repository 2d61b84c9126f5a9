//! The client against a mock cluster, over HTTP/2 on in-memory pipes. The clock is tokio's paused
//! one, so the durations that these tests assert do not depend on the machine.

mod admin;
mod changes;
mod mock;
mod producer;
mod reader;
mod service;
