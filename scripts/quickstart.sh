#!/usr/bin/env bash
# Compare LN, BN and PN on built-in data, in a few minutes and with no download of data.
set -euo pipefail
source "$(dirname "$0")/env.sh"
exec "$PYTHON" -m powernorm_fairseq quickstart "$@"
