#!/usr/bin/env bash
# Measures how soon a group settles. It needs the ports of `dev --port-offset 21000` on loopback.
#
#   rebalance.sh STAMPLOG
set -euo pipefail

if [[ $# -ne 1 ]]; then
  sed -n '2,4s/^# \?//p' "$0" >&2
  exit 2
fi
stamplog=$(realpath "$1")
dir=$(mktemp -d)
export STAMPLOG_URL=stamplog://127.0.0.1:28400
finish() {
  # shellcheck disable=SC2046
  kill $(jobs -p) 2>/dev/null || true
  wait
  rm -rf "$dir"
}
trap finish EXIT

member() { "$stamplog" consume shared -g readers >/dev/null 2>>"$dir/moves" & }

# settle COUNT: the milliseconds from $began until the members have begun to read COUNT partitions.
settle() {
  until (($(grep ^reading "$dir/moves" | grep -o '[0-9]\+' | wc -l) >= $1)); do sleep 0.002; done
  echo $(($(date +%s%3N) - began))
  : >"$dir/moves"
}

# rounds COUNT SIGNAL
rounds() {
  local round third
  for ((round = 0; round < $1; round++)); do
    began=$(date +%s%3N)
    member
    third=$!
    settle 4 >>"$dir/start"
    sleep 0.3
    began=$(date +%s%3N)
    kill "-$2" "$third"
    wait "$third" 2>/dev/null || true
    settle 4 >>"$dir/$2"
  done
}

"$stamplog" dev --data-dir "$dir/data" --port-offset 21000 >/dev/null &
"$stamplog" cluster status --wait 60s >/dev/null
"$stamplog" topic create shared --partitions 12 >/dev/null
"$stamplog" produce shared -K : < <(while seq -f '%g:value' 100; do sleep 0.01; done) 2>/dev/null &
: >"$dir/moves"
began=0
member
settle 12 >/dev/null
member
settle 6 >/dev/null

rounds 20 TERM
rounds 3 KILL
echo "third member  median ms  longest ms"
for event in start TERM KILL; do
  sort -n "$dir/$event" |
    awk -v event="$event" '{ ms[NR] = $1 } END { printf "%-12s %10d %11d\n", event, ms[int((NR + 1) / 2)], ms[NR] }'
done
