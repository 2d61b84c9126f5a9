//! How people and scripts write things, which is the same on the command line and over HTTP.

pub(crate) mod json;
pub(crate) mod start;
pub(crate) mod units;
