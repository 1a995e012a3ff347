# shellcheck shell=bash
# Gets what building Pepsi takes. Unlike the test tools, these packages are
# installed: a compiler does not work from another folder, and runs no service.

require_build_tools() {
    have cargo || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    have cargo || die "cargo is missing: install Rust from https://rustup.rs and try again"

    local missing=()
    have cc || missing+=(gcc)
    echo '#include <stdio.h>' | cc -E - &>/dev/null || missing+=(libc6-dev)
    # OpenPGP and S/MIME use the system's OpenSSL, whose bindings are made with libclang.
    have pkg-config || missing+=(pkg-config)
    pkg-config --exists openssl 2>/dev/null || missing+=(libssl-dev)
    [[ -n ${LIBCLANG_PATH-} ]] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null ||
        compgen -G '/usr/lib*/libclang.so' >/dev/null || missing+=(libclang-dev)
    ((${#missing[@]} == 0)) || install_packages "${missing[@]}"
}

install_packages() {
    have apt-get || die "install your system's equivalent of these Debian packages: $*"
    local as_root=()
    if ((EUID != 0)); then
        have sudo || die "as root, run: apt-get install $*"
        as_root=(sudo)
    fi
    say "installing $*"
    "${as_root[@]}" apt-get -qq update || say "some package lists could not be updated"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq install --no-install-recommends --no-remove "$@"
}
