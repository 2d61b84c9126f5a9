//! Names the planted bugs on the command line.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
pub use stamplog_vsr::planted::Bug;

/// Parses a bug's name, and lists them all in `--help`.
pub fn parse_bug() -> impl TypedValueParser<Value = Bug> {
    let values = Bug::ALL.iter().map(|bug| PossibleValue::new(bug.name()).help(bug.description()));
    PossibleValuesParser::new(values)
        .map(|name| *Bug::ALL.iter().find(|bug| bug.name() == name).expect("it is possible"))
}
