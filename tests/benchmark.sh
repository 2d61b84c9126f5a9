#!/usr/bin/env bash
# Measures Stamplog beside Kafka, Iggy and a bare relay. See docs/benchmark.md.
#
#   benchmark.sh [--iggy DIR] [-w WORKLOAD,...] [-s SYSTEM,...] [--rounds N] [--duration D] [FLAG]...
#   benchmark.sh report [--out DIR]    the table and the chart again, from the saved figures
#   benchmark.sh --help
set -euo pipefail
root=$(realpath "$(dirname "$(realpath "$0")")/..")
release=${CARGO_TARGET_DIR:-$root/target}/release

cargo build --release --manifest-path "$root/Cargo.toml" --workspace \
  --bin stamplog --bin stamplog-benchmark
if [[ ${1-} == report ]]; then
  exec "$release/stamplog-benchmark" "$@"
fi

# Kafka's jars are fetched only if it is to run, and the data gets a folder that Ctrl-C removes too.
wants_kafka=1 parent=. flags=()
while (($#)); do
  case $1 in
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
    --dir) parent=${2:?--dir needs a folder} && shift 2 && continue ;;
    -s | --systems) [[ ,${2-}, == *,kafka,* ]] || wants_kafka= ;;
    -h | --help | --kafka) wants_kafka= ;;
  esac
  flags+=("$1")
  shift
done
if [[ $wants_kafka ]]; then
  "$root/tests/clients/install.sh" kafka-server
  flags+=(--kafka "$root/target/clients/kafka-server")
fi
dir=$(mktemp -d "$parent/benchmark-XXXXXX")
trap 'rm -rf "$dir" 2>/dev/null || { sleep 1 && rm -rf "$dir"; }' EXIT
"$release/stamplog-benchmark" run --stamplog "$release/stamplog" --dir "$dir" "${flags[@]}"
