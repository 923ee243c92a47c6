#!/usr/bin/env bash
# Compare the norms on iwslt14. For the keys: scripts/iwslt14.sh --help
set -euo pipefail
source "$(dirname "$0")/env.sh"
exec "$PYTHON" -m powernorm_fairseq run iwslt14 "$@"
