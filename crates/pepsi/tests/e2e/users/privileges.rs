//! Giving up root, and what is still possible afterwards.

use super::*;

const DELIVERING: &str = "[stage-init]\nPROGRAM = relay-to-maildir\nMAILDIR = {home}/Maildir";

#[test]
fn only_the_helper_stays_root_and_it_dies_with_the_server() -> TestResult {
    let Some(mut server) = started(DELIVERING)? else { return Ok(()) };
    let mut helper = String::new();
    for thread in fs::read_dir(format!("/proc/{}/task", server.pid()?))? {
        let thread = thread?.path();
        let status = fs::read_to_string(thread.join("status"))?;
        for line in ["Uid:\t801\t801\t801\t801", "Groups:\t801 \n", "CapPrm:\t0000000000000000"] {
            assert!(status.contains(line), "{status}");
        }
        helper += &fs::read_to_string(thread.join("children"))?;
    }
    assert!(is_running(&helper));
    server.kill()?;
    wait_until("the helper to end", || Ok(!is_running(&helper)))
}

#[test]
fn commands_run_by_root_leave_no_file_of_roots() -> TestResult {
    let Some(server) = host(DELIVERING)? else { return Ok(()) };
    server.run(&["dkim", "generate", "--algorithm", "ed25519"])?;
    server.make_database()?;
    server.run(&["queue", "list"])?;
    let files = files_in(&server.path("data"))?;
    assert!(files.len() >= 2);
    for file in files {
        assert_eq!(owner(&file)?, PEPSI, "{}", file.display());
    }
    give(&server.path("data"), 0, 0o700)?;
    assert!(server.run_failing(&["serve"])?.contains("chown -R pepsi:"));
    Ok(())
}

#[test]
fn accounts_are_imported_from_a_file_that_only_root_can_read() -> TestResult {
    let Some(server) = host(DELIVERING)? else { return Ok(()) };
    server.write_file("shadow", "ann:{PLAIN}tall green window\n")?;
    let output = server.run(&["user", "import", &server.path("shadow").to_string_lossy()])?;
    assert_eq!(output, "Imported 1 account(s).\n");
    assert_eq!(owner(server.path("data/pepsi.sqlite"))?, PEPSI);
    Ok(())
}

#[test]
fn a_reload_reads_roots_files_again_but_gains_nothing() -> TestResult {
    let tls = "[pepsi-ingress-listener-mx]\nMODE = tls\nCERT_FILE = cert.pem\nKEY_FILE = key.pem";
    let Some(mut server) = started(&format!("{DELIVERING}\n{tls}"))? else { return Ok(()) };
    let renewed = TestCa::trusted().issue(&["mx.example.org", "localhost", "127.0.0.1"])?;
    server.write_file("cert.pem", renewed.certificate_pem)?;
    server.write_file("key.pem", &renewed.key_pem)?;
    server.wait_for_log("the new certificate in")?;
    server.reload()?;
    server.wait_for_log("the configuration is reloaded")?;

    server.write_file("other.pem", &renewed.key_pem)?;
    server.configure("[pepsi-ingress-listener-mx]\nKEY_FILE = other.pem")?;
    server.reload()?;
    server.wait_for_log("a further file that only root can read needs a restart")?;

    server.configure(&format!("{tls}\n[stage-init]\nUSER = www"))?;
    server.reload()?;
    server.wait_for_log("the users that stages act as change only at a restart")?;

    server.configure("[stage-init]\n!USER")?;
    fs::rename(server.path("key.pem"), server.path("pepsi/key.pem"))?;
    std::os::unix::fs::symlink("pepsi/other.pem", server.path("key.pem"))?;
    std::os::unix::fs::symlink("../other.pem", server.path("pepsi/other.pem"))?;
    server.reload()?;
    server.wait_for_log("others can change it or a folder above it")?;

    server.send("ada@far.test", &["ann@example.org"], HELLO)?;
    server.maildir("ann/Maildir").wait_for_message().map(drop)
}

#[test]
fn root_without_user_warns_and_delivers() -> TestResult {
    let Some(server) = started(&format!("{DELIVERING}\n[pepsi]\n!USER"))? else { return Ok(()) };
    server.wait_for_log("running as root")?;
    server.send("ada@far.test", &["ann@example.org"], HELLO)?;
    server.maildir("ann/Maildir").wait_for_message()?;
    assert_eq!(owner(server.path("ann/Maildir"))?, ANN);
    Ok(())
}

#[test]
fn started_by_a_user_it_acts_only_as_that_user() -> TestResult {
    let config = format!("{DELIVERING}\n[pepsi]\n!USER\nDATA_DIR = ann/data");
    let Some(mut server) = host(&config)? else { return Ok(()) };
    give(&server.path("pepsi.conf"), 0, 0o644)?;
    let as_ann = "&& exec setpriv --reuid ann --regid ann --init-groups";
    server.write_file("wrapper", WRAPPER.replace("&& exec", as_ann))?;
    server.start()?;
    server.send("ada@far.test", &["ann@example.org", "bob@example.org"], HELLO)?;

    server.wait_for_log("cannot act as bob: Pepsi was not started as root")?;
    assert_eq!(server.wait_for_row(|row| row.status == "paused")?.rcpt_to, ["bob@example.org"]);
    server.maildir("ann/Maildir").wait_for_message().map(drop)
}

#[test]
fn init_gives_the_user_the_data_and_keeps_the_configuration() -> TestResult {
    let Some(server) = host("")? else { return Ok(()) };
    fs::remove_file(server.path("pepsi.conf"))?;
    let init = "init example.org --postmaster ada@example.org --self-signed --user pepsi";
    server.run(&Vec::from_iter(init.split(' ')))?;

    let key = files_in(&server.path("data/dkim"))?.remove(0);
    for file in [server.path("data"), server.path("data/pepsi.sqlite"), key] {
        assert_eq!(owner(&file)?, PEPSI, "{file:?}");
    }
    assert_eq!((owner(server.path("pepsi.conf"))?, owner(server.path("aliases"))?), (0, 0));
    Ok(())
}
