//! Stamplog as its users meet it: real processes, real sockets and real files.
//!
//! `TEST_BINARY=/path/to/stamplog` runs these tests against another build.

mod alter;
mod bad_input;
mod bench;
mod chaos;
mod checkpoints;
mod compression;
mod conditional;
mod consumer_api;
mod consumers;
mod coordinator;
mod damage;
mod descriptors;
mod dev;
mod elastic;
mod failover;
mod files;
mod full_disk;
mod grpc;
mod http;
mod inspect;
mod kafka_admin;
mod kafka_groups;
mod kafka_input;
mod kafka_records;
mod kafka_support;
mod kafka_transactions;
mod limits;
mod members;
mod positions;
mod records;
mod recover;
mod restart;
mod retention;
mod security;
mod sleep;
mod starts;
mod streams;
mod support;
mod synchronizer;
mod tiered;
mod topics;
mod transactions;
mod users_cli;
mod write_settings;
