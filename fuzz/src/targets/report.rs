//! What is kept of a DMARC or TLS report is clean and bounded, and reads back as it is stored.

use bytes::Bytes;
use pepsi_reports::parse;
use pepsi_reports::report::{Report, Rows};

use crate::{Target, assert_clean};

pub const TARGET: Target = Target {
    name: "report",
    check,
    seeds: &[
        b"<?xml version=\"1.0\"?><feedback><report_metadata><org_name>A &amp; B</org_name>\
          <report_id>1</report_id><date_range><begin>1700000000</begin></date_range></report_metadata>\
          <policy_published><domain>example.org</domain></policy_published><record><row>\
          <source_ip>192.0.2.1</source_ip><count>2</count><policy_evaluated><dkim>fail</dkim>\
          <reason><type>forwarded</type></reason></policy_evaluated></row><auth_results><spf>\
          <domain>far.test</domain><result>pass</result></spf></auth_results></record></feedback>",
        br#"{"organization-name":"A","date-range":{"start-datetime":"2026-07-25T00:00:00Z"},
          "policies":[{"policy":{"policy-type":"sts","policy-domain":"example.org"},
          "summary":{"total-successful-session-count":5},"failure-details":[{"failed-session-count":1,
          "result-type":"certificate-expired","receiving-ip":"192.0.2.1","failure-reason-code":"old"}]}]}"#,
        b"Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\nA note.\r\n--b\r\n\r\n\
          <feedback><date_range><begin>1</begin></date_range><identifiers>\
          <header_from>example.org</header_from></identifiers></feedback>\r\n--b--\r\n",
        GZIP,
        ZIP,
    ],
    words: "<¦>¦</¦/>¦&¦&#27;¦<![CDATA[¦]]>¦<record>¦</record>¦<!--¦null¦[¦{¦\\u001b¦-1¦4294967295",
};

/// Each holds the least of a TLS report.
const GZIP: &[u8] = b"\
    \x1f\x8b\x08\0\0\0\0\0\x04\x03\x01a\0\x9e\xff{\"date-range\":{\"start-datetime\":\"20\
    26-07-25\"},\"policies\":[{\"policy\":{\"policy-domain\":\"a.test\"}}]}f\xbf\xaa\xcba\
    \0\0\0";
const ZIP: &[u8] = b"\
    PK\x03\x04\x14\0\0\0\0\0\0\0!\0f\xbf\xaa\xcba\0\0\0a\0\0\0\x01\0\0\0r{\"date-range\":\
    {\"start-datetime\":\"2026-07-25\"},\"policies\":[{\"policy\":{\"policy-domain\":\"a.\
    test\"}}]}PK\x01\x02\x14\x03\x14\0\0\0\0\0\0\0!\0f\xbf\xaa\xcba\0\0\0a\0\0\0\x01\0\0\0\
    \0\0\0\0\0\0\0\0\x80\x01\0\0\0\0rPK\x05\x06\0\0\0\0\x01\0\x01\0/\0\0\0\x80\0\0\0\0\0";

fn check(input: &[u8]) -> bool {
    let found = [parse::file(input), parse::message(&Bytes::copy_from_slice(input))];
    let mut reports = Vec::new();
    for contents in found {
        match contents {
            Ok(contents) => reports.extend(contents.files.concat()),
            Err(reason) => assert_short(&reason.to_string()),
        }
    }
    for Report { reporter, id, domain, rows, .. } in &reports {
        assert!(!domain.is_empty());
        let mut texts = vec![reporter, id, domain];
        match rows {
            Rows::Dmarc(rows) => texts.extend(rows.iter().map(|(it, _)| &it.proven)),
            Rows::Tls(results) => {
                for (failure, _) in results.iter().flat_map(|it| &it.failures) {
                    texts.extend([&failure.result, &failure.host, &failure.reason]);
                }
            }
        }
        texts.into_iter().for_each(|text| assert_short(text));
        let stored: Rows = serde_json::from_str(&serde_json::to_string(rows).unwrap()).unwrap();
        assert_eq!((stored.totals(), &stored), (rows.totals(), rows));
    }
    !reports.is_empty()
}

fn assert_short(text: &str) {
    assert_clean(text);
    assert!(text.chars().count() <= 255, "{text}");
}
