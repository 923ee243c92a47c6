#!/usr/bin/env bash
# Run the tests. Arguments go to pytest.
set -euo pipefail
EXTRAS=${EXTRAS:-test}
source "$(dirname "$0")/env.sh"
cd "$ROOT"
exec "$PYTHON" -m pytest --numprocesses auto --maxprocesses 8 "$@"
