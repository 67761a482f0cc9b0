#!/bin/sh
# Installs the BullMQ and Bull that the tests' workers run on into tests/support/workers/node_modules.
set -eu
cd "$(dirname "$0")/../tests/support/workers"

if ! cmp -s package.json node_modules/.installed.json; then
  echo "Installing BullMQ and Bull from npm into tests/support/workers/node_modules"
  npm install --prefix . --silent --no-package-lock --no-audit --no-fund --prefer-offline \
    --ignore-scripts
  cp package.json node_modules/.installed.json
fi
