//! The console's second factor. Python's `hmac` makes the codes.

use std::fs;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};

use crate::support::*;

const TOTP: &str = "
import base64, hmac, struct, sys, time
step = int(time.time() + int(sys.argv[2])) // 30
mac = hmac.digest(base64.b32decode(sys.argv[1]), struct.pack('>Q', step), 'sha1')
print('%06d' % ((struct.unpack_from('>I', mac, mac[-1] & 15)[0] & 0x7fffffff) % 10**6), end='')";

fn site(engine: Engine) -> TestServerBuilder {
    TestServer::builder().engine(engine).config("[stage-init]\nPROGRAM = hold").config(CONSOLE)
}

fn start(engine: Engine) -> TestResult<TestServer> {
    let server = site(engine).start()?;
    server.add_user("ada", &[])?;
    server.add_user("root", &["--admin"])?;
    Ok(server)
}

/// What an app shows when its clock is `ahead` seconds ahead of the server's.
fn code_at(server: &TestServer, key: &str, ahead: i64) -> TestResult<String> {
    let clock = fs::read_to_string(server.path("clock")).unwrap_or_default();
    let ahead = clock.parse().unwrap_or(0) + ahead;
    output_of(program("python3")?.args(["-c", TOTP, key, &ahead.to_string()]))
}

/// One that has not been used.
fn next_code(server: &TestServer, key: &str) -> TestResult<String> {
    server.advance_clock(Duration::from_secs(60))?;
    code_at(server, key, 0)
}

/// Gives the key and the recovery codes.
fn set_up(server: &TestServer, api: &Api) -> TestResult<(String, Vec<String>)> {
    let begun = api.post("/second-factor/begin", &json!({ "password": CONSOLE_PASSWORD }))?;
    let key = begun["setup"]["key"].as_str().context("no key")?;
    let done = api.post("/second-factor/confirm", &json!({ "code": code_at(server, key, 0)? }))?;
    Ok((key.into(), serde_json::from_value(done["recovery_codes"].clone())?))
}

fn after_password(server: &TestServer, login: &str) -> TestResult<Session> {
    let visitor = Session::anonymous(server.console_address()?)?;
    let answer = visitor.post("/login", &[("login", login), ("password", CONSOLE_PASSWORD)])?;
    assert!(answer.header("Location").starts_with("/login/code"), "{}", answer.text());
    visitor.continued(&answer, "/login/code")
}

fn status_of_login(server: &TestServer, login: &str, code: &str) -> TestResult<u16> {
    Ok(after_password(server, login)?.post("/login/code", &[("code", code)])?.status)
}

on_both_engines!(a_login_needs_a_code_and_each_counts_once);
fn a_login_needs_a_code_and_each_counts_once(engine: Engine) -> TestResult {
    let server = start(engine)?;
    let (api, older) = (server.api("ada")?, server.log_in("ada")?);
    assert_eq!(api.send("POST", "/second-factor/begin", &json!({ "password": "x" }))?.0, 403);
    let begun = api.post("/second-factor/begin", &json!({ "password": CONSOLE_PASSWORD }))?;
    let unconfirmed = begun["setup"]["key"].as_str().context("no key")?;
    let late = json!({ "code": code_at(&server, unconfirmed, -120)? });
    assert_eq!(api.send("POST", "/second-factor/confirm", &late)?.0, 422);
    assert!(!server.log_in("ada")?.page("/second-factor")?.contains(&unconfirmed[..4]));

    let (key, recovery) = set_up(&server, &api)?;
    assert_eq!(older.get("/account")?.status, 303);
    assert_eq!(api.get("/second-factor")?["setup"], Value::Null);
    let waiting = after_password(&server, "ada")?;
    assert_eq!(waiting.get("/account")?.status, 303);
    let add = [("name", "phone"), ("password", CONSOLE_PASSWORD)];
    assert!(waiting.post("/app-passwords/add", &add)?.header("Location").starts_with("/login"));

    let code = next_code(&server, &key)?;
    for wrong in ["", "12345", "äöü", &code_at(&server, &key, 120)?] {
        assert_eq!(waiting.post("/login/code", &[("code", wrong)])?.status, 403, "{wrong}");
    }
    let spaced = format!("{} {}", &code[..3], &code[3..]);
    let answer = waiting.post("/login/code", &[("code", &spaced), ("back", "/account")])?;
    assert_eq!(answer.header("Location"), "/account");
    let session = waiting.continued(&answer, "/account")?;
    assert_eq!(waiting.get("/account")?.status, 303, "the cookie from before is worthless");
    let replay = after_password(&server, "ada")?.post("/login/code", &[("code", &code)])?;
    assert!(replay.status == 403 && replay.text().contains("has been used"));

    assert_eq!(status_of_login(&server, "ada", &recovery[0].to_uppercase())?, 303);
    assert_eq!(status_of_login(&server, "ada", &recovery[0])?, 403);
    assert_eq!(api.get("/second-factor")?["recovery_codes_left"], 9);

    let slow = after_password(&server, "ada")?;
    server.advance_clock(Duration::from_secs(660))?;
    let answer = slow.post("/login/code", &[("code", &recovery[1])])?;
    assert!(answer.header("Location").starts_with("/login?"));
    assert_eq!(session.get("/account")?.status, 200);
    let log = server.run(&["changes"])? + &server.log();
    assert!(log.contains("The second factor is on.") && !log.contains(&key));
    assert!(recovery.iter().all(|code| !log.contains(code)));
    Ok(())
}

