#!/bin/sh
# Installs Debian's Chromium and a font, unless `chromium` is on PATH already.
set -eu
. "$(dirname "$0")/common.sh"

need chromium:chromium fc-list:fontconfig >&2
