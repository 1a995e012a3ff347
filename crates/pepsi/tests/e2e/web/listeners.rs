//! Sockets, limits and reloads of the web listener.

use crate::support::{Fetch, Fetched, TestResult, TestServer, TestServerBuilder, wait_until};

fn web(more: &str) -> TestServerBuilder {
    let base = "[stage-init]\nPROGRAM = hold\n[pepsi-web-listener-http]";
    TestServer::builder().config(base).config(more)
}

fn connect(server: &TestServer) -> TestResult<Fetch> {
    Fetch::connect(server.web_address("http")?)
}

fn get(server: &TestServer, path: &str) -> TestResult<Fetched> {
    connect(server)?.send(&format!("GET {path}"), &[], "")
}

#[test]
fn pages_answer_on_every_kind_of_socket_with_and_without_the_prefix() -> TestResult {
    let server = web("
        [pepsi]
        PUBLIC_URL = https://example.org/mail/
        [pepsi-web-listener-https]
        MODE = tls
        CERT_FILE = cert.pem
        KEY_FILE = key.pem
        [pepsi-web-listener-proxy]
        LISTEN = unix:web.sock
    ")
    .start()?;

    let missing = get(&server, "/mailstyle.css")?;
    assert_eq!(missing.status, 404);
    assert!(
        missing.text().replace("&#x2f;", "/").contains("/mail/style.css"),
        "{}",
        missing.text()
    );
    assert!(missing.header("Content-Security-Policy").starts_with("default-src 'none'"));
    assert_eq!(missing.header("Strict-Transport-Security"), "");

    let secure = Fetch::connect(server.web_address("https")?)?.with_tls()?;
    let style = secure.send("GET /mail/style.css", &[], "")?;
    assert_eq!(style.status, 200);
    assert_eq!(style.header("Strict-Transport-Security"), "max-age=31536000");
    let local = Fetch::connect_unix(&server.path("web.sock"))?.send("GET /style.css", &[], "")?;
    assert_eq!(local.body, style.body);
    Ok(())
}

#[test]
fn requests_and_connections_are_bounded() -> TestResult {
    let mut server = web("[pepsi-web]\nMAX_REQUEST_SIZE = 10\nREQUEST_TIMEOUT = 3s").start()?;
    assert_eq!(connect(&server)?.send("POST /", &[], "eleven long")?.status, 413);
    let unfinished = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5\r\n\r\nx";
    assert_eq!(connect(&server)?.send_raw(unfinished)?.status, 408);
    let endless = format!("{:x<1$}", "GET / HTTP/1.1\r\nLong: ", 32 << 10);
    assert_eq!(connect(&server)?.send_raw(&endless)?.status, 431);

    server.configure("[pepsi-web]\n!REQUEST_TIMEOUT\nMAX_CONNECTIONS_PER_CLIENT = 1")?;
    server.restart()?;
    // Connections that arrive together are seated in any order, so a round can go the other way.
    let mut silent = Vec::new();
    wait_until("a refusal", || {
        silent.push(connect(&server)?);
        Ok(get(&server, "/").is_err())
    })?;
    drop(silent);
    wait_until("a free seat", || Ok(get(&server, "/").is_ok()))
}

#[test]
fn a_reload_adds_and_removes_listeners() -> TestResult {
    let mut server = web("").start()?;
    let old = server.web_address("http")?;
    server.configure("![pepsi-web-listener-http]\n[pepsi-web-listener-new]")?;
    server.reload()?;
    server.wait_for_log("the configuration is reloaded")?;
    assert!(Fetch::connect(old).is_err());
    let new = Fetch::connect(server.web_address("new")?)?;
    assert_eq!(new.send("GET /style.css", &[], "")?.status, 200);
    server.stop()
}

#[test]
fn mistakes_are_named() -> TestResult {
    for (mistake, complaint) in [
        ("[pepsi]\nPUBLIC_URL = mx.example.org", "is not a URL like https://"),
        ("[pepsi-web-listener-http]\nMODE = tls", "tls needs a CERT_FILE"),
        ("[pepsi-web-listener-http]\nPROXY_FROM = 0.0.0.0/0", "pose as anyone"),
        ("![pepsi-web-listener-http]", "there is no [pepsi-web-listener-NAME] section"),
    ] {
        let said = web(mistake).build()?.run_failing(&["web"])?;
        assert!(said.contains(complaint), "{said}");
    }
    Ok(())
}
