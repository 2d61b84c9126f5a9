#!/usr/bin/env bash
# Measures what must not grow with a log. It needs the ports 27400 to 27502 on loopback.
#
#   long-logs.sh flat STAMPLOG DIR [SECONDS]   disk and memory under retention, through restarts
#   long-logs.sh seek STAMPLOG DIR [MB]        seeks and restarts, against a partition of 100 MB
set -euo pipefail

if [[ $# -lt 3 || ! $1 =~ ^(flat|seek)$ ]]; then
  sed -n '2,5s/^# \?//p' "$0" >&2
  exit 2
fi
stamplog=$(realpath "$2")
dir=$(mktemp -d "$3/stamplog-XXXXXX")
export STAMPLOG_URL=stamplog://127.0.0.1:27400
declare -A pid
finish() {
  kill -9 "${pid[@]}" 2>/dev/null || true
  wait 2>/dev/null
  rm -rf "$dir"
}
trap finish EXIT

# start NAME ID [FLAG]...
start() {
  "$stamplog" node --data-dir "$dir/$1" --id "$2" --listen "127.0.0.1:2740$2" \
    --peer-listen "127.0.0.1:2750$2" --http-listen off "${@:3}" 2>>"$dir/$1.log" &
  pid[$1]=$!
}
crash() {
  kill -9 "${pid[$1]}"
  wait "${pid[$1]}" 2>/dev/null || true
  unset "pid[$1]"
}
healthy() { "$stamplog" cluster status --wait 60s >/dev/null; }
now_ms() { date +%s%3N; }

# 1,000 lines of 1,000 bytes.
base64 -w 999 <(head -c 749250 /dev/urandom) >"$dir/megabyte"

flat() {
  local flags=(--peers "0=127.0.0.1:27500,1=127.0.0.1:27501,2=127.0.0.1:27502" --snapshot-size 64KiB)
  local node round
  for node in 0 1 2; do start "$node" "$node" "${flags[@]}"; done
  healthy
  "$stamplog" topic create steady --partitions 4 --segment-size 1MiB --retention-size 8MiB >&2
  "$stamplog" produce steady < <(while cat "$dir/megabyte" 2>/dev/null; do sleep 0.1; done) &
  pid[producer]=$!
  "$stamplog" consume steady -g readers >/dev/null &
  pid[consumer]=$!

  echo "second  disk of each node (MiB)  memory of each node (MiB)"
  for ((round = 1; round * 30 <= $1; round++)); do
    # Node 0 is never restarted, so that a leak would show. The others stay away for long enough
    # that retention passes them.
    node=$((1 + round % 2))
    crash "$node"
    sleep 8
    start "$node" "$node" "${flags[@]}"
    sleep 22
    healthy
    kill -0 "${pid[producer]}" "${pid[consumer]}"
    printf '%6d ' $((round * 30))
    for node in 0 1 2; do printf '%8d' "$(du -sm "$dir/$node" 2>/dev/null | cut -f1)"; done
    for node in 0 1 2; do printf '%8d' $(($(ps -o rss= -p "${pid[$node]}") / 1024)); done
    echo
  done
  "$stamplog" topic describe steady
}

# median PREPARE COMMAND: the milliseconds of COMMAND, which gets a share from 1 to 9 of the log.
median() {
  local share began
  for share in {1..9}; do
    "$1"
    began=$(date +%s%6N)
    "$2" "$share" >"$dir/output"
    echo $(($(date +%s%6N) - began))
  done >"$dir/times"
  sort -n "$dir/times" | awk 'NR == 5 { printf "%10.1f", $1 / 1000 }'
}

# measure MB
measure() {
  local name=$1-MB megabytes=$1 first_ms last_ms written
  start "$name" 0 --scrub-rate 0
  healthy
  "$stamplog" topic create long >&2
  first_ms=$(now_ms)
  for ((written = 0; written < megabytes; written++)); do cat "$dir/megabyte"; done |
    "$stamplog" produce long
  last_ms=$(now_ms)
  sleep 3

  uncache() { find "$dir/$name" -type f -exec dd if={} iflag=nocache count=0 status=none \; ; }
  stop() { crash "$name" && uncache; }
  by_offset() { "$stamplog" consume long -n 1 --from $((megabytes * 100 * $1)); }
  by_time() { "$stamplog" consume long -n 1 --from "@$((first_ms + (last_ms - first_ms) * $1 / 12))"; }
  restart() {
    start "$name" 0 --scrub-rate 0
    until "$stamplog" consume long -n 1 --from -1 2>/dev/null; do :; done
  }
  printf '%10d' "$megabytes"
  median uncache by_offset
  median uncache by_time
  median stop restart
  echo
  crash "$name"
}

if [[ $1 == flat ]]; then
  flat "${4:-600}"
else
  echo "        MB    offset      time   restart   (median ms of 9, files not in the page cache)"
  measure 100
  measure "${4:-10000}"
fi
