#!/bin/sh
# Installs the wheel, and the last commit by its git URL, and runs each outside the checkout.
set -eu
. "$(dirname "$0")/common.sh"
root=$(dirname "$tools")
python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
cd "$work"

git -C "$root" archive HEAD examples/fleet tests/kubelet-cases/machines/small-2s.tar.gz \
    tests/kubelet-cases/cases/field-01-enough-in-total.json | tar -x
git -C "$root" ls-tree -r --name-only HEAD:src >files

# check NAME REQUIREMENT
check() {
    "$python" -m venv --without-pip "$1"
    "$python" -m pip --python "$1/bin/python" install --quiet --no-compile "$2"
    "$1/bin/python" -I "$root/tools/main_job.py"
    echo "$1: ok"
}

check git "git+file://$root" &
from_git=$!
status=0
{
    "$python" -m pip wheel --quiet --no-deps --wheel-dir dist "$root"
    check wheel dist/numawise-*.whl
} &
wait $! || status=$?
wait "$from_git" || status=$?
exit "$status"
