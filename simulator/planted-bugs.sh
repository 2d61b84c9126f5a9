#!/usr/bin/env bash
# Builds the simulator with the planted bugs, and shows that it catches each. Takes --help.
set -euo pipefail
cd "$(dirname "$0")/.."

# A folder of its own, so that no binary with the bugs is ever found in target/release.
target=target/planted
cargo build --release --locked --package stamplog-sim --features planted --target-dir "$target"
exec "$target/release/stamplog-planted" "$@"