on_both_engines!(guessing_codes_is_stopped);
fn guessing_codes_is_stopped(engine: Engine) -> TestResult {
    let mut server = start(engine)?;
    let (key, recovery) = set_up(&server, &server.api("ada")?)?;
    let wrong = code_at(&server, &key, -3600)?;
    let guesser = after_password(&server, "ada")?;
    let guess = || guesser.post("/login/code", &[("code", &wrong)]).map(|answer| answer.status);
    let mut judged = 0;
    for _ in 0..5 {
        let statuses = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(guess)).map(|it| it.join().ok().and_then(Result::ok))
        });
        judged += statuses.iter().filter(|status| **status == Some(403)).count();
    }
    assert_eq!(judged, 5);
    server.advance_clock(Duration::from_secs(60))?;
    assert_eq!(guess()?, 403);
    server.restart()?;
    assert_eq!(status_of_login(&server, "ada", &next_code(&server, &key)?)?, 429);
    assert_eq!(status_of_login(&server, "ada", &recovery[0])?, 303);
    assert_eq!(status_of_login(&server, "ada", &next_code(&server, &key)?)?, 303);
    Ok(())
}

#[test]
fn a_token_and_the_password_are_no_way_round_it() -> TestResult {
    let server = start(Engine::default())?;
    let (ada, root) = (server.api("ada")?, server.api("root")?);
    let (key, recovery) = set_up(&server, &ada)?;
    set_up(&server, &root)?;
    let password = CONSOLE_PASSWORD;
    let new = "a new long door";
    for (path, body, status) in [
        ("/app-passwords/add", json!({ "name": "x", "password": password }), 403),
        (
            "/account/password",
            json!({ "password": password, "new_password": new, "new_password_again": new }),
            403,
        ),
        ("/second-factor/begin", json!({ "password": password }), 422),
        ("/second-factor/remove", json!({ "password": password, "code": "none" }), 403),
        ("/second-factor/renew", json!({ "password": password, "code": "none" }), 403),
        ("/users/second-factors/reset", json!({ "login": "root" }), 403),
    ] {
        for api in [&ada, &root] {
            assert_eq!(api.send("POST", path, &body)?.0, status, "{path}");
        }
    }
    let code = next_code(&server, &key)?;
    ada.post("/app-passwords/add", &json!({ "name": "x", "password": password, "code": code }))?;
    let proof = json!({ "password": password, "code": recovery[0] });
    let renewed = ada.post("/second-factor/renew", &proof)?;
    assert_eq!(status_of_login(&server, "ada", &recovery[1])?, 403);
    let waiting = after_password(&server, "ada")?;
    let proof = json!({ "password": password, "code": renewed["recovery_codes"][0] });
    ada.post("/second-factor/remove", &proof)?;
    assert_eq!(waiting.get("/account")?.status, 303);
    server.log_in("ada").map(drop)
}

on_both_engines!(an_operator_demands_and_resets_it);
fn an_operator_demands_and_resets_it(engine: Engine) -> TestResult {
    let server = start(engine)?;
    let (ada, root) = (server.log_in("ada")?, server.log_in("root")?);
    server.run(&["user", "second-factor", "demand", "operators"])?;
    assert_eq!(ada.get("/account")?.status, 200);
    assert_eq!(root.get("/queue")?.header("Location"), "/second-factor");
    root.post("/tokens/create", &[("name", "way-round"), ("user", "root")])?;
    root.post("/users/second-factors/demand", &[("of", "nobody")])?;
    assert!(server.run_json(&["token", "list", "--json"])?.is_empty());
    assert!(server.run(&["user", "second-factor", "list"])?.contains("demanded of operators"));

    server.api("root")?.post("/users/second-factors/demand", &json!({ "of": "all" }))?;
    let api = server.api("ada")?;
    let add = json!({ "name": "x", "password": CONSOLE_PASSWORD });
    assert_eq!(api.send("POST", "/app-passwords/add", &add)?.0, 403);
    let (key, _) = set_up(&server, &api)?;
    let listed = server.run_json(&["user", "second-factor", "list", "--json"])?;
    assert_eq!(
        json!(listed),
        json!([{ "login": "ada", "active": true }, { "login": "root", "active": false }])
    );

    let waiting = after_password(&server, "ada")?;
    let answer = waiting.post("/login/code", &[("code", &next_code(&server, &key)?)])?;
    let ada = waiting.continued(&answer, "/account")?;
    server.run(&["user", "second-factor", "reset", "ada"])?;
    assert!(ada.get("/account")?.header("Location").starts_with("/login"));
    assert!(server.run(&["user", "second-factor", "reset", "ada"])?.contains("has no second"));
    Ok(())
}

