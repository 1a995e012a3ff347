//! The queue and the history, through the API and through plain forms.

use serde_json::{Value, json};

use super::site;
use crate::support::*;

const HOLDING: &str = "
    [stage-init]
    PROGRAM = hold
    NEXT_STAGE = out
    BOUNCE_STAGE = bounce
    [stage-bounce]
    PROGRAM = bounce
    NEXT_STAGE = out
";
const HELLO: &str = "Message-ID: <one@example.org>\nSubject: hello\n\nA secret body.\n";

on_both_engines!(
    the_api_lists_changes_and_traces,
    an_action_keeps_to_the_filtered_recipients,
    bulk_work_goes_on_where_it_stopped
);

/// With one held message for each of `recipients`.
fn start(
    engine: Engine,
    remote: &FakeMx,
    recipients: &[&str],
) -> TestResult<(TestServer, Vec<i64>)> {
    let server = TestServer::builder().engine(engine).config(HOLDING).config(CONSOLE);
    let server = server.config(remote.stage("out")).start()?;
    server.add_user("root", &["--admin"])?;
    let send = |to: &&str| Ok(server.send("ada@example.org", &[to], HELLO)?.parse()?);
    let ids = recipients.iter().map(send).collect::<TestResult<_>>()?;
    server.wait_for_queue(|rows| rows.iter().all(|row| row.json["held"] == true))?;
    Ok((server, ids))
}

fn ids(object: &Value) -> Vec<i64> {
    let messages = object["messages"].as_array().into_iter().flatten();
    messages.filter_map(|message| message["id"].as_i64()).collect()
}

fn the_api_lists_changes_and_traces(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let (server, all) = start(engine, &remote, &["bo@far.test", "cy@far.test", "di@near.test"])?;
    let api = server.api("root")?;
    let first = api.get("/queue?to=@far.test&status=held&limit=1")?;
    assert_eq!((ids(&first), &first["messages"][0]["subject"]), (vec![all[0]], &json!("hello")));
    let second = api.get(&format!("/queue?to=@far.test&after={}", first["next"]))?;
    assert_eq!((ids(&second), &second["next"]), (vec![all[1]], &Value::Null));

    for (action, slip, complaint) in [
        ("delete", json!({}), "Choose some messages"),
        ("delete", json!({ "to": "@far.test" }), "Choose some messages"),
        ("delete", json!({ "all": true, "to": "" }), "to is empty"),
        ("delete", json!({ "all": true, "id": [] }), "id is empty"),
        ("delete", json!({ "all": true, "form": "<>" }), "did you mean from"),
        ("delete", json!({ "all": true, "older_than": "old" }), "older_than: "),
        ("reroute", json!({ "all": true, "to_stage": "otu" }), "did you mean out"),
        ("shred", json!({ "all": true }), "not one of retry"),
    ] {
        let (status, object) = api.send("POST", &format!("/queue/{action}"), &slip)?;
        assert!(status == 422 && object.to_string().contains(complaint), "{slip}: {object}");
    }
    assert_eq!(ids(&api.get("/queue")?), all);

    let released = api.post("/queue/release", &json!({ "id": [all[0], 999] }))?;
    assert_eq!(released["refusals"], json!([{ "id": 999, "reason": "it is not in the queue" }]));
    assert_eq!(remote.next_message()?.rcpt_to, ["bo@far.test"]);
    api.post("/queue/bounce", &json!({ "all": true, "to": "@near.test", "reason": "too big" }))?;
    assert!(remote.next_message()?.mail.text().contains("too big"));
    assert_eq!(api.post("/queue/delete", &json!({ "id": all[1] }))?["done"], 1);
    server.wait_for_empty_queue()?;

    let found = api.get("/search?q=%3Cone@example.org%3E")?;
    let outcomes = [2, 1, 0].map(|index| &found["messages"][index]["outcomes"]);
    assert_eq!(json!(outcomes), json!([["delivered"], ["deleted"], ["bounced"]]));
    assert_eq!(ids(&api.get("/search?q=CY@far.test")?), [all[1]]);
    assert_eq!(site::whole_column(&api, "/search?q=one@example.org&", "messages", "id")?.len(), 3);
    let page = server.log_in("root")?.page("/search?q=one@example.org&limit=2")?;
    assert!(page.contains("rel=\"next\""), "{page}");
    let story = api.get(&format!("/messages/{}", all[1]))?;
    assert!(story["events"].to_string().contains("delete by root with the token root"));
    assert_eq!(api.send("GET", "/messages/999", &Value::Null)?.0, 404);
    Ok(())
}

fn an_action_keeps_to_the_filtered_recipients(engine: Engine) -> TestResult {
    let remote = FakeMx::start()?;
    let (server, _) = start(engine, &remote, &[])?;
    let to = ["boss@customer.test", "x@dead.test", "y@gone.test", "z@soon.test"];
    let id = server.send("ada@example.org", &to, HELLO)?;
    server.wait_for_row(|row| row.status == "paused")?;
    assert_eq!(
        server.run(&["queue", "delete", "--to", "@dead.test", "--dry-run"])?,
        "1 message to delete. This concerns 1 recipient. It leaves 3 recipients of the same mail alone.\n"
    );
    assert_eq!(server.run(&["queue", "delete", "--to", "@dead.test"])?, "delete: 1 message\n");
    server.run(&["queue", "release", "--to", "z@soon.test"])?;
    assert_eq!(remote.next_message()?.rcpt_to, ["z@soon.test"]);
    server.api("root")?.post("/queue/bounce", &json!({ "id": id, "to": "gone.test" }))?;
    let report = remote.next_message()?.mail.text().into_owned();
    assert!(report.contains("y@gone.test") && !report.contains("boss@"), "{report}");
    server.wait_for_queue(|rows| rows.len() == 1)?;
    let left = &server.queue()?[0];
    assert_eq!((&left.id, &left.json["rcpt_to"]), (&id, &json!(["boss@customer.test"])));
    let trace = server.run(&["trace", &id])?;
    for (to, outcome) in to.iter().zip(["stopped", "deleted", "bounced", "delivered"]) {
        assert!(trace.contains(&format!("  to <{to}>: {outcome}")), "{trace}");
    }
    server.run(&["queue", "release", &id])?;
    assert_eq!(remote.next_message()?.rcpt_to, ["boss@customer.test"]);
    Ok(())
}

