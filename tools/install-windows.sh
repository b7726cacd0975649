#!/bin/sh
# Installs wine, puts Python for Windows and a wine prefix in .tools/, and prints their folder.
set -eu
. "$(dirname "$0")/common.sh"
prefix=$tools/windows

install_windows() {
    mkdir -p "$prefix"
    conda_forge "$prefix/python" --platform win-64 python=3.11
    export WINEPREFIX="$prefix/wine" WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml=
    { wine wineboot --init && wine winecfg -v win10; } || fail "could not set wine up"
    wineserver --wait
}

[ "$(uname -m)" = x86_64 ] || fail "wine runs x86-64 programs only on x86-64"
need wine:wine wineserver:wine64 >&2
once "$prefix" install_windows
echo "$prefix"
