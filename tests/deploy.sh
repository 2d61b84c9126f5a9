#!/usr/bin/env bash
# Checks the files in deploy/, with tools from Debian and conda-forge. docs/operations.md says what
# that covers. `run` needs root, iproute2, util-linux, systemd-analyze, curl, openssl and kcat.
#
#   deploy.sh rules
#   deploy.sh run STAMPLOG [compose|systemd|kubernetes]...
set -euo pipefail
top=$(dirname "$(dirname "$(realpath "$0")")")
tools=${XDG_CACHE_HOME:-$HOME/.cache}/stamplog

# Unpacks Debian's Prometheus. Installing it would start a server.
need_prometheus() {
  local folder=$tools/prometheus packages=(prometheus) sudo=() package
  PATH=$PATH:$folder/usr/bin
  command -v prometheus >/dev/null && command -v promtool >/dev/null && return
  [[ $EUID = 0 ]] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  # Later releases have it in a package of its own.
  if apt-cache show promtool &>/dev/null; then packages+=(promtool); fi
  mkdir -p "$folder"
  (cd "$folder" && apt-get download -qq "${packages[@]}")
  for package in "$folder"/*.deb; do
    dpkg --extract "$package" "$folder"
    rm "$package"
  done
}

# need COMMAND PACKAGE...: puts conda-forge's packages on the path.
need() {
  local folder=$tools/$1
  [[ -x $folder/bin/$1 ]] || micromamba create -y -q -p "$folder" -c conda-forge "${@:2}"
  PATH=$folder/bin:$PATH
}

case ${1-}:$# in
  rules:1)
    need_prometheus
    cd "$top/deploy/prometheus"
    promtool check rules alerts.yml
    promtool test rules alerts.test.yml
    while read -r alert; do
      grep -q "alertname: Stamplog$alert$" alerts.test.yml || missing+=" a test of $alert;"
      grep -q "\`$alert\`" "$top/docs/operations.md" || missing+=" $alert in docs/operations.md;"
    done < <(sed -n 's/.*- alert: Stamplog//p' alerts.yml)
    if [[ -v missing ]]; then
      echo "deploy.sh: missing:$missing" >&2
      exit 1
    fi
    ;;
  run:[2-5])
    need_prometheus
    need docker-compose docker-compose
    need kube-apiserver kubernetes-server kubernetes-client etcd
    # The clients' machine is a namespace too, so the ports and addresses of the files are free.
    hub=stamplog-$$
    ip netns add "$hub"
    trap 'ip netns delete "$hub"' EXIT
    ip netns exec "$hub" python3 -B "$top/tests/deploy/main.py" "$hub" "${@:2}"
    ;;
  *)
    sed -n '2,6s/^# \?//p' "$0" >&2
    exit 2
    ;;
esac
