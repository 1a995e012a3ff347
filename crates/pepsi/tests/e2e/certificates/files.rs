//! Certificates that another program renews.

use super::*;
use crate::support::TestCa;

#[test]
fn changed_files_are_taken_up_once_they_are_whole_and_match() -> TestResult {
    let files = "CERT_FILE = cert.pem\nKEY_FILE = key.pem";
    let web = format!("{files}\n[pepsi-web-listener-https]\nMODE = tls\n{files}");
    let server = server().config(web).start()?;
    let root = server.path("ca.pem");
    let old = trusted_on_smtp(&server, &root, "")?;
    let new = TestCa::trusted().issue_until(&[MX], 2099)?;

    server.write_file("cert.pem", &new.certificate_pem[..200])?;
    server.wait_for_log("cert.pem is damaged: it is cut short")?;
    assert_eq!(trusted_on_smtp(&server, &root, "")?, old);

    server.write_file("cert.pem", &new.certificate_pem)?;
    let warning = server.wait_for_log("key.pem does not fit")?;
    assert!(warning.contains("the old certificate stays in use"), "{warning}");
    assert_eq!(trusted_on_smtp(&server, &root, "")?, old);

    server.write_file("key.pem", &new.key_pem)?;
    let renewed = trusted_on_smtp(&server, &root, &old)?;
    assert!(new.certificate_pem.contains(&renewed));
    assert_eq!(shown(server.web_address("https")?, &[])?, Some(renewed));
    assert_eq!(server.log().matches("does not fit").count(), 1);

    let table = server.run(&["certificates", "list"])?;
    let row = format!("{MX}  {}  2099-01-01T00:00:00Z  -", server.path("cert.pem").display());
    assert_eq!(table.lines().skip(1).collect::<Vec<_>>(), [row]);
    Ok(())
}
