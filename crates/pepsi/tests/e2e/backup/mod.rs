//! `pepsi backup`, `restore` and `migrate`.

mod damage;
mod migrate;
mod places;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use crate::support::*;

on_both_engines!(a_backup_under_load_is_delivered_from_the_other_engine);

const ADA: &str = "ada@example.org";
const BO: &str = "bo@far.test";
const HOLD: &str = "[stage-init]\nPROGRAM = hold\nNEXT_STAGE = out\n[stage-out]\nPROGRAM = discard";

fn holding(engine: Engine) -> TestServerBuilder {
    TestServer::builder().engine(engine).config(HOLD)
}

/// Gives the backup's path.
fn back_up(server: &TestServer) -> TestResult<String> {
    let file = server.path("backup.tar").display().to_string();
    server.run(&["backup", &file]).map(|_| file)
}

/// Several chunks and batches long, and not UTF-8.
fn large_message() -> Vec<u8> {
    let line = |number| [format!("{number:0900}").as_bytes(), b"\xE9\r\n"].concat();
    b"Subject: large\r\n\r\n".iter().copied().chain((0..3000).flat_map(line)).collect()
}

/// Makes Ada a key, and encrypts `mail` to it.
fn encrypt_to_new_key(server: &TestServer) -> TestResult<String> {
    let gpg = Gpg::new()?;
    server.run(&["keys", "generate", ADA])?;
    gpg.import(server.run(&["keys", "export", ADA])?)?;
    gpg.encrypt(&[ADA], None, "mail")
}

fn assert_key_decrypts(server: &TestServer, ciphertext: &str) -> TestResult {
    let gpg = Gpg::new()?;
    gpg.import(server.run(&["keys", "export", "--secret", ADA])?)?;
    assert_eq!(gpg.decrypt(ciphertext)?.data, b"mail");
    Ok(())
}

fn a_backup_under_load_is_delivered_from_the_other_engine(engine: Engine) -> TestResult {
    let (old, remote) = (holding(engine).start()?, FakeMx::start()?);
    let ciphertext = encrypt_to_new_key(&old)?;
    old.send(ADA, &[BO], large_message())?;

    let (is_done, (accepted, progress)) = (&AtomicBool::new(false), mpsc::channel());
    let address = old.address("mx")?;
    let (file, before, last_id) = thread::scope(|scope| -> TestResult<_> {
        let load = scope.spawn(move || -> TestResult<String> {
            let (mut client, mut number) = (Client::connect(address)?.hello()?, 0);
            loop {
                let id = client.send(ADA, &[BO], format!("Subject: {number}\n\n{number}\n"))?;
                accepted.send(())?;
                number += 1;
                if is_done.load(Ordering::Relaxed) {
                    return Ok(id);
                }
            }
        });
        let before = progress.iter().take(10).count();
        let file = back_up(&old);
        is_done.store(true, Ordering::Relaxed);
        Ok((file?, before, load.join().expect("the sender panicked")?))
    })?;
    assert_eq!(fs::metadata(&file)?.mode() & 0o777, 0o600);

    let other = if engine == Engine::Sqlite { Engine::Postgres } else { Engine::Sqlite };
    let mut new = holding(other).config("![stage-out]").config(remote.stage("out")).build()?;
    new.make_database()?;
    new.run(&["restore", &file])?;
    new.start()?;
    let rows = new.wait_for_queue(|rows| rows.iter().all(|row| row.status == "paused"))?;
    new.run(&["queue", "release", "--all"])?;

    let (large, small): (Vec<_>, Vec<_>) =
        remote.wait_for_messages(rows.len())?.into_iter().partition(|it| it.bytes.len() > 100_000);
    assert!(large[0].bytes.ends_with(&large_message()));
    let bodies = BTreeSet::from_iter(small.iter().map(|mail| mail.body().to_vec()));
    assert_eq!(bodies, (0..small.len()).map(|it| format!("{it}\r\n").into_bytes()).collect());
    assert!(small.len() >= before);
    assert!(new.send(ADA, &[BO], "\n")?.parse::<u64>()? > last_id.parse::<u64>()?);
    assert_key_decrypts(&new, &ciphertext)
}

