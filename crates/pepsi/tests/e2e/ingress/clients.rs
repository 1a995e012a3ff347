//! Mail from other people's programs.

use std::process::Command;

use super::STARTTLS;
use crate::support::{Engine, FakeMx, TestResult, TestServer, on_both_engines, output_of, program};

const SMTPLIB: &str = r#"
import smtplib, ssl, sys
from email.message import EmailMessage

message = EmailMessage()
message["From"], message["To"], message["Subject"] = "jörg@example.org", "bo@far.test", "smtplib"
message.set_content("Grüße\n.\n")
with smtplib.SMTP("127.0.0.1", int(sys.argv[1]), local_hostname="client.test") as client:
    context = ssl.create_default_context(cafile=sys.argv[2])
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    client.starttls(context=context)
    client.send_message(message)
"#;

on_both_engines!(mail_from_real_clients_arrives);

fn mail_from_real_clients_arrives(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let builder = TestServer::builder().engine(engine).config(STARTTLS);
    let server = builder.config(remote.stage("init")).start()?;
    let address = server.address("mx")?;
    let run = |command: &mut Command| output_of(command).and_then(|_| remote.next_message());

    let mail = run(program("swaks")?
        .args(["--server", &address.to_string(), "--helo", "client.test", "--pipeline"])
        .args(["--from", "ada@example.org", "--to", "bo@far.test", "--h-Subject", "swaks"]))?;
    assert_eq!(mail.header("Subject").as_deref(), Some("swaks"));

    let port = address.port().to_string();
    let mail = run(program("python3")?.args(["-c", SMTPLIB, &port]).arg(server.path("ca.pem")))?;
    assert_eq!(mail.mail_from, "jörg@example.org");
    assert_eq!(mail.body(), "Grüße\r\n.\r\n".as_bytes());
    assert!(mail.text().contains("with UTF8SMTPS id"), "{}", mail.text());

    run(program("smtp-source")?
        .args(["-d", "-s", "5", "-m", "50", "-l", "4096", "-M", "client.test"])
        .args(["-f", "ada@example.org", "-t", "bo@far.test", &address.to_string()]))?;
    server.wait_for_empty_queue()?;
    assert_eq!(remote.messages().len(), 52);
    Ok(())
}
