#!/usr/bin/env bash
# Measures bulk writes with TLS and logins beside the same without, in turns. It needs the ports
# 28410 to 28412 and 28510 to 28512 on loopback.
#
#   secure-bench.sh STAMPLOG DIR [ROUNDS]
set -euo pipefail

if [[ $# -lt 2 ]]; then
  sed -n '2,5s/^# \?//p' "$0" >&2
  exit 2
fi
stamplog=$(realpath "$1")
dir=$(mktemp -d -p "$2")
rounds=${3:-5}
stop() {
  # shellcheck disable=SC2046
  kill $(jobs -p) 2>/dev/null || true
  wait
}
trap 'stop; rm -rf "$dir"' EXIT

"$stamplog" certs "$dir" 127.0.0.1 >/dev/null 2>&1
head -c 18 /dev/urandom | base64 >"$dir/password"

# measure KIND URL NODE_FLAGS...
measure() {
  local kind=$1 id
  export STAMPLOG_URL=$2
  shift 2
  for id in 0 1 2; do
    "$stamplog" node --id $id --data-dir "$dir/data/$id" --listen 127.0.0.1:2841$id \
      --peers 0=127.0.0.1:28510,1=127.0.0.1:28511,2=127.0.0.1:28512 \
      --kafka-listen off --http-listen off \
      --log-level error "$@" &
  done
  "$stamplog" cluster status --wait 60s >/dev/null 2>&1
  "$stamplog" bench --partitions 4 --producers 4 --record-size 1KiB --batch 256 --in-flight 1 \
    --duration 4s --json | sed 's/.*"mb_per_s":\([0-9]*\).*/\1/' >>"$dir/$kind"
  stop
  rm -rf "$dir/data"
}

for ((round = 0; round < rounds; round++)); do
  measure plain stamplog://127.0.0.1:28410
  measure secure "stamplog://admin@127.0.0.1:28410?ca=$dir/ca.pem&secret-file=$dir/password" \
    --tls-cert "$dir/127.0.0.1.pem" --tls-key "$dir/127.0.0.1.key" --tls-ca "$dir/ca.pem" \
    --admin-password-file "$dir/password"
done

median() { sort -n "$dir/$1" | sed -n "$(((rounds + 1) / 2))p"; }
for kind in plain secure; do
  echo "$kind: $(median $kind) MB/s, the median of $(paste -sd ' ' "$dir/$kind")"
done
echo "secure keeps $((100 * $(median secure) / $(median plain)))% of plain"