fn bulk_work_goes_on_where_it_stopped(engine: Engine) -> TestResult {
    let (server, all) = start(engine, &FakeMx::start()?, &["bo@far.test"; 203])?;
    let root = server.log_in("root")?;
    let late = server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    let up_to = all[202].to_string();

    let answer = root.post(
        "/queue/delete",
        &[("all", "yes"), ("up_to", &up_to), ("limit", "1"), ("form_confirmed", "yes")],
    )?;
    let (rest, after) = (root.page(&answer.header("Location"))?, all[199].to_string());
    assert!(rest.contains("repeat the action") && rest.contains(&format!("value=\"{after}\"")));
    let form = [("all", "yes"), ("up_to", &up_to), ("after", &after)];
    assert_eq!(root.submit("/queue/delete", &form)?, "Deleted 3 messages.");
    assert_eq!(Vec::from_iter(server.queue()?.into_iter().map(|row| row.id)), [late]);
    assert!(server.run(&["trace", &up_to])?.contains("delete by root in the console"));
    Ok(())
}

#[test]
fn ticked_messages_that_remain_do_not_turn_into_all() -> TestResult {
    let (server, all) = start(Engine::default(), &FakeMx::start()?, &["bo@far.test"; 203])?;
    let ticked = Vec::from_iter(all[..202].iter().map(i64::to_string));
    let mut form = vec![("limit", "1"), ("back", "/queue"), ("form_confirmed", "yes")];
    form.extend(ticked.iter().map(|id| ("id", id.as_str())));
    let answer = server.log_in("root")?.post("/queue/delete", &form)?;
    assert_eq!(answer.header("Location"), "/queue");
    assert!(answer.header("Set-Cookie").contains("%202%20more%20were%20not%20reached"));
    assert_eq!(server.queue()?.len(), 3);
    Ok(())
}

#[test]
fn deferred_mail_is_held_retried_and_rerouted() -> TestResult {
    let (remote, other) = (FakeMx::start()?, FakeMx::start()?);
    remote.on("RCPT TO:<", "451 4.3.0 later");
    let server = TestServer::builder().config(remote.stage("init")).config("RETRY = 1d");
    let server = server.config(other.stage("other")).config(CONSOLE).start()?;
    server.add_user("root", &["--admin"])?;
    let kept = server.send("ada@example.org", &["bo@far.test"], HELLO)?;
    server.send("ada@example.org", &["cy@far.test"], HELLO)?;
    server.wait_for_queue(|rows| rows.iter().all(|row| row.status == "paused"))?;
    remote.behave();

    let root = server.log_in("root")?;
    assert_eq!(root.submit("/queue/hold", &[("id", &kept)])?, "Stopped 1 message.");
    assert!(root.post("/queue/retry", &[("id", &kept)])?.text().contains("only a release"));
    assert!(server.run_failing(&["queue", "retry", &kept])?.contains("only a release"));
    assert_eq!(root.submit("/queue/retry", &[("all", "yes")])?, "Retrying 1 message.");
    assert_eq!(remote.next_message()?.rcpt_to, ["cy@far.test"]);
    let form = [("id", kept.as_str()), ("stage", "init"), ("to_stage", "other")];
    assert_eq!(root.submit("/queue/reroute", &form)?, "Rerouted 1 message.");
    assert_eq!(other.next_message()?.rcpt_to, ["bo@far.test"]);
    server.wait_for_empty_queue()
}

#[test]
fn only_operators_see_mail_and_never_its_content() -> TestResult {
    let (server, all) = start(Engine::default(), &FakeMx::start()?, &["bo@far.test"])?;
    server.add_user("ada", &[])?;
    let (ada, token, root) = (server.log_in("ada")?, server.api("ada")?, server.log_in("root")?);
    let message = format!("/messages/{}", all[0]);
    for path in ["/overview", "/pipeline", "/queue", "/search?q=bo@far.test", &message] {
        assert_eq!((ada.get(path)?.status, token.send("GET", path, &Value::Null)?.0), (403, 403));
        assert!(!root.page(path)?.contains("secret body"));
    }
    assert_eq!(ada.post("/queue/delete", &[("all", "yes")])?.status, 403);
    assert_eq!(root.get("/queue/delete?all=yes")?.status, 405);

    server.sql("UPDATE workqueue SET outer_header = CAST('Subject: <i>outer\r\n' AS BLOB)")?;
    let api = server.api("root")?;
    for path in ["/queue", &message] {
        assert!(root.page(path)?.contains("&lt;i&gt;outer"));
        for text in [root.page(path)?, api.get(path)?.to_string()] {
            assert!(!text.contains("hello") && !text.contains("one@example.org"), "{text}");
        }
    }
    Ok(())
}
