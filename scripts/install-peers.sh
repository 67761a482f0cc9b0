#!/bin/sh
# Installs rq-dashboard and bull-board, which the benchmarks compare with, into benchmarks/peers.
set -eu
cd "$(dirname "$0")/../benchmarks/peers"

[ ! -d node_modules ] || exit 0
echo "Installing rq-dashboard and bull-board into benchmarks/peers"
python3 -m venv .venv
.venv/bin/pip install --quiet rq-dashboard==0.9.0 six  # which it imports, but does not declare
npm install --prefix . --silent --no-package-lock --no-audit --no-fund --ignore-scripts
