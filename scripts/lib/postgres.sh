# shellcheck shell=bash
# A private PostgreSQL on a free loopback port, which lasts as long as the
# calling script. Needs tools.sh.

# PostgreSQL refuses to run as root.
postgres_owner=()
if ((EUID == 0)); then
    postgres_owner=(--reuid nobody --regid "$(id -g nobody)" --clear-groups)
fi

# start_postgres [-c SETTING=VALUE]...: sets postgres_url (a superuser's) and
# postgres_pid.
start_postgres() {
    local version port
    version=$(postgres --version | grep -oE '[0-9]+' | sed -n 1p)
    # Not /tmp, which may be in memory, where a durable commit costs nothing.
    postgres_folder=$(mktemp -d /var/tmp/pepsi-postgres.XXXXXX)
    trap stop_postgres EXIT
    ((EUID != 0)) || chown nobody "$postgres_folder"

    # Copying an empty cluster is several times as fast as initdb.
    once make_empty_cluster "postgres-$version"
    cp -a "${tools:?}/postgres-$version" "$postgres_folder/data"

    for _ in {1..10}; do
        # Below the ports that the kernel gives to clients.
        port=$((10000 + RANDOM % 10000))
        # The signal ends the server even if this script is killed outright.
        setpriv "${postgres_owner[@]}" --pdeathsig QUIT env -C / \
            postgres -D "$postgres_folder/data" -h 127.0.0.1 -p "$port" -k '' "$@" \
            &>"$postgres_folder/log" &
        postgres_pid=$!
        if wait_for_postgres; then
            # shellcheck disable=SC2034 # The caller reads it.
            postgres_url=postgres://pepsi@127.0.0.1:$port/postgres
            return
        fi
    done
    die "PostgreSQL did not start: $(<"$postgres_folder/log")"
}

make_empty_cluster() {
    setpriv "${postgres_owner[@]}" env -C / initdb --username pepsi --auth trust \
        --encoding UTF8 --no-locale --no-sync "$postgres_folder/empty" >/dev/null
    rm -rf "${tools:?}/$1"
    mv "$postgres_folder/empty" "$tools/$1"
}

# Fails if the server exits instead, as it does when its port is taken.
wait_for_postgres() {
    until grep -qs '^ready' "$postgres_folder/data/postmaster.pid"; do
        kill -0 "$postgres_pid" 2>/dev/null || return 1
        sleep 0.02
    done
}

stop_postgres() {
    if [[ -v postgres_pid ]] && kill -QUIT "$postgres_pid" 2>/dev/null; then
        wait "$postgres_pid" || true
    fi
    rm -rf "$postgres_folder"
}
