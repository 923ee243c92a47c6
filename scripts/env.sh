# Sourced by the other scripts. Sets PYTHON to an interpreter that has the package, making .venv if need be.
# Set EXTRAS to "test" or "test,lint" first to have those tools as well.
# Set TORCH to pip's arguments for another build of PyTorch. The choice is remembered.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

fail() {
  echo "powernorm: $*" >&2
  exit 1
}

has_package() {
  local modules="powernorm_fairseq fairseq"
  [[ ${EXTRAS:-} == *test* ]] && modules+=" pytest xdist hypothesis tensorboard transformers accelerate"
  [[ ${EXTRAS:-} == *lint* ]] && modules+=" ruff mypy importlinter"
  # -I: the working folder must not pass for an installed package.
  "$1" -I -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' $modules 2>/dev/null
}

is_recent() {
  "$1" -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null
}

# A build that was chosen for an older Python may not exist for this one.
CHOSEN_TORCH=$(is_recent "$ROOT/.venv/bin/python" && cat "$ROOT/.venv/.torch" 2>/dev/null || true)
TORCH=${TORCH:-$CHOSEN_TORCH}

make_venv() {
  local python=${PYTHON:-python3} venv=$ROOT/.venv
  is_recent "$python" ||
    fail "this needs Python 3.15, but $python is $("$python" -V 2>&1). Name another with PYTHON=python3.15."
  command -v "${CXX:-c++}" >/dev/null ||
    fail "fairseq is built from source, and there is no C++ compiler (${CXX:-c++}). On Debian: apt install g++ python3-dev."
  echo "Setting up $venv. The first time, this takes a few minutes." >&2
  rm -f "$venv/.ready"
  if ! is_recent "$venv/bin/python" || ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    "$python" -m venv --clear "$venv"
  fi

  local install=("$venv/bin/python" -m pip install --quiet) torch
  read -ra torch <<<"${TORCH:-torch==2.16.0}"
  # To pip, every build of a version is that version.
  [[ $TORCH == "$CHOSEN_TORCH" ]] || "$venv/bin/python" -m pip uninstall --quiet --yes torch
  "${install[@]}" "${torch[@]}"
  echo "$TORCH" >"$venv/.torch"
  # Built against the torch that is here: left to itself, pip would fetch a second one to build with.
  "${install[@]}" setuptools wheel cython numpy
  "${install[@]}" --no-build-isolation --no-deps "$(grep -o 'fairseq-fixed==[0-9.]*' "$ROOT/setup.py")"
  "${install[@]}" --editable "$ROOT${EXTRAS:+[$EXTRAS]}"
  cp "$ROOT/setup.py" "$venv/.ready" # last, so that an interrupted set-up is taken up again
}

if [[ -n ${VIRTUAL_ENV:-}${CONDA_PREFIX:-} ]] && has_package python; then
  PYTHON=python
else
  if [[ $TORCH != "$CHOSEN_TORCH" ]] || ! cmp -s "$ROOT/setup.py" "$ROOT/.venv/.ready" || ! has_package "$ROOT/.venv/bin/python"; then
    make_venv >&2
  fi
  PYTHON=$ROOT/.venv/bin/python
fi
