# What the install scripts share. They source this file.
# shellcheck shell=sh
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$PATH:/usr/sbin:/sbin

fail() {
    echo "$(basename "$0" .sh): $*" >&2
    exit 2
}

# need PROGRAM:DEBIAN_PACKAGE... installs the packages whose programs are missing.
need() {
    missing=
    for pair in "$@"; do
        command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
    done
    [ -n "$missing" ] || return 0
    command -v apt-get >/dev/null || fail "install these with your package manager:$missing"
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    # shellcheck disable=SC2086 # $missing is a list
    { $sudo apt-get update -qq && $sudo apt-get install -y -qq --no-install-recommends $missing; } ||
        fail "could not install:$missing"
}

# once FOLDER COMMAND... runs the command that fills the folder, unless an earlier run finished.
once() {
    folder=$1
    shift
    [ ! -e "$folder/.complete" ] || return 0
    rm -rf "$folder" # what an interrupted run left
    "$@" >&2
    touch "$folder/.complete"
}

# conda_forge PREFIX PACKAGE...
conda_forge() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        fail "need micromamba, mamba or conda on PATH, to install from conda-forge"
    into=$1
    shift
    "$conda" create --yes --quiet --override-channels --channel conda-forge --prefix "$into" "$@" ||
        fail "could not install $*; '$conda search -c conda-forge NAME' lists the versions"
}

# conda_program NAME PACKAGE installs the package into .tools/NAME, and prints its programs' folder.
conda_program() {
    once "$tools/$1" conda_forge "$tools/$1" "$2"
    echo "$tools/$1/bin"
}

# trixie FOLDER PACKAGE,... unpacks packages of Debian 13, and all they depend on, without running them.
# The mirror is $DEBIAN_MIRROR, or else this machine's, or else mmdebstrap's default.
trixie() {
    need mmdebstrap:mmdebstrap
    # shellcheck disable=SC2016 # apt expands these
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)}
    mmdebstrap --quiet --variant=extract --format=directory --include="$2" \
        --aptopt='Acquire::Check-Valid-Until "false"' trixie "$1" ${mirror:+"$mirror"} ||
        fail "could not unpack $2 from Debian 13; is debian-archive-keyring up to date?"
}
