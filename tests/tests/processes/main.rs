//! Stamplog as its users meet it: real processes, real sockets and real files.
//!
//! `TEST_BINARY=/path/to/stamplog` runs these tests against another build.

mod bad_input;
mod bench;
mod damage;
mod dev;
mod failover;
mod full_disk;
mod grpc;
mod records;
mod recover;
mod restart;
mod support;
mod topics;
