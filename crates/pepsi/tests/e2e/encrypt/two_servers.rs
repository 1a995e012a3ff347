//! Two Pepsi servers as each other's correspondent.

use super::*;

on_both_engines!(two_servers_that_never_met_exchange_valid_encrypted_mail);
/// Each finds the other's key in the other's own Web Key Directory.
fn two_servers_that_never_met_exchange_valid_encrypted_mail(engine: Engine) -> TestResult {
    let dns = Dns::start("openpgpkey.example.org. A 127.0.0.1\nopenpgpkey.far.test. A 127.0.0.1")?;
    let identity = TestCa::trusted().issue(&["openpgpkey.example.org", "openpgpkey.far.test"])?;
    let ports =
        [(); 4].map(|()| ReservedPort::new()).into_iter().collect::<TestResult<Vec<_>>>()?;
    let site = |domain: &str, own: usize, other: usize| {
        let config = format!(
            "[pepsi]\nDOMAINS = {domain}\nHOSTNAME = mx.{domain}\nALLOW_PRIVATE_TARGETS = yes
             [pepsi-http]\nCA_FILE = ca.pem\nHTTPS_PORT = {}
             [pepsi-web-listener-wkd]\nLISTEN = {}\nMODE = tls\nCERT_FILE = wkd.pem
             [pepsi-ingress-listener-public]\nLISTEN = {}
             [stage-init]\nPROGRAM = route\nLOCAL_STAGE = open\nREMOTE_STAGE = seal
             [stage-seal]\nPROGRAM = encrypt\nGENERATE_IDENTITY = yes\nNEXT_STAGE = out
             [stage-out]\nPROGRAM = relay-to-smarthost\nHOST = 127.0.0.1\nPORT = {}\nTLS = none
             [stage-open]\nPROGRAM = decrypt\nNEXT_STAGE = inbox\n[stage-inbox]\nPROGRAM = hold",
            ports[other].port(),
            ports[own].address(),
            ports[own + 1].address(),
            ports[other + 1].port()
        );
        let pem = identity.certificate_pem.clone() + &identity.key_pem;
        TestServer::builder()
            .engine(engine)
            .file("wkd.pem", pem)
            .config(dns.config())
            .config(config)
            .start()
    };
    let (near, far) = (site("example.org", 0, 2)?, site("far.test", 2, 0)?);

    // Bo has no key until he has written once.
    near.send(ADA, &[BO], LETTER)?;
    assert_eq!(take(&far, 1)?[0].0.get("encrypted"), None);
    let reply = "From: bo@far.test\nTo: ada@example.org\nSubject: yes\n\nAt noon.\n";
    far.send(BO, &[ADA], reply)?;
    let answered = take(&near, 1)?;
    near.send(ADA, &[BO], LETTER)?;
    let (state, message) = &take(&far, 1)?[0];

    assert_eq!(answered[0].0["encrypted"], true);
    assert_eq!(answered[0].0["crypto"]["in"]["signature"]["status"], "valid");
    assert_eq!((&state["encrypted"], &state["signature_verified"]), (&json!(true), &json!(true)));
    assert_eq!(state["crypto"]["in"]["signature"]["status"], "valid");
    assert!(message.contains("plans") && message.contains("at noon."), "{message}");
    Ok(())
}
