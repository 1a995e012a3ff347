//! A condition is refused with a column, or has an answer that obeys logic and depends on the
//! recipient only if it says so.
//!
//! The input is a condition on a line, and the header that it is asked about.

use pepsi_mail::condition::{Condition, Facts};
use pepsi_mail::{Envelope, Header, State};
use serde_json::json;

use crate::{Target, first_line};

pub const TARGET: Target = Target {
    name: "condition",
    check,
    seeds: &[
        br#"auth.dmarc == "fail" && !(local_origin || attempts >= -2.5e0)"#,
        b"header.Subject contains 'a\\'' || header.X > 5\nSubject: =?utf-8?q?A'?=\nX: 7.5\n",
        br#"recipient.user in ["ada", 1, null] && rcpt_to matches "*@?.test""#,
        br#"mail_from.domain =~ "^(a|b)+\s[c-d]$" || state.x.y != generated || dsn.ret"#,
    ],
    words: " && ¦ || ¦!¦(¦)¦[¦]¦,¦'¦\"¦\\¦.¦ == ¦ < ¦ <= ¦ in ¦ contains ¦ matches ¦ =~ ¦true¦\
            origin.tls.version¦origin.remote_ip¦crypto.in.signature.status¦bounce.enhanced_status¦\
            pay_deadline¦auth.arc_sealers¦forwarded¦milter¦list.role¦state.¦header.",
};

fn check(input: &[u8]) -> bool {
    let (text, header) = first_line(input);
    // No line of the configuration holds a NUL.
    let Some(text) = str::from_utf8(text).ok().filter(|it| !it.contains('\0')) else {
        return false;
    };
    let state = json!({
        "auth": {"dmarc": "fail", "arc_sealers": ["a"]}, "attempts": 3, "x": {"y": text},
    });
    let state = &serde_json::from_value::<State>(state).unwrap();
    let envelope = &Envelope::new(None, ["ada@a.test", "bo@b.test"].map(|it| it.parse().unwrap()));
    let header = &Header::split(header.to_vec().into()).0;
    let facts =
        |place| Facts { state, envelope, header, recipient: envelope.addresses().nth(place) };
    let answer = |text: String| text.parse::<Condition>().map(|it| it.holds(&facts(0)));

    let escaped = text.replace('\\', r"\\").replace('"', "\\\"");
    assert_eq!(answer(format!("state.x.y == \"{escaped}\"")), Ok(true));
    let condition = match text.parse::<Condition>() {
        Ok(condition) => condition,
        Err(error) => {
            let column = error.strip_prefix("column ").unwrap().split(':').next().unwrap();
            assert!((1..=text.chars().count() + 1).contains(&column.parse().unwrap()), "{error}");
            return false;
        }
    };
    let holds = condition.holds(&facts(0));
    assert!(condition.is_per_recipient() || condition.holds(&facts(1)) == holds);
    assert!(!condition.values(&facts(0)).contains('\0'));
    match answer(format!("false && true || !({text})")) {
        Ok(negated) => assert_eq!(negated, !holds),
        Err(error) => assert!(error.contains("nested more than"), "{error}"),
    }
    true
}
