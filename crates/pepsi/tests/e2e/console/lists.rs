//! A list's life, through the API.

use serde_json::json;

use super::site::{self, column, refusal, whole_column};
use crate::support::{Engine, TestResult, wait_until};

#[test]
fn an_operator_makes_fills_and_moderates_a_list() -> TestResult {
    let site = site::start(Engine::Sqlite)?;
    let api = site.server.api("root")?;
    let at = |end: &str| format!("/lists/dev@example.org{end}");
    api.post("/lists/create", &json!({ "list": "dev@example.org" }))?;
    api.post(
        &at("/set"),
        &json!({ "subject_prefix": "[dev]", "owners": ["o1@far.test", "o2@far.test"] }),
    )?;
    api.post(&at("/members/add"), &json!({ "member": "cy@far.test", "name": "=1+1" }))?;
    let text = "Di <di@far.test>\ned@far.test\ncy@far.test";
    assert_eq!(api.post(&at("/members/import"), &json!({ "text": text }))?["added"], 2);
    for (end, body, reason) in [
        ("/set", json!({ "subject_prefix": "[x]", "posting": "free" }), "is not one of open"),
        ("/set", json!({ "postng": "open" }), "posting"),
        ("/members/add", json!({ "member": "cy@far.test" }), "a member already"),
        ("/members/import", json!({ "text": "fay@far.test\ngil@@far.test" }), "text:2"),
        ("/members/remove", json!({ "member": "fay@far.test" }), "is not a member"),
        ("/delete", json!({}), "has 3 member(s)"),
    ] {
        let refusal = refusal(&api, &at(end), &body)?;
        assert!(refusal.starts_with("422") && refusal.contains(reason), "{refusal}");
    }
    let members = whole_column(&api, &at("/members?"), "members", "address")?;
    assert_eq!(members, ["cy@far.test", "di@far.test", "ed@far.test"]);
    api.post(&at("/members/change"), &json!({ "member": "di@far.test", "delivery": "paused" }))?;
    api.post(&at("/members/remove"), &json!({ "member": "ed@far.test" }))?;
    let csv = site.server.run(&["list", "export", "dev@example.org"])?;
    assert!(csv.contains("Di,di@far.test,paused"), "{csv}");
    assert_eq!(api.get(&at("/members/export"))?["text"], csv);

    let post = |subject| {
        let text = format!("From: eve@far.test\nTo: dev@example.org\nSubject: {subject}\n\nHi.\n");
        site.receive("eve@far.test", &["dev@example.org"], &text)
    };
    ["Good", "Bad"].map(post).into_iter().collect::<TestResult<Vec<_>>>()?;
    wait_until("two held posts", || Ok(api.get("/lists")?["lists"][0]["held"] == 2))?;
    let posts = api.get(&at("/held"))?;
    for (id, subject) in
        column(&posts["posts"], "id").iter().zip(column(&posts["posts"], "subject"))
    {
        let action = if subject == "Good" { "/held/approve" } else { "/held/discard" };
        api.post(&at(action), &json!({ "id": id }))?;
        assert!(refusal(&api, &at("/held/reject"), &json!({ "id": id }))?.starts_with("422"));
    }
    while site.remote.next_message()?.header("Subject").as_deref() != Some("[dev] Good") {}
    site.server.wait_for_empty_queue()?;

    api.post(&at("/delete"), &json!({ "force": true }))?;
    assert_eq!(api.send("GET", &at(""), &json!(null))?.0, 404);
    Ok(())
}
