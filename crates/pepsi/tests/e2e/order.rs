//! The warnings of `config check` about the order of stages, and `config graph`.

use crate::support::{TestResult, TestServer};

/// A server with a stage for each line: its name, its program, and options without `_STAGE`.
fn server(stages: &str) -> TestResult<TestServer> {
    let mut text = String::new();
    for line in stages.lines().flat_map(|line| line.split(';')) {
        let mut words = line.split_whitespace();
        let (Some(name), Some(program)) = (words.next(), words.next()) else { continue };
        text += &format!("[stage-{name}]\nPROGRAM = {program}\n");
        text += match program {
            "aliases" => "FILE = aliases\n",
            "arc" | "dkim-sign" => "SELECTOR = s\nKEY_FILE = dkim.pem\n",
            "relay-to-maildir" => "MAILDIR = mail/{user}\n",
            "relay-to-smarthost" => "HOST = 127.0.0.1\n",
            "srs" => "DOMAIN = example.org\n",
            _ => "",
        };
        for word in words {
            text += &match word.split_once('=') {
                Some((option, stage)) => format!("{option}_STAGE = {stage}\n"),
                None => format!("CONDITION = {word}\n"),
            };
        }
    }
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?.serialize_pem();
    TestServer::builder().config(text).file("aliases", "").file("dkim.pem", key).build()
}

#[test]
fn each_wrong_order_gets_one_warning() -> TestResult {
    for (stages, warning) in [
        (
            "init block-language next=l; l detect-language next=box; box relay-to-maildir",
            "[stage-init] (block-language) is reached without detect-language",
        ),
        (
            "init if local_origin then=l else=b; l detect-language next=b
             b block-language next=box; box relay-to-maildir",
            "[stage-b] (block-language) is reached without detect-language",
        ),
        ("init if language then=box else=box; box relay-to-maildir", "(if) is reached without"),
        (
            "init dkim-sign next=e; e encrypt next=out; out relay-to-internet",
            "[stage-e] (encrypt) changes the message and breaks the signature of [stage-init]",
        ),
        ("init arc next=d; d decrypt next=out; out relay-to-smarthost", "(decrypt) changes"),
        (
            "init aliases next=r; r route local=box remote=out; box relay-to-maildir
             out relay-to-internet",
            "[stage-out] (relay-to-internet) is reached without srs",
        ),
        ("init reencrypt next=box; box relay-to-maildir", "is reached without decrypt"),
        (
            "init secretary next=w; w check-whitelist next=box; box relay-to-maildir",
            "stopped like strangers; move [stage-w] before it",
        ),
    ] {
        let server = server(stages)?;
        let text = server.run_failing(&["config", "check", "--strict"])?;
        assert!(text.contains(warning) && text.lines().count() == 1, "{stages}: {text}");
        let lenient = server.command(&["config", "check"]).output()?;
        assert!(lenient.status.success());
        assert_eq!(String::from_utf8(lenient.stderr)?, text);
    }
    let late = server("init reencrypt next=box; box relay-to-maildir")?;
    assert!(late.run_failing(&["doctor"])?.contains("is reached without decrypt"));
    Ok(())
}

#[test]
fn sensible_pipelines_get_none() -> TestResult {
    for stages in [
        "init if local_origin||generated then=e else=arc; e encrypt next=learn
         learn auto-whitelist next=sign; sign dkim-sign next=list; arc arc next=list
         list list next=a; a aliases next=r; r route local=d remote=srs; d decrypt next=w
         w check-whitelist next=l; l detect-language next=b; b block-language next=s
         s secretary next=f; f dot-forward next=re; re reencrypt next=box
         box relay-to-maildir bounce=bounce; srs srs next=out
         out relay-to-internet bounce=bounce; bounce bounce next=init",
        // Only strangers' mail needs srs, and a condition may know better than the check.
        "init aliases next=i; i if !local_origin&&!generated then=srs else=out; srs srs next=out
         out relay-to-internet bounce=bounce; bounce bounce next=out",
        "init if header.List-Id then=b else=l; l detect-language next=b
         b block-language next=box; box relay-to-maildir",
        "init dkim-sign next=e; e encrypt next=again; again dkim-sign next=out; out relay-to-internet",
    ] {
        server(stages)?.run(&["config", "check", "--strict"])?;
    }
    Ok(())
}

#[test]
fn the_graph_is_drawn_in_three_forms() -> TestResult {
    let server = server(
        "init aliases next=i; i if header.To>\"a\" then=srs else=end; srs srs next=end
         end relay-to-internet bounce=bounce; bounce bounce next=init",
    )?;
    let text = r#"init  (aliases)
↓ i  (if header.To>"a")
├─ then → srs  (srs)
│  ↓ end  (relay-to-internet)  [bounce → bounce]
└─ else → end (see above)

bounce  (bounce)
└─ next → init (see above)

Accepted mail starts at init, and Pepsi's own at init.
"#;
    assert_eq!(server.run(&["config", "graph"])?, text);
    let dot = server.run(&["config", "graph", "--format", "dot"])?;
    assert!(dot.contains(r#""i" [label="i\n(if header.To>\"a\")"];"#), "{dot}");
    assert!(dot.contains(r#""end" -> "bounce" [label="bounce", style=dashed];"#), "{dot}");
    let mermaid = server.run(&["config", "graph", "--format", "mermaid"])?;
    assert!(mermaid.contains(r#"s2["i<br>(if header.To#62;#34;a#34;)"]"#), "{mermaid}");
    assert!(mermaid.contains(r#"s2 -->|"else"| s1"#), "{mermaid}");
    Ok(())
}