#[test]
fn a_bare_machine_gets_the_configuration_and_its_files_through_a_pipe() -> TestResult {
    let long_name = format!("{}/aliases", "tables".repeat(20));
    let named = format!(
        "[stage-init]\nNEXT_STAGE = names\n[stage-names]\nPROGRAM = aliases\nFILE = {long_name}
        NEXT_STAGE = out
        [pepsi-ingress-listener-mx]\nMODE = starttls\nCERT_FILE = cert.pem\nKEY_FILE = key.pem"
    );
    let old = holding(Engine::Sqlite).config(named).file(&long_name, "root: ada\n").start()?;
    let id = old.send(ADA, &[BO], "Subject: kept\n\n")?;
    let new = holding(Engine::Sqlite).build()?;
    fs::remove_file(new.path("pepsi.conf"))?;
    fs::remove_file(new.path("key.pem"))?;

    let mut backup = old.command(&["backup", "-"]).stdout(Stdio::piped()).spawn()?;
    let restore =
        new.command(&["restore", "-"]).stdin(backup.stdout.take().expect("piped")).output()?;
    assert!(backup.wait()?.success() && restore.status.success(), "{restore:?}");

    for name in ["pepsi.conf", "key.pem", &long_name] {
        assert_eq!(fs::read(new.path(name))?, fs::read(old.path(name))?, "{name}");
    }
    assert_eq!(fs::metadata(new.path("key.pem"))?.mode() & 0o777, 0o600);
    assert_eq!(fs::read(new.path("cert.pem.restored"))?, fs::read(old.path("cert.pem"))?);
    assert!(String::from_utf8(restore.stderr)?.contains("cert.pem is kept"));
    assert_eq!(new.queue()?[0].id, id);
    Ok(())
}

#[test]
fn root_backs_up_and_restores_for_the_user() -> TestResult {
    if !nix::unistd::geteuid().is_root() {
        eprintln!("skipped: this needs root");
        return Ok(());
    }
    let build = || -> TestResult<TestServer> {
        let server = holding(Engine::Sqlite).config("[pepsi]\nUSER = nobody").build()?;
        output_of(program("chmod")?.arg("711").arg(server.path("")))?;
        Ok(server)
    };
    let (old, new) = (build()?, build()?);
    old.run(&["keys", "generate", ADA])?;
    let file = back_up(&old)?;
    new.run(&["restore", &file])?;

    let owner = |name: &str| fs::metadata(new.path(name)).map(|it| it.uid() != 0).ok();
    let owners = [file.as_str(), "pepsi.conf.restored", "data/pepsi.sqlite", "data/secrets/keys.1"];
    assert_eq!(owners.map(owner), [false, false, true, true].map(Some));
    new.run(&["keys", "export", "--secret", ADA]).map(drop)
}

#[test]
fn only_a_terminal_is_shown_progress() -> TestResult {
    let server = holding(Engine::Sqlite).file("senders", "a@far.test\nb@far.test\n").build()?;
    server.make_database()?;
    let file = server.path("senders").display().to_string();
    let import = || server.command(&["whitelist", "import", ADA, &file]);
    assert_eq!(import().output()?.stderr, b"");

    let terminal = nix::pty::openpty(None, None)?;
    output_of(import().env("TERM", "xterm").stderr(terminal.slave))?;
    let expected = "\r\x1b[Kimporting senders: 2 of 2 (100%)\r\x1b[K";
    let mut shown = vec![0; expected.len()];
    File::from(terminal.master).read_exact(&mut shown)?;
    assert_eq!(String::from_utf8(shown)?, expected);
    Ok(())
}