on_both_engines!(it_outlives_renames_rotations_and_backups);
fn it_outlives_renames_rotations_and_backups(engine: Engine) -> TestResult {
    let old = start(engine)?;
    let (key, recovery) = set_up(&old, &old.api("ada")?)?;
    old.run(&["user", "rename", "ada", "eva"])?;
    old.run(&["user", "remove", "eva"])?;
    old.add_user("eva", &[])?;
    old.log_in("eva")?;
    old.run(&["secret", "rotate", "keys"])?;
    assert!(old.run(&["secret", "retire", "keys", "1"])?.contains("Second factors moved"));
    fs::remove_file(old.path("data/secrets/keys.1"))?;
    let file = old.path("backup.tar").display().to_string();
    old.run(&["backup", &file])?;

    let other = if engine == Engine::Sqlite { Engine::Postgres } else { Engine::Sqlite };
    let mut new = site(other).build()?;
    new.make_database()?;
    new.run(&["restore", &file])?;
    new.start()?;
    new.run(&["user", "restore", "eva", "ida"])?;
    assert_eq!(status_of_login(&new, "ida", &next_code(&new, &key)?)?, 303);

    // A lost secret opens no account.
    new.run(&["secret", "rotate", "keys"])?;
    fs::remove_file(new.path("data/secrets/keys.2"))?;
    assert!(new.run_failing(&["secret", "retire", "keys", "2"])?.contains("--discard-keys"));
    assert!(
        new.run(&["secret", "retire", "keys", "2", "--discard-keys"])?.contains("ida now needs")
    );
    assert_eq!(status_of_login(&new, "ida", &next_code(&new, &key)?)?, 403);
    assert_eq!(status_of_login(&new, "ida", &recovery[0])?, 303);
    Ok(())
}

#[test]
fn an_operator_sets_it_up_in_the_browser() -> TestResult {
    let server = start(Engine::default())?;
    set_up(&server, &server.api("ada")?)?;
    let browser = server.browse("root", "/users/second-factors")?;
    let visit = |path: &str| browser.open(&format!("http://{}{path}", server.console_address()?));
    browser.check_page("second-factors")?;
    browser.click("[aria-label='Reset ada']")?;
    browser.click(".question button")?;
    assert_eq!(browser.text("[role=status]")?, "Removed the second factor of ada.");
    browser.click("option[value=operators]")?;
    browser.type_into("#save", "\n")?;
    assert!(browser.text("#demand")?.contains("you need a second factor"));
    browser.check_page("second-factor-demanded")?;

    browser.type_into("[name=password]", &format!("{CONSOLE_PASSWORD}\n"))?;
    let key = browser.text("#key")?.replace(' ', "");
    browser.check_page("second-factor-setup")?;
    browser.type_into("[name=code]", &format!("{}\n", code_at(&server, &key, -3600)?))?;
    assert!(browser.text(".error")?.contains("That code is wrong"));
    browser.type_into("[name=code]", &code_at(&server, &key, 0)?)?;
    browser.double_tap("#confirm")?;
    let codes = browser.text("#recovery-codes")?;
    let codes = Vec::from_iter(codes.split_whitespace());
    assert_eq!(codes.len(), 10);
    browser.check_page("recovery-codes")?;

    visit("/app-passwords")?;
    browser.type_into("[name=name]", "phone")?;
    browser.type_into("[name=code]", &format!("{}\n", codes[0]))?;
    browser.text("#app-password")?;

    browser.type_into("#logout", "\n")?;
    browser.text("[name=login]")?;
    visit("/second-factor")?;
    browser.press(&format!("root\t{CONSOLE_PASSWORD}\n"))?;
    browser.text("form[action='/login/code']")?;
    browser.check_page("login-code")?;
    browser.press(&format!("{}\n", next_code(&server, &key)?))?;
    assert_eq!(browser.text("#codes-left")?, "Recovery codes left: 9");
    browser.check_page("second-factor-on")?;
    browser.type_into("#remove-password", CONSOLE_PASSWORD)?;
    browser.type_into("#remove-code", &format!("{}\n", codes[1]))?;
    browser.text("#demand").map(drop)
}
