#!/usr/bin/env bash
# Compare the norms on wikitext103. For the keys: scripts/wikitext103.sh --help
set -euo pipefail
source "$(dirname "$0")/env.sh"
exec "$PYTHON" -m powernorm_fairseq run wikitext103 "$@"
