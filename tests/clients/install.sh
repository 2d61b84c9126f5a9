#!/usr/bin/env bash
# Installs clients from their registries into target/clients, unless the pinned versions are there.
#
#   install.sh NAME...
#
# The names are python, linters, kcat, postgresql, java, streams, franz, franz-tests, kafka-tools,
# kafka-server, connect and debezium.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
cache=$(realpath -m "$here/../../target/clients")
mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9

# debian PACKAGE COMMAND: installs the package if the command is missing.
debian() {
  if ! command -v "$2" >/dev/null; then
    local sudo=()
    [[ $EUID = 0 ]] || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes "$1" >/dev/null
  fi
}

# cached NAME FUNCTION FILE...: calls FUNCTION NAME to fill a folder, if the files have changed.
cached() {
  local sum
  sum=$(sha256sum "$0" "${@:3}" | cut -d ' ' -f 1)
  if [[ ! -f $cache/$1/stamp || $(<"$cache/$1/stamp") != "$sum" ]]; then
    echo "installing $1" >&2
    rm -rf "${cache:?}/$1"
    mkdir "$cache/$1"
    "$2" "$1"
    echo "$sum" >"$cache/$1/stamp"
  fi
}

make_python() {
  python3 -m venv "$cache/python"
  "$cache/python/bin/pip" install --quiet --no-compile --requirement "$here/requirements.txt"
}

copy_jars() {
  MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC ${MAVEN_OPTS-}" \
    mvn --batch-mode --quiet --file "$here/pom.xml" --activate-profiles "$1" \
    dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$cache/$1"
}

# compile_java NAME: compiles probes/NAME against the jars in the folder $jars.
compile_java() {
  javac -J-XX:TieredStopAtLevel=1 --release 17 -Xlint:all -Werror \
    -cp "$cache/$jars/*" -d "$cache/$1" "$here/probes/$1"/*.java
}

# java_program NAME JARS
java_program() {
  local jars=$2
  cached "$jars" copy_jars "$here/pom.xml"
  cached "$1" compile_java "$here/pom.xml" "$here/probes/$1"/*.java
}

for what; do
  case $what in
    python)
      cached python make_python "$here/requirements.txt" \
        "$here/../../client/examples/python/requirements.txt"
      ;;
    linters)
      "$cache/python/bin/pip" install --quiet --no-compile --requirement "$here/linters.txt"
      ;;
    kcat) debian kcat kcat ;;
    postgresql) debian postgresql pg_createcluster ;;
    java) java_program java kafka-clients ;;
    streams) java_program streams kafka-streams ;;
    franz) go build -C "$here/probes/franz" -buildvcs=false -o "$cache/franz" ;;
    franz-tests)
      go test -C "$here/probes/franz" -c -vet=off -o "$cache/franz-tests" \
        github.com/twmb/franz-go/pkg/kgo
      ;;
    kafka-tools | kafka-server | connect | debezium) cached "$what" copy_jars "$here/pom.xml" ;;
    *)
      echo "install.sh: there is no client named '$what'" >&2
      exit 2
      ;;
  esac
done
