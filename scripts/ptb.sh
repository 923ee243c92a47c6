#!/usr/bin/env bash
# Compare the norms on ptb. For the keys: scripts/ptb.sh --help
set -euo pipefail
source "$(dirname "$0")/env.sh"
exec "$PYTHON" -m powernorm_fairseq run ptb "$@"
