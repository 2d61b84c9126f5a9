#!/usr/bin/env bash
# Lints the Python, Go and Java of the client tests, the deployment tests and the Python example.
set -euo pipefail
cd "$(dirname "$0")/../.."
cache=$PWD/target/clients
python=(tests/clients tests/deploy client/examples/python)

# The Java programs are compiled with -Xlint:all -Werror.
tests/clients/install.sh python linters java streams
PATH=$cache/python/bin:$PATH

ruff check --quiet "${python[@]}"
ruff format --quiet --diff "${python[@]}"
client/examples/python/generate.sh "$cache/stubs" --mypy_grpc_out=quiet:"$cache/stubs"
mypy --strict --no-error-summary --config-file tests/clients/mypy.ini \
  tests/clients client/examples/python/example.py
mypy --strict --no-error-summary --cache-dir "$cache/mypy-deploy" tests/deploy

diff /dev/null <(gofmt -d tests/clients/probes/franz)
go vet -C tests/clients/probes/franz
