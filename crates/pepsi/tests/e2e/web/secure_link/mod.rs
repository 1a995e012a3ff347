//! The secure link, from submission to reply.

mod browser;
mod limits;

use anyhow::{Context, ensure};
use data_encoding::BASE64;
use serde_json::json;

use crate::support::{
    Delivery, Engine, FakeMx, Fetch, Fetched, STRANGER, TestResult, TestServer, on_both_engines,
};

const LETTER: &str = "From: Ada <ada@example.org>\nTo: bo@far.test\nBcc: cy@far.test\n\
    Subject: Quarterly figures\nMessage-ID: <figures@example.org>\n\nThe takeover is on Monday.\n";

/// A server whose mail all ends at `remote`.
struct Gateway {
    server: TestServer,
    remote: FakeMx,
}

/// What one recipient has been given.
struct Invitation {
    path: String,
    passcode: String,
}

impl Gateway {
    fn start(engine: Engine, options: &str) -> TestResult<Self> {
        let remote = FakeMx::start()?;
        let mut server = TestServer::builder()
            .engine(engine)
            .config(remote.stage("out"))
            .config(
                "[pepsi-web-listener-http]\n[stage-init]\nPROGRAM = encrypt\nON_NO_KEY = secure-link\nNEXT_STAGE = out\nDISCOVER = no",
            )
            .config(options)
            .build()?;
        let address = server.web_address("http")?;
        server.configure(&format!("[pepsi]\nPUBLIC_URL = http://{address}/mail"))?;
        server.start()?;
        Ok(Self { server, remote })
    }

    /// Submits a message from ada@example.org, and reads the notices.
    fn submit<const N: usize>(&self, to: [&str; N], message: &str) -> TestResult<[Invitation; N]> {
        self.server.send("ada@example.org", &to, message)?;
        let notices: Vec<_> =
            (0..=N).map(|_| self.remote.next_message()).collect::<Result<_, _>>()?;
        let text_for = |address: &str| {
            let notice = notices.iter().find(|notice| notice.rcpt_to == [address]);
            text_of(notice.with_context(|| format!("no notice for {address}"))?)
        };
        let passcodes = text_for("ada@example.org")?;
        let invitation = |recipient: &str| {
            let notice = text_for(recipient)?;
            let path = notice.lines().find_map(|line| Some(&line[line.find("/mail/link/")?..]));
            let line = passcodes.lines().find(|line| line.ends_with(&format!(" for {recipient}")));
            let passcode = line.and_then(|line| line.split_whitespace().next());
            let (path, passcode) = (path.context("no link")?, passcode.context("no passcode")?);
            ensure!(!notice.contains(passcode) && !passcodes.contains(path), "halves together");
            Ok(Invitation { path: path.into(), passcode: passcode.into() })
        };
        let invitations: Vec<_> = to.into_iter().map(invitation).collect::<TestResult<_>>()?;
        invitations.try_into().ok().context("one for each")
    }

    fn get(&self, path: &str, cookie: &str) -> TestResult<Fetched> {
        self.request(&format!("GET {path}"), cookie, "")
    }

    fn request(&self, request: &str, cookie: &str, form: &str) -> TestResult<Fetched> {
        let fields =
            ["Content-Type: application/x-www-form-urlencoded", &format!("Cookie: {cookie}")];
        Fetch::connect(self.server.web_address("http")?)?.send(request, &fields, form)
    }

    fn guess(&self, link: &Invitation, passcode: &str) -> TestResult<Fetched> {
        self.request(&format!("POST {}", link.path), "", &format!("passcode={passcode}"))
    }

    /// Gives the cookie.
    fn unlock(&self, link: &Invitation) -> TestResult<String> {
        let answer = self.guess(link, &link.passcode)?;
        ensure!(answer.status == 303, "{}", answer.text());
        Ok(answer.header("Set-Cookie").split(';').next().unwrap_or_default().into())
    }

    fn links(&self) -> TestResult<Vec<serde_json::Value>> {
        self.server.run_json(&["link", "list", "--json"])
    }
}

fn text_of(delivery: &Delivery) -> TestResult<String> {
    let parsed = mail_parser::MessageParser::new().parse(&delivery.mail.bytes);
    Ok(parsed.as_ref().and_then(|mail| mail.body_text(0)).context("no text")?.into())
}

/// A message of one text part, and attachments with these `Content-Disposition` parameters.
fn with_files(header: &str, (kind, text): (&str, &str), files: &[(&str, &[u8])]) -> String {
    let mut message = format!(
        "From: Ada <ada@example.org>\nTo: bo@far.test\n{header}\n\
         Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/{kind}\n\n{text}\n"
    );
    for (parameters, bytes) in files {
        message += &format!(
            "--b\nContent-Type: text/html\nContent-Disposition: attachment; {parameters}\n\
             Content-Transfer-Encoding: base64\n\n"
        );
        message.extend(bytes.chunks(57).map(|line| BASE64.encode(line) + "\n"));
    }
    message + "--b--\n"
}

on_both_engines!(each_recipient_needs_their_own_two_halves, large_files_come_back_whole);

