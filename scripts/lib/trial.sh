# shellcheck shell=bash
# A newcomer's first steps with the `pepsi` on the PATH. Logs go to the working folder.

# set_up ARGUMENT...: a full server for ada@example.org, which asks no name server.
set_up() {
    pepsi init example.org --postmaster ada@example.org --self-signed --ip 192.0.2.1 \
        --set pepsi-dns.ENABLED=no "$@" >init.log
    echo 'a password for trying' | pepsi user add ada@example.org >>init.log
}

# start_server COMMAND...: sets `server` to its process id.
start_server() {
    "$@" 2>server.log &
    server=$!
    trap 'kill "$server"' EXIT
    wait_for "the start" grep -qs 'pepsi is ready' server.log
}

stop_server() {
    trap - EXIT
    kill "$server"
    wait "$server" || die "the server did not stop cleanly: $(<server.log)"
}

# send_test_message SENDMAIL...
send_test_message() {
    printf 'Subject: It works\n\nHello.\n' | "$@" ada@example.org
}

# expect_test_message MAILDIR
expect_test_message() {
    wait_for "the delivery" grep -qrs '^Subject: It works' "$1/new"
    grep -qr '^DKIM-Signature:' "$1/new" || die "the message is not signed"
}

# wait_for WHAT COMMAND...
wait_for() {
    local what=$1 deadline=$((SECONDS + 60))
    shift
    until "$@"; do
        if ((SECONDS > deadline)) || ! kill -0 "$server"; then
            die "$what did not happen. The server's log:"$'\n'"$(<server.log)"
        fi
        sleep 0.1
    done
}
