# shellcheck shell=bash
# Fetches the programs that tests, benchmarks and linters run, and puts them on
# the PATH.
#
# Debian packages are unpacked into one folder, never installed, so the
# machine's MTA and services stay as they are and root is not needed. Set
# PEPSI_TOOLS to choose the folder; delete it to fetch everything afresh.

debian_packages=(
    bogofilter-bdb
    bsd-mailx
    chromium
    chromium-driver
    dovecot-imapd
    dovecot-lmtpd
    dovecot-sieve
    fish
    fortunes fortunes-{bg,br,cs,de,eo,es,it,pl,ru} # texts in known languages
    gpg
    gpg-agent
    gpgsm
    haproxy
    isync # mbsync
    ldnsutils # signs the zones of nsd
    libio-socket-ssl-perl # TLS for swaks
    mandoc
    mutt
    neomutt
    nsd
    opendkim
    openssl
    pebble # a certificate authority that speaks ACME
    pgbouncer
    postfix
    postgresql
    prometheus # promtool
    python3-authres
    python3-dkim
    python3-nacl
    redis-server # for rspamd's classifier
    rspamd
    shellcheck
    sieve-connect # a ManageSieve client
    strace
    swaks
    zbar-tools
    zsh
)

python_linters=(mypy ruff)

axe_version=4.10.3 # checks the accessibility of pages

if ((EUID == 0)); then
    # Peers such as PostgreSQL drop root, and then cannot read its home.
    tools=${PEPSI_TOOLS:-/var/cache/pepsi-tools}
else
    tools=${PEPSI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/pepsi/tools}
fi

# Also exports PEPSI_TOOLS_ROOT, which stands for / in the packages' paths.
require_tools() {
    if have apt-get; then
        once fetch_debian_packages "${debian_packages[@]}"
    else
        say "no apt-get here; expecting the equivalents of: ${debian_packages[*]}"
    fi

    once fetch_axe "$axe_version"
    export PEPSI_AXE=$tools/axe-$axe_version/package/axe.min.js

    local root=$tools/root
    export PEPSI_TOOLS_ROOT=$root
    PATH=$PATH:/usr/sbin:/sbin
    # Debian's /usr/bin/psql is a wrapper that finds only an installed PostgreSQL.
    prepend PATH "$root"/{,usr/}{sbin,bin} {,"$root"}/usr/lib/postgresql/*/bin
    prepend LD_LIBRARY_PATH "$root"/{,usr/}lib/*-linux-*{,/pulseaudio} "$root"/usr/lib{,/postfix,/rspamd}
    prepend PERL5LIB "$root"/usr/share/perl5 "$root"/usr/lib/*/perl5/*
    prepend PYTHONPATH "$root"/usr/lib/python3/dist-packages
}

# Puts Debian's interpreters first on the PATH. One from pyenv or perlbrew sees
# none of Debian's modules that are installed, and so were not unpacked.
use_debian_interpreters() {
    have apt-get || return 0
    once link_interpreters python3 perl
    prepend PATH "$tools/interpreters"
}

link_interpreters() {
    local name
    mkdir -p "$tools/interpreters"
    for name; do
        [[ ! -x /usr/bin/$name ]] || ln -sf "/usr/bin/$name" "$tools/interpreters"
    done
}

require_python_linters() {
    once fetch_python_packages "${python_linters[@]}"
    # Last, so that python3 remains the machine's.
    PATH=$PATH:$tools/venv/bin
}

# once FUNCTION NAME...: calls FUNCTION with the names that it has not yet
# succeeded for. Runs that start together take turns.
once() (
    fetch=$1
    shift
    umask 022
    done_folder=$tools/done/$fetch
    mkdir -p "$done_folder"
    exec 9>"$tools/lock"
    flock 9

    missing=()
    for name; do
        [[ -e $done_folder/$name ]] || missing+=("$name")
    done
    ((${#missing[@]} > 0)) || return 0
    say "preparing ${missing[*]} in $tools"
    "$fetch" "${missing[@]}" >&2
    cd "$done_folder" && touch "${missing[@]}"
)

# Unpacks those of the packages and their dependencies that the machine lacks.
fetch_debian_packages() {
    local apt=$tools/apt archive
    mkdir -p "$apt"/{lists,archives}/partial "$apt/unpacked" "$tools/root"
    cat >"$apt/apt.conf" <<CONF
Dir::State::Lists "$apt/lists";
Dir::Cache "$apt";
Dir::Cache::Archives "$apt/archives";
Debug::NoLocking "true";
// These hooks refresh the machine's own caches.
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONF
    apt-get -c "$apt/apt.conf" -qq update || say "some package lists could not be updated"
    apt-get -c "$apt/apt.conf" -qq install --download-only --no-install-recommends --no-upgrade "$@"

    for archive in "$apt"/archives/*.deb; do
        [[ -e $archive && ! -e $apt/unpacked/${archive##*/} ]] || continue
        # A C library works only with its own loader.
        [[ $archive == */libc6_* ]] || dpkg-deb --extract "$archive" "$tools/root"
        touch "$apt/unpacked/${archive##*/}"
    done

    # Several packages fill each of these, and the machine may have some of them.
    local folder
    for folder in /usr/lib/dovecot /usr/share/games/fortunes; do
        [[ -d $folder ]] || continue
        mkdir -p "$tools/root$folder"
        tar -C "$folder" -c . | tar -C "$tools/root$folder" -x --skip-old-files
    done
}

fetch_axe() {
    have npm || install_packages npm
    mkdir -p "$tools/axe-$1"
    (cd "$tools/axe-$1" && npm pack --silent "axe-core@$1" && tar -xzf "axe-core-$1.tgz")
}

fetch_python_packages() {
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# prepend VARIABLE FOLDER...: adds the folders that exist to a search path, so
# that the last one is searched first.
prepend() {
    local variable=$1 folder
    shift
    for folder; do
        if [[ -d $folder ]]; then
            export "$variable=$folder${!variable:+:${!variable}}"
        fi
    done
}