fn each_recipient_needs_their_own_two_halves(engine: Engine) -> TestResult {
    let gateway = Gateway::start(engine, "")?;
    let [bo, cy] = gateway.submit(["bo@far.test", "cy@far.test"], LETTER)?;
    let is_telling =
        |text: &str| ["takeover", "Quarterly", "ada@"].iter().any(|it| text.contains(it));

    let before = gateway.links()?;
    let form = gateway.get(&bo.path, "")?;
    assert!(form.status == 200 && !is_telling(&form.text()), "{}", form.text());
    assert_eq!(gateway.get(&format!("{}/file/0", bo.path), "")?.status, 303);
    assert_eq!(gateway.links()?, before);

    assert_eq!(gateway.guess(&bo, &cy.passcode)?.status, 403);
    let cookie = gateway.unlock(&bo)?;
    let page = gateway.get(&bo.path, &cookie)?.text();
    assert!(page.contains("The takeover is on Monday.") && !page.contains("cy@"), "{page}");
    assert!(!is_telling(&gateway.get(&cy.path, &cookie)?.text()));

    gateway.server.wait_for_empty_queue()?;
    let tables = ["secure_link", "history", "body_chunk"].map(|it| format!("SELECT * FROM {it}"));
    let mut kept = gateway.server.log() + &gateway.server.run(&["trace", "bo@far.test"])?;
    assert!(kept.contains(before[0]["id"].as_str().context("no id")?), "{kept}");
    for select in tables {
        kept.extend(gateway.server.sql(&select)?);
    }
    for secret in
        [&bo.path["/mail/link/".len()..], &bo.passcode, &bo.passcode.replace('-', ""), "takeover"]
    {
        let hex: String = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
        assert!(!kept.contains(secret) && !kept.contains(&hex), "{secret} is kept");
    }
    Ok(())
}

fn large_files_come_back_whole(engine: Engine) -> TestResult {
    let gateway = Gateway::start(engine, "")?;
    let mut large = vec![0; 2_500_000];
    fastrand::fill(&mut large);
    let files: [(_, &[u8]); 3] =
        [("filename=a", b"small"), ("filename=b", &large), ("filename=c", b"")];
    let [bo] =
        gateway.submit(["bo@far.test"], &with_files("Subject: big", ("plain", "Hi"), &files))?;

    let cookie = gateway.unlock(&bo)?;
    for (number, (_, bytes)) in files.iter().enumerate() {
        assert!(gateway.get(&format!("{}/file/{number}", bo.path), &cookie)?.body == *bytes);
    }
    assert_eq!(gateway.get(&format!("{}/file/3", bo.path), &cookie)?.status, 404);
    gateway.server.wait_for_empty_queue()?;
    assert_eq!(gateway.server.sql("SELECT MAX(LENGTH(data)) FROM body_chunk")?, ["262144"]);
    Ok(())
}

#[test]
fn a_stranger_gets_no_link_made() -> TestResult {
    let gateway = Gateway::start(Engine::Sqlite, "")?;
    gateway.server.connect_from(STRANGER)?.hello()?.send(
        "bo@far.test",
        &["ada@example.org"],
        LETTER,
    )?;
    assert!(gateway.remote.next_message()?.mail.text().contains("takeover"));
    assert!(gateway.links()?.is_empty());
    Ok(())
}

#[test]
fn the_state_tells_of_the_link_and_holds_no_secret() -> TestResult {
    let gateway = Gateway::start(
        Engine::Sqlite,
        "NEXT_STAGE = held\n[stage-held]\nPROGRAM = hold\nNEXT_STAGE = out",
    )?;
    gateway.server.send("ada@example.org", &["bo@far.test"], LETTER)?;
    let row =
        gateway.server.wait_for_row(|row| row.stage == "held" && row.rcpt_to == ["bo@far.test"])?;
    let state = row.state.to_string();
    let outcome = &row.state["crypto"]["out"]["recipients"]["bo@far.test"]["outcome"];
    assert_eq!(outcome, &json!("secure-link"), "{state}");
    assert!(!state.contains("/link/"), "{state}");
    Ok(())
}

#[test]
fn links_need_a_public_url() -> TestResult {
    let mut gateway = Gateway::start(Engine::Sqlite, "")?;
    gateway.server.configure("[pepsi]\n!PUBLIC_URL")?;
    let said = gateway.server.run_failing(&["config", "check"])?;
    assert!(said.contains("ON_NO_KEY: secure-link needs PUBLIC_URL"), "{said}");
    Ok(())
}

#[test]
fn the_notice_and_the_page_name_the_organisation_in_the_readers_language() -> TestResult {
    let gateway = Gateway::start(Engine::Sqlite, "[pepsi]\nORGANISATION = Acme")?;
    let [bo] = gateway.submit(["bo@far.test"], &format!("Content-Language: de-DE\n{LETTER}"))?;
    let notices = gateway.remote.messages();
    let notice = notices.iter().find(|it| it.rcpt_to == ["bo@far.test"]).context("no notice")?;
    assert_eq!(notice.header("Subject").as_deref(), Some("Vertrauliche Nachricht von Ada (Acme)"));
    let text = text_of(notice)?;
    assert!(
        text.starts_with("Ada <ada@example.org> hat Ihnen") && !text.contains("Quarterly"),
        "{text}"
    );

    let fetch = Fetch::connect(gateway.server.web_address("http")?)?;
    let page = fetch.send(&format!("GET {}", bo.path), &["Accept-Language: fr"], "")?.text();
    assert!(page.contains("Ouvrir le message") && page.contains(">Acme<"), "{page}");
    Ok(())
}
