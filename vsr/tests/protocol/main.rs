//! The protocol's promises, tested on a model cluster: by scripts, and by random faults.

mod arbitrary;
mod barrier;
mod base;
mod catch_up;
mod ceiling;
mod creation;
mod election;
mod handover;
mod harness;
mod incarnations;
mod loss;
mod moves;
mod normal;
mod random;
mod serving;
mod sleep;
mod stall;
mod succession;
mod suspicion;
mod view_table;
mod waiver;
