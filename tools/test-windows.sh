#!/usr/bin/env bash
# Installs our wheel into Python for Windows, under wine, and runs tests/e2e/windows.py there.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=$(tools/install-windows.sh)
export WINEPREFIX=$prefix/wine WINEDEBUG=-all
export WINEDLLOVERRIDES=ucrtbase=n,b # Python's own C runtime: wine 8's lacks functions that NumPy calls
trap 'wineserver --kill || true' EXIT # that of this prefix alone

# Under wine, Python starts only if its standard streams are pipes or a terminal.
python() { : | wine "$prefix/python/python.exe" "$@" 2>&1 | cat; }

rm -rf "$prefix/wheel"
.venv/bin/pip wheel --quiet --no-deps --wheel-dir "$prefix/wheel" .
[ -d "$prefix/python/Lib/site-packages/pip" ] || python -m ensurepip
install=(-m pip install --quiet --only-binary :all: --no-compile --no-warn-script-location)
python "${install[@]}" --force-reinstall --no-deps "$prefix"/wheel/*.whl
python "${install[@]}" "$prefix"/wheel/*.whl pytest grpcio
python -m pytest --noconftest -p no:cacheprovider --verbose tests/e2e/windows.py "$@"
