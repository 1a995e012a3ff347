//! Our own MTA-STS policy, as another Pepsi fetches and obeys it.

use super::*;
use crate::support::{Dns, Fetch, TestCa};

const HELLO: &str = "Subject: hello\n\nHi.\n";

#[test]
fn another_server_obeys_our_policy() -> TestResult {
    let dns = Dns::start(
        "example.org MX 10 mx.example.org\nmx.example.org A 127.0.0.1
         _mta-sts.example.org TXT \"v=STSv1; id=1\"\nmta-sts.example.org A 127.0.0.1",
    )?;
    let identity = TestCa::trusted().issue(&[MX, "mta-sts.example.org"])?;
    let ours = "CERT_FILE = both.pem\n[pepsi-web-listener-https]\nMODE = tls\nCERT_FILE = both.pem
                [pepsi-mta-sts]\nMODE = enforce";
    let pem = identity.certificate_pem + &identity.key_pem;
    let mut near = server().file("both.pem", pem).config(ours).start()?;
    let theirs = format!(
        "[pepsi]\nHOSTNAME = mx.far.test\nDOMAINS = far.test\nALLOW_PRIVATE_TARGETS = yes
         [pepsi-http]\nCA_FILE = ca.pem\nHTTPS_PORT = {}
         [stage-init]\nPROGRAM = relay-to-internet\nPORT = {}\nCA_FILE = ca.pem",
        near.web_address("https")?.port(),
        near.address("mx")?.port()
    );
    let far = || TestServer::builder().config(dns.config()).config(&theirs).start();

    let sender = far()?;
    sender.send("bo@far.test", &["ada@example.org"], HELLO)?;
    sender.wait_for_empty_queue()?;
    assert_eq!(near.queue()?.len(), 1);
    let sessions = sender.sql("SELECT policy, failure FROM tls_session")?.concat();
    assert!(sessions.contains("mode: enforce") && sessions.ends_with("|null"), "{sessions}");

    near.configure("[pepsi-mta-sts]\nMX = other.example.org")?;
    near.reload()?;
    near.wait_for_log("the configuration is reloaded")?;
    let sender = far()?;
    sender.send("bo@far.test", &["ada@example.org"], HELLO)?;
    let error = sender.wait_for_row(|row| row.status == "paused")?.state["last_error"].to_string();
    assert!(error.contains("MTA-STS"), "{error}");
    Ok(())
}

#[test]
fn the_policy_is_served_only_under_the_names_of_our_domains() -> TestResult {
    let policy = "MODE = plain\n[pepsi-web-listener-proxy]
                  [pepsi-mta-sts]\nMODE = testing\nMAX_AGE = 1d\nMX = MX.example.org, *.pool.test";
    let mut server = server().config(policy).start()?;
    let address = server.web_address("proxy")?;
    let get = |host: &str| {
        let request = format!("GET /.well-known/mta-sts.txt HTTP/1.1\r\nHost: {host}\r\n\r\n");
        Fetch::connect(address)?.send_raw(&request)
    };

    let answer = get("MTA-STS.Example.org:443")?;
    let text = "version: STSv1\r\nmode: testing\r\nmx: *.pool.test\r\nmx: mx.example.org\r\n\
                max_age: 86400\r\n";
    assert_eq!(answer.text(), text);
    assert!(answer.header("Content-Type").starts_with("text/plain"));
    for host in ["example.org", "mta-sts.far.test", "mta-sts.sub.example.org", ""] {
        assert_eq!(get(host)?.status, 404, "{host}");
    }

    server.configure("![pepsi-mta-sts]")?;
    server.reload()?;
    server.wait_for_log("the configuration is reloaded")?;
    assert_eq!(get("mta-sts.example.org")?.status, 404);
    Ok(())
}
