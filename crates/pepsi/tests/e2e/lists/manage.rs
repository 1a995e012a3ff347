//! `pepsi list`: lists, settings, members, imports and exports.

use super::{LIST, members, set, site};
use crate::support::{Engine, TestResult, TestServer, on_both_engines};

fn import(server: &TestServer, list: &str, file: &str) -> TestResult<String> {
    server.run(&["list", "import", list, &server.path(file).to_string_lossy()])
}

on_both_engines!(a_list_is_made_changed_and_deleted);
fn a_list_is_made_changed_and_deleted(engine: Engine) -> TestResult {
    let site = site(engine, "", &["Bo@far.test", "al@far.test", "cy@far.test"])?;
    let server = &site.server;
    set(&site, "Posting", "announce")?;
    set(&site, "subject-prefix", "[dev]")?;
    set(&site, "footer", "-- \nBye")?;
    server.run(&["list", "unset", LIST, "posting"])?;
    server.run(&["list", "change", LIST, "bo@FAR.test", "--delivery", "digest"])?;
    server.run(&["list", "remove", LIST, "cy@far.test"])?;

    assert_eq!(members(&site)?, ["al@far.test each", "Bo@far.test digest"]);
    let lists = server.run_json(&["list", "list", "--json"])?;
    let settings = ["posting", "subject_prefix", "footer"].map(|name| &lists[0]["settings"][name]);
    assert_eq!(settings, ["members", "[dev]", "-- \nBye"]);
    assert!(server.run(&["list", "show", LIST])?.contains("1 digest, 1 each"));

    server.run(&["list", "create", "ops-owner@example.org"])?;
    for (command, expected) in [
        ("create DEV@example.org", "it is one already"),
        ("create dev-request@example.org", "belongs to the list dev@example.org"),
        ("create ops@example.org", "belongs to the list ops-owner@example.org"),
        ("create dev@far.test", "not one of DOMAINS"),
        ("create a+b@example.org", "use only the letters"),
        ("show dve@example.org", "did you mean dev@example.org?"),
        ("set dev@example.org postign open", "did you mean posting?"),
        ("set dev@example.org posting all", "posting: \"all\" is not one of open,"),
        ("set dev@example.org name a\nBcc:", "line break"),
        ("set dev@example.org owners dev-owner@example.org", "of the list itself"),
        ("add dev@example.org dev@example.org", "of the list itself"),
        ("add dev@example.org AL@far.test", "a member already"),
        ("remove dev@example.org cy@far.test", "not a member"),
        ("delete dev@example.org", "2 member(s)"),
    ] {
        let said =
            server.run_failing(&Vec::from_iter(["list"].into_iter().chain(command.split(' '))))?;
        assert!(said.contains(expected), "{command}: {said}");
    }

    server.run(&["list", "delete", LIST, "--force"])?;
    server.run(&["list", "create", LIST])?;
    assert_eq!(members(&site)?, [""; 0]);
    Ok(())
}

#[test]
fn members_move_in_from_mailman_and_mlmmj() -> TestResult {
    let site = site(Engine::Sqlite, "", &[])?;
    let server = &site.server;
    for (name, text) in [
        ("mailman", "\"Lee, Al\" <a@x.test>\n=?utf-8?q?Ren=C3=A9e?= <b@x.test>\nA@x.test\n"),
        (
            "csv",
            "email,delivery_mode,delivery_status\nc@x.test,mime_digests,enabled\nd@x.test,regular,by_user",
        ),
        ("mlmmj/subscribers.d/e", "e@x.test\n"),
        ("mlmmj/subscribers.d/e~", "ex@x.test\n"),
        ("mlmmj/subscribers.d/z", ""),
        ("mlmmj/digesters.d/f", "f@x.test\n"),
        ("mlmmj/nomailsubs.d/a", "a@x.test\nag@x.test\n"),
        ("faulty", "email,delivery\nh@x.test,each\ni@x.test,weekly"),
    ] {
        server.write_file(name, text)?;
    }
    let import = |file| import(server, LIST, file);
    assert_eq!(import("mailman")?.trim(), "2 added, 0 already there");
    import("csv")?;
    assert_eq!(import("mlmmj")?.trim(), "3 added, 1 already there");
    assert!(
        server
            .run_failing(&["list", "import", LIST, &server.path("faulty").to_string_lossy()])?
            .contains("faulty:3: delivery")
    );

    assert_eq!(
        members(&site)?.join(", ").replace("@x.test", ""),
        "a each, ag paused, b each, c digest, d paused, e each, f digest"
    );
    let members = server.run_json(&["list", "members", LIST, "--json"])?;
    assert_eq!([&members[0]["name"], &members[2]["name"]], ["Lee, Al", "Renée"]);
    assert!(server.queue()?.is_empty() && site.remote.messages().is_empty());
    Ok(())
}

on_both_engines!(an_export_keeps_names_as_text_and_imports_unchanged);
fn an_export_keeps_names_as_text_and_imports_unchanged(engine: Engine) -> TestResult {
    let site = site(engine, "", &["=a@x.test", "'b@x.test", "c|d@x.test", "\"e, f\"@x.test"])?;
    let server = &site.server;
    let names = ["=1+1", "@x", "-1", "007", "'t Hart", "Zoë \"Z\"; Lee, B", "# 1", "z@x.test"];
    for (number, name) in names.iter().enumerate() {
        let address = format!("n{number}@x.test");
        let traits = ["--name", name, "--delivery", "paused", "--moderated", "yes"];
        server.run(&[&["list", "add", LIST, &address][..], &traits].concat())?;
    }
    // More than one slice of an import, and than one page of an export.
    server.write_file("many", String::from_iter((0..1100).map(|n| format!("m{n}@x.test\n"))))?;
    import(server, LIST, "many")?;

    let csv = server.run(&["list", "export", LIST])?;
    assert!(csv.contains("\r\n'=1+1,n0@x.test,paused,yes,"));
    assert!(!csv.split(['\n', ',']).any(|cell| cell.starts_with(['=', '+', '-', '@'])));
    server.write_file("export.csv", &csv)?;
    server.run(&["list", "create", "copy@example.org"])?;
    import(server, "copy@example.org", "export.csv")?;
    let [old, new] =
        [LIST, "copy@example.org"].map(|it| server.run_json(&["list", "members", it, "--json"]));
    let (old, new) = (old?, new?);
    assert_eq!((old.len(), new.len()), (1112, 1112));
    old.iter().zip(&new).for_each(|(old, new)| assert_eq!(old, new));
    Ok(())
}
