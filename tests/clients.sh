#!/usr/bin/env bash
# Runs other people's clients against three nodes. It installs them into target/clients.
#
#   clients.sh STAMPLOG [quick|all|PART[:SCENARIO]...]
#
# quick, the default, is the parts example, kcat and confluent. The others are java, franz, tools,
# connect and streams.
set -euo pipefail

if [[ $# -lt 1 || ! -f $1 || ! -x $1 ]]; then
  sed -n '2,7s/^# \?//p' "$0" >&2
  exit 2
fi
here=$(dirname "$(realpath "$0")")
"$here/clients/install.sh" python
exec "$here/../target/clients/python/bin/python" -B "$here/clients/main.py" "$@"
