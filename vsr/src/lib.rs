//! Viewstamped Replication as a deterministic state machine.

mod config;
mod entry;
mod hard_state;
mod ids;
mod views;

pub use config::{Configuration, Durability, Limits, MAX_REPLICAS};
pub use entry::{Entry, EntryKind, Position};
pub use hard_state::{Ending, HardState, Suspicion};
pub use ids::{Incarnation, NodeId, Offset, OpNumber, View, WriteId};
pub use views::{ViewStart, ViewTable};
