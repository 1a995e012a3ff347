//! The shared macros and what stands behind them, apart from any subject's page.

use std::time::Duration;

use minijinja::value::{Kwargs, Serde};
use pepsi_mail::{Address, Header};
use pepsi_operation::{Input, parse_typed};
use pepsi_web::mail_view::MailView;
use serde_json::{Value, json};

use crate::support::*;

fn browse(web: &Web, body: &str, variables: &Value) -> TestResult<Browser> {
    let mut environment = pepsi_web::filters::environment();
    environment.set_auto_escape_callback(|_| minijinja::AutoEscape::Html);
    environment.add_filter("t", |text: String, _: Kwargs| text);
    environment
        .add_template("fields", include_str!("../../../../web/src/templates/fields.html"))?;
    environment.add_template("mail", include_str!("../../../../web/src/templates/mail.html"))?;
    let html = environment.render_str(body, Serde(variables))?;
    web.on("/", Answer::ok("text/html; charset=utf-8", html));
    let browser = Browser::start()?;
    browser.open(&format!("http://{}/", web.address()))?;
    Ok(browser)
}

fn view(html: &str) -> MailView {
    let message = format!(
        "Subject: Bill\nBcc: cy@far.test\nContent-Type: multipart/related; boundary=b\n\n\
         --b\nContent-Type: text/html\n\n{html}\n\
         --b\nContent-Type: image/gif; name=dot.gif\nContent-ID: <dot>\n\
         Content-Transfer-Encoding: base64\n\nR0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==\n--b--\n"
    );
    let (header, body) = Header::split(message.replace('\n', "\r\n").into());
    MailView::of(&header, &body).0
}

#[test]
fn a_mail_looks_as_it_was_written_and_loads_nothing() -> TestResult {
    let web = Web::http()?;
    let tracker = format!("http://{}/tracker", web.address());
    let view = view(&format!(
        "<style>@import '{tracker}'; .no {{ display: none }} p {{ background: url({tracker}) }}</style>\
         Amount: 1500<div>2 payments</div><p>10<sup>3</sup> <a href=https://far.test/pay>here</a></p>\
         <b class=no>hidden</b><b style=display:none>hidden</b><script>document.write('run')</script>\
         <img src=cid:dot><img src={tracker}><a href=javascript:1></a>"
    ));
    assert!(
        view.parts[0].text.contains("<sup>3</sup>")
            && view.parts[0].text.contains("src=\"data:image/gif")
    );
    let page = "{% from 'mail' import mail %}{{ mail(view, '/file/') }}";
    let browser = browse(&web, page, &json!({ "view": view }))?;
    assert_eq!(browser.text_in_frame("iframe")?, "Amount: 1500\n2 payments\n103 here");
    assert_eq!(browser.text(".links ul")?, "https://far.test/pay");
    assert_eq!(browser.text("[href='/file/0']")?, "dot.gif");
    assert!(web.requests().iter().all(|request| request.target != "/tracker"));
    Ok(())
}

#[test]
fn html_that_is_nested_too_deeply_becomes_a_file() {
    let view = view(&"<div></b>".repeat(5000));
    assert!(view.is_incomplete && view.parts.is_empty());
    assert_eq!(view.files[1].name, "message.html");
}

#[test]
fn a_form_sends_only_what_was_changed() -> TestResult {
    let page = r#"{% import "fields" as field %}
        <form method="post" action="/save" enctype="multipart/form-data">
        {{ field.text("name", "Name", "Club", merge=true) }}
        {{ field.textarea("about", "About", "one\ntwo", merge=true) }}
        {{ field.select("who", "Who", ["all", ["few", "A few"]], "few", merge=true) }}
        {{ field.checkbox("open", "Open", true, merge=true) }}
        {{ field.checkbox("listed", "Listed", false, merge=true) }}
        {{ field.date("until", "Until", "2030-01-31") }}{{ field.file("logo", "Logo") }}
        <button>Save</button></form>"#;
    let web = Web::http()?;
    let browser = browse(&web, page, &json!({}))?;
    browser.type_into("[name=name]", "s")?;
    browser.click("[name=open]")?;
    browser.click("button")?;
    let post =
        wait_for("the form", || Ok(web.requests().into_iter().find(|it| it.method == "POST")))?;
    let mut sent = Input::read([], "", &post.body)?.echo_all();
    sent.retain(|name, _| !name.starts_with("form_"));
    let changed =
        json!({ "name": ["Clubs"], "open": ["no"], "until": ["2030-01-31"], "logo": [""] });
    assert_eq!(json!(sent), changed);
    Ok(())
}

#[test]
fn values_are_taken_as_people_type_them() {
    let address = |text| parse_typed::<Address>(text).ok().map(|it| it.to_string());
    assert_eq!(address("Ray, Bo <bo@far.test>").as_deref(), Some("bo@far.test"));
    assert_eq!(address("cy@far.test, Bo <bo@far.test>"), None);
    assert_eq!(parse_typed("2 Hours"), Ok(Duration::from_secs(7200)));
    assert!(parse_typed::<Duration>("2 months").is_err());
}
