#!/usr/bin/env bash
# Compare the norms on imdb. For the keys: scripts/imdb.sh --help
set -euo pipefail
source "$(dirname "$0")/env.sh"
exec "$PYTHON" -m powernorm_fairseq run imdb "$@"
