#!/usr/bin/env bash
# Generates Python stubs from Stamplog's .proto files, beside the example or into the given folder.
#
#   generate.sh [FOLDER [PROTOC_FLAG]...]
set -euo pipefail
here=$(dirname "$(realpath "$0")")
protos=$here/../../../proto/proto
out=${1:-$here}

mkdir -p "$out"
python3 -m grpc_tools.protoc --proto_path="$protos" --python_out="$out" --pyi_out="$out" \
  --grpc_python_out="$out" "${@:2}" "$protos"/stamplog/v1/*.proto
