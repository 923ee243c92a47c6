#!/usr/bin/env bash
# Compare the norms on conll2003. For the keys: scripts/conll2003.sh --help
set -euo pipefail
source "$(dirname "$0")/env.sh"
exec "$PYTHON" -m powernorm_fairseq run conll2003 "$@"
