#!/bin/sh
# Installs grpcurl from conda-forge into .tools/, and prints the folder of the program.
set -eu
. "$(dirname "$0")/common.sh"

conda_program grpcurl grpcurl
