#!/usr/bin/env bash
# Run the GPU tests, then the benchmark of the norms and of training. Arguments go to `powernorm bench`.
set -euo pipefail
EXTRAS=test
source "$(dirname "$0")/env.sh"
"$PYTHON" -c "import torch; exit(not torch.cuda.is_available())" || fail "PyTorch finds no GPU."
"$ROOT/scripts/test.sh" -m gpu
exec "$PYTHON" -m powernorm_fairseq bench norms train train-lm "$@"
