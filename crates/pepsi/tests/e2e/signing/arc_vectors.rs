//! ValiMail's ARC test suite, sent by SMTP, with its keys on a real name server.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::*;

#[derive(Deserialize)]
struct Scenario {
    tests: BTreeMap<String, Case>,
    #[serde(rename = "txt-records")]
    records: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Case {
    message: String,
    cv: Option<String>,
    #[serde(rename = "AS")]
    seal: Option<String>,
    #[serde(rename = "AMS")]
    signature: Option<String>,
}

impl Scenario {
    /// None if the suite is absent.
    fn read(file: &str) -> TestResult<Option<Vec<Self>>> {
        let Some(folder) = vectors("arc-valimail")? else { return Ok(None) };
        let text = fs::read_to_string(folder.join(file))?;
        let documents = serde_yaml_ng::Deserializer::from_str(&text);
        Ok(Some(documents.map(Self::deserialize).collect::<Result<_, _>>()?))
    }

    fn dns(&self) -> TestResult<Dns> {
        let record = |(name, text): (&String, &String)| {
            let strings: Vec<_> = text.split_whitespace().collect();
            format!("{name} TXT \"{}\"\n", strings.join("\" \""))
        };
        Dns::start(self.records.iter().map(record).collect::<String>())
    }
}

#[test]
fn every_validation_case_gets_its_verdict() -> TestResult {
    let Some(scenarios) = Scenario::read("arc-draft-validation-tests.yml")? else { return Ok(()) };
    let (mut count, mut wrong) = (0, Vec::new());
    for scenario in scenarios {
        let dns = scenario.dns()?;
        let server = TestServer::builder()
            .config(dns.config())
            .config("[stage-init]\nPROGRAM = arc\nMODE = verify\nNEXT_STAGE = hold")
            .config(
                "[stage-hold]\nPROGRAM = hold\nNEXT_STAGE = end\n[stage-end]\nPROGRAM = discard",
            )
            .start()?;
        let mut client = server.connect()?.hello()?;
        for (name, case) in &scenario.tests {
            client.send(ADA, &[&format!("{name}@far.test")], &case.message)?;
        }
        for row in server.wait_for_queue(|rows| rows.iter().all(|row| row.stage == "hold"))? {
            let name = row.rcpt_to[0].trim_end_matches("@far.test");
            // The suite gives no verdict for a chain with cv=fail; RFC 8617 §5.2 does.
            let expected = scenario.tests[name].cv.as_deref().filter(|cv| !cv.trim().is_empty());
            let auth = &row.state["auth"];
            if auth["arc"] != expected.unwrap_or("fail").to_lowercase()
                || !auth["arc_sealers"].is_array()
            {
                wrong.push(format!("{name}: {}", server.run(&["trace", &row.id])?));
            }
            count += 1;
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(count, 171);
    Ok(())
}

/// The suite's `b=` values presume its order of tags and its 1024-bit key, so dkimpy judges ours.
#[test]
fn every_signing_case_gets_its_set() -> TestResult {
    let Some(scenarios) = Scenario::read("arc-draft-sign-tests.yml")? else { return Ok(()) };
    let mut count = 0;
    for scenario in scenarios {
        let (dns, remote) = (scenario.dns()?, FakeMx::start()?);
        let server = signing("arc", &remote)?.config(dns.config()).start()?;
        let mut dkimpy = Dkimpy::with_keys_of(&server)?;
        for (name, text) in &scenario.records {
            dkimpy.records += &format!("{}\n", json!({ "name": name, "text": text }));
        }
        for (name, case) in &scenario.tests {
            count += 1;
            let mail = relayed(&server, &remote, &case.message)?;
            let is_sealed = tags(&mail, "ARC-Seal", "s").contains(&"one".into());
            let seal = case.seal.as_deref().unwrap_or_default();
            assert_eq!(is_sealed, !seal.trim().is_empty(), "{name}");
            if !is_sealed {
                continue;
            }
            let signature = case.signature.as_deref().unwrap_or_default();
            for (field, expected, names) in
                [("ARC-Seal", seal, ["i", "cv"]), ("ARC-Message-Signature", signature, ["i", "bh"])]
            {
                let ours = mail.header(field).unwrap_or_default();
                assert_eq!(
                    names.map(|it| tag(&ours, it)),
                    names.map(|it| tag(expected, it)),
                    "{name}"
                );
            }
            let check = if seal.contains("cv=fail") { "own-seal" } else { "arc" };
            assert_eq!(dkimpy.run(check, &mail.bytes)?, "pass", "{name}");
        }
    }
    assert_eq!(count, 17);
    Ok(())
}
