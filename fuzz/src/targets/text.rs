//! The text that is read out of a message, in HTML or in a bounce, is clean and no longer than its
//! source allows.

use pepsi_mail::Header;
use pepsi_mail::mime::{readable_text, typed_text};
use pepsi_mail::returned::Returned;

use crate::{Target, assert_clean};

pub const TARGET: Target = Target {
    name: "text",
    check,
    seeds: &[
        b"Content-Type: text/html; charset=iso-8859-1\n\n<style>a</style><!-- b --><p>\xE9&amp;&#223;&#x41;\
          <br><blockquote>c</blockquote><pre>\n</pre><div class=gmail_signature>d",
        b"Content-Type: text/plain; format=flowed; delsp=yes; charset=utf-7\n\n+AOQ- \nb\nBo wrote:\n> c\n-- \nd",
        b"From: MAILER-DAEMON\nSubject: Undeliverable: a\n\nDelivery failed (#5.7.1): no such user\nReceived: b",
        b"Content-Type: multipart/report; boundary=b\n\n--b\n\nSorry.\n--b\nContent-Type: message/delivery-status\n\n\
          A: b\n\nAction: failed\nStatus: 5.1.1\nDiagnostic-Code: smtp; 550 spam\n--b--\n",
    ],
    words: "\n--b\n¦Content-Transfer-Encoding: base64\n¦Content-Transfer-Encoding: quoted-printable\n¦\
            multipart/alternative¦message/rfc822¦utf-16¦shift_jis¦iso-2022-jp¦gb18030¦<¦</¦>¦&¦&#¦;¦\
            <td>¦<script>¦-----Original Message-----¦From: a\nb:¦delayed¦relayed¦will keep trying¦\
            Auto-Submitted: auto-replied\n¦out of office¦n't¦4.2.2",
};

fn check(input: &[u8]) -> bool {
    let (header, body) = Header::split(input.to_vec().into());
    let reason = Returned::classify(&header, &body).reason;
    assert_clean(&reason);
    assert!(reason.chars().count() <= 300);

    let Ok(readable) = readable_text(&header, &body) else { return false };
    assert_clean(&readable.replace(['\n', '\t'], ""));
    assert!(readable.chars().count() <= 2 * body.len() + 1);
    let typed = typed_text(&header, &body).unwrap();
    let mut lines = readable.lines().map(str::trim);
    let is_read = |line: &str| line.is_empty() || lines.any(|read| read == line);
    assert!(typed.lines().map(str::trim).all(is_read) && !typed.contains("\n>"));
    !readable.is_empty()
}
