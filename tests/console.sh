#!/usr/bin/env bash
# Lints the web console, and tests it in headless Chromium against real nodes. It needs Node.js 20.19
# or later, and installs its tools with npm, and Debian's chromium unless that is on the path.
#
#   console.sh STAMPLOG [PATTERN]   the tests, or those whose names match
#   console.sh lint                 ESLint, Prettier, and tsc on the JSDoc types
#   console.sh install              only what the others need
set -euo pipefail

if [[ $# -lt 1 ]]; then
  sed -n '2,7s/^# \?//p' "$0" >&2
  exit 2
fi
root=$(realpath "$(dirname "$0")/..")
here=$root/tests/console

if ! cmp -s "$here/package.json" "$here/node_modules/installed.json"; then
  npm install --prefix "$here" --no-package-lock --no-audit --no-fund --ignore-scripts --loglevel error >&2
  cp "$here/package.json" "$here/node_modules/installed.json"
fi

if [[ $1 == lint ]]; then
  cd "$root"
  PATH=$here/node_modules/.bin:$PATH
  eslint --config tests/console/eslint.config.js --max-warnings 0 node/console tests/console
  prettier --print-width 100 --log-level warn --check 'node/console/**/*.{js,ts}' 'tests/console/*.js'
  exec tsc --project tests/console/tsconfig.json
fi

if ! command -v chromium >/dev/null; then
  sudo=()
  [[ $EUID = 0 ]] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends chromium >/dev/null
fi

if [[ $1 != install ]]; then
  STAMPLOG=$(realpath "$1") CHROMIUM=$(command -v chromium) \
    exec node --test-reporter spec --test-name-pattern "${2:-.}" "$here/main.js"
fi
