#!/bin/sh
# Installs redis-server from conda-forge into .tools/, and prints the folder of the program.
set -eu
. "$(dirname "$0")/common.sh"

conda_program redis redis-server
