#!/usr/bin/env bash
# Compare the norms on wmt14. For the keys: scripts/wmt14.sh --help
set -euo pipefail
source "$(dirname "$0")/env.sh"
exec "$PYTHON" -m powernorm_fairseq run wmt14 "$@"
