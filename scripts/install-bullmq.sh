#!/bin/sh
# Installs the BullMQ that the tests' workers run on into tests/support/workers/node_modules.
set -eu
cd "$(dirname "$0")/../tests/support/workers"
bullmq=6.9.0 ioredis=6.2.0

if ! grep -qs "\"version\": \"$bullmq\"" node_modules/bullmq/package.json; then
  echo "Installing bullmq $bullmq from npm into tests/support/workers/node_modules"
  npm install --prefix . --silent --no-save --no-package-lock --no-audit --no-fund \
    --prefer-offline --ignore-scripts "bullmq@$bullmq" "ioredis@$ioredis"
fi
