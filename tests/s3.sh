#!/usr/bin/env bash
# Tests tiered storage against a real S3 server on loopback: SeaweedFS, which it takes from
# conda-forge unless `weed` is on the path. It writes a topic, reads it back, restores it into an
# empty cluster, reads that, and compares both with a plain download of the same objects.
#
#   s3.sh STAMPLOG [MEGABYTES [LOCAL_RETENTION]]
set -euo pipefail

if [[ $# -lt 1 ]]; then
  sed -n '2,6s/^# \?//p' "$0" >&2
  exit 2
fi
stamplog=$(realpath "$1")
megabytes=${2:-40}
local_retention=${3:-4MB}
tools=${XDG_CACHE_HOME:-$HOME/.cache}/stamplog/seaweedfs
PATH=$PATH:$tools/bin
command -v weed >/dev/null || micromamba create -y -q -p "$tools" -c conda-forge seaweedfs

dir=$(mktemp -d)
nodes=()
finish() {
  local status=$?
  # shellcheck disable=SC2046
  kill -9 $(jobs -p) 2>/dev/null || true
  wait 2>/dev/null
  [[ $status == 0 ]] || tail -n 20 "$dir"/*.log >&2
  rm -rf "$dir"
}
trap finish EXIT
fail() {
  echo "s3.sh: $*" >&2
  exit 1
}
await() {
  local deadline=$((SECONDS + 300))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "waited in vain for: $*"
    sleep 0.2
  done
}

read -ra port < <(python3 -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(14)]
print(*(it.getsockname()[1] for it in held))')
endpoint=http://127.0.0.1:${port[6]}
echo '{"identities": [{"name": "test", "actions": ["Admin", "Read", "List", "Write"],
  "credentials": [{"accessKey": "access", "secretKey": "secret"}]}]}' >"$dir/s3.json"
mkdir "$dir/weed"
(cd "$dir/weed" && exec weed server -dir . -ip 127.0.0.1 -ip.bind 127.0.0.1 -master.telemetry=false \
  -master.port "${port[0]}" -master.port.grpc "${port[1]}" -master.volumeSizeLimitMB 1024 \
  -volume.port "${port[2]}" -volume.port.grpc "${port[3]}" -volume.max 100 \
  -filer.port "${port[4]}" -filer.port.grpc "${port[5]}" \
  -s3 -s3.port "${port[6]}" -s3.port.grpc "${port[7]}" -s3.port.iceberg 0 -s3.config ../s3.json) \
  >"$dir/weed.log" 2>&1 &
weed=$!
s3() {
  curl -sSf --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user access:secret \
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$@"
}
await s3 -X PUT "$endpoint/records"

export STAMPLOG_URL=stamplog://127.0.0.1:${port[8]},127.0.0.1:${port[9]},127.0.0.1:${port[10]}
export STAMPLOG_OBJECT_STORE=s3://records/test STAMPLOG_S3_ENDPOINT=$endpoint
export STAMPLOG_S3_ACCESS_KEY=access STAMPLOG_S3_SECRET_KEY=secret NO_PROXY=127.0.0.1
start_cluster() {
  local id
  nodes=()
  for id in 0 1 2; do
    "$stamplog" node --id $id --data-dir "$dir/data/$id" --listen "127.0.0.1:${port[8 + id]}" \
      --peers "0=127.0.0.1:${port[11]},1=127.0.0.1:${port[12]},2=127.0.0.1:${port[13]}" \
      --kafka-listen off --http-listen off 2>>"$dir/node-$id.log" &
    nodes+=($!)
  done
  "$stamplog" cluster status --wait 60s >/dev/null 2>&1
}
partition() {
  "$stamplog" topic describe big --json |
    python3 -c "import json, sys; it = json.load(sys.stdin)['partitions'][0]; sys.exit(not ($1))"
}
# Lines of 1,000 bytes that all differ.
lines() { seq -f '%0999.0f' "$1" "$2"; }
# The seconds that a command takes, at best.
timed() {
  local began
  for _ in 1 2 3; do
    began=$EPOCHREALTIME
    "$@" >/dev/null
    awk "BEGIN { print $EPOCHREALTIME - $began }"
  done | sort -g | head -n 1
}
read_back() {
  [[ $("$stamplog" consume big --until-end | cksum) == "$sum" ]] || fail "$1: the records differ"
  local plain ours
  plain=$(timed s3 "${objects[@]}")
  ours=$(timed "$stamplog" consume big --until-end)
  awk "BEGIN { printf \"$1: whole, at %.0f MB/s; a plain download has %.0f MB/s; ratio %.2f\n\",
    $megabytes / $ours, $megabytes / $plain, $plain / $ours }"
}

start_cluster
"$stamplog" topic create big --tiered --local-retention "$local_retention" --upload-delay 2s >/dev/null
count=$((megabytes * 1000))
lines 1 $((count - 1000)) | "$stamplog" produce big

# While the server hangs, writes and recent reads go on, and the status says what is wrong.
kill -STOP $weed
lines $((count - 999)) $count | "$stamplog" produce big
[[ $("$stamplog" consume big --from -1 --until-end) == "$(lines $count $count)" ]] || fail "no recent read"
grep -q 'the object store is slow' < <("$stamplog" cluster status 2>&1) || fail "the status is silent"
kill -CONT $weed

sum=$(lines 1 $count | cksum)
await partition "it['tier']['uploaded_offset'] == $count and it['bytes'] < 500_000 * $megabytes"
echo "uploaded $megabytes MB; the three nodes keep $(du -sm "$dir/data" | cut -f 1) MiB together"
mapfile -t objects < <(s3 "$endpoint/records?list-type=2" | grep -o '<Key>[^<]*/0/[^<]*' | sed "s|<Key>|$endpoint/records/|")
read_back "from S3"

{ kill -9 "${nodes[@]}" && wait "${nodes[@]}"; } 2>/dev/null || true
rm -rf "$dir/data"
start_cluster
began=$SECONDS
"$stamplog" topic restore big >/dev/null
echo "restored into an empty cluster in $((SECONDS - began)) s"
partition "it['end_offset'] == $count" || fail "the offsets differ"
read_back "after the restore"
