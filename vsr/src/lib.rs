//! Viewstamped Replication as a deterministic state machine.
//!
//! A [`Replica`] turns [`Input`]s into [`Output`]s. It has no sockets, files, clock or randomness,
//! and holds no payloads: the log lives on the driver's disk, and the replica keeps its summary.
//!
//! # The driver's contract
//!
//! - Carry out the outputs in order. Report [`Input::Written`] or [`Input::AppendFailed`] for the
//!   appends of one step before giving any other input.
//! - Give [`Input::Flush`] after each run of inputs. Acknowledgements, syncs and commits come out
//!   only then, so that one of each serves the whole run. A flush can append, and the report of
//!   that needs another flush.
//! - Messages may be lost, repeated, delayed or reordered, but not changed. Drop those from an
//!   incarnation that has been superseded, and store a node's incarnation durably before
//!   delivering any of its messages.
//! - Give [`Input::Incarnation`] for every stored incarnation, the node's own included, before any
//!   message. A wiped node also stores all the numbers that a peer knows before it first delivers
//!   a message from that peer: its predecessor may have vouched for another wiped node, and the
//!   replica forgets at a restart what it learned only from messages.
//! - Before [`Replica::restart`], apply [`HardState::after_restart`], save the result, and then
//!   sync the whole log.
//!
//! The driver cannot break a promise by sending early: the replica holds each message back until
//! the completion that it depends on has arrived.
//!
//! # The base
//!
//! The driver may replace the committed, synced start of a log by a *base*: a snapshot of the state
//! that those entries leave. A backup that is behind its primary's base
//! [says so](Replica::needs_base), and its driver fetches one from any peer, outside the protocol.
//!
//! # Moves
//!
//! Something outside the group orders its configurations, by [`Step`]s. A replica enters each with a
//! view change, and takes no message of another epoch, but answers one with its own configuration.
//! Quorums of neighbouring epochs overlap, so the usual argument about views holds across them.
//!
//! - After a flush that changes the [configuration](Replica::configuration), give
//!   [`Input::Incarnation`] and [`Input::Reachable`] for its members, and flush again.
//! - Create a replica that is not trusted only in an epoch no older than any that its node's
//!   earlier replicas may have entered. It could otherwise go on with a past configuration, as the
//!   only member of which it needs nobody's vote.
//! - Delete a replica only for a configuration that does not [keep](Configuration::keeps) it.
//!
//! # Sleep
//!
//! A replica of an idle group [falls asleep](Replica::is_asleep), and needs no ticks until another
//! input has come. It no longer watches its peers, so the driver must:
//!
//! - Report a node as unreachable if its driver of this group hangs.
//! - Give [`Input::Wake`] again and again while a reachable node cannot send to this one.
//! - Send [`Message::wake`] to the other members, once a heartbeat, for a replica that it cannot run.
//!
//! # Departures from "Viewstamped Replication Revisited"
//!
//! - `StartViewChange` is a pre-vote and changes no state, so a replica that is cut off cannot
//!   drive the view number up.
//! - A candidate never fetches a log. If its own is not good enough, it passes the turn to a
//!   replica whose log is.
//! - State transfer is the primary's ordinary `Prepare` stream, read from its disk.
//! - Views are durable, so a replica needs the recovery protocol only when it is
//!   [suspect](Suspicion).
//! - A change of members is no entry of the group's own log, where a wiped replica could not find it.
//! - An operator can let a group go on without its quorum, by a [`Waiver`].

mod config;
mod configuration;
mod effects;
mod election;
mod entry;
mod hard_state;
mod ids;
mod journal;
mod log;
mod message;
#[doc(hidden)]
pub mod planted;
mod quorums;
mod repair;
mod replica;
mod views;
mod waiver;

pub use config::{Durability, Limits};
pub use configuration::{Configuration, MAX_MEMBERS, MAX_REPLICAS, Member, Seat, Step};
pub use effects::{Input, Notice, Output, Request};
pub use entry::{Entry, EntryKind, Extent, Position};
pub use hard_state::{Ending, HardState, Suspicion};
pub use ids::{Incarnation, NodeId, Offset, OpNumber, Ticket, View, WriteId};
pub use log::StoredLog;
pub use message::{Body, Message, Prepare, PrepareOk, Standing, StartView, Trust, Vote};
pub use quorums::Quorums;
pub use repair::{Lack, Offer, PATIENT_ROUNDS, is_worth_cutting};
pub use replica::{Obstacle, Replica, Role, Setup};
pub use views::{ViewStart, ViewTable};
pub use waiver::Waiver;
