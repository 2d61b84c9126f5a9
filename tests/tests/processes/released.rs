//! What a release has frozen, as `tests/released` records it: stored data, and the shapes of the
//! interfaces.

mod answers;
mod definitions;
mod http;
mod open;
mod shape;
mod specimen;

use std::path::{Path, PathBuf};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("released")
}
