#!/bin/sh
# Installs Debian's Chromium and fontconfig, where they are missing.
set -eu
. "$(dirname "$0")/common.sh"

need chromium:chromium fc-list:fontconfig >&2
