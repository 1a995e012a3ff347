# shellcheck shell=bash
# What every script starts with: strict mode, the checkout as the working
# folder, and messages on standard error.

set -euo pipefail
caller_folder=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit

say() {
    echo "${0##*/}: $*" >&2
}

die() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# from_caller PATH: the path as the caller meant it, made absolute.
from_caller() {
    (cd "$caller_folder" && realpath -ms -- "$1")
}
