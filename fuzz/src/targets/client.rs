//! Whatever a server says is read alike in any pieces, gets no password before TLS, and makes no
//! recipient count as delivered before the message was sent.

use pepsi_mail::Envelope;
use pepsi_smtp::Reply;
use pepsi_smtp::client::{
    Declarations, Handshake, HandshakeStep, Introduction, Login, Protocol, ReplyParser, Session,
    StartTls, Transaction, TransactionStep,
};

use crate::{Target, assert_clean, read_sizes};

pub const TARGET: Target = Target {
    name: "client",
    check,
    seeds: &[
        b"220 x\r\n250-x\r\n250-PIPELINING\r\n250 SIZE 9\r\n250 2.1.0 a\r\n550-5.1.1 b\r\n550 5.1.1 c\r\n\
          250\r\n452 d\r\n354 e\r\n250 f\r\n250\r\n250\r\n250\r\n",
        b"220\n502\n250\n250\n250\n250\n250\n354\n451 4.3.0\n",
        b"220\n250-\n250 STARTTLS\n220\n250-\n250 AUTH=LOGIN\n334\n334\n235\n250\n250\n250\n250\n354\n250\n",
    ],
    words: "250\n¦354\n¦421\n¦452\n¦530\n¦552 5.5.3\n¦250-¦5.2.2 ¦DSN¦8BITMIME¦SMTPUTF8¦REQUIRETLS¦\
            AUTH PLAIN¦STARTTLS¦us.test",
};

fn check(input: &[u8]) -> bool {
    let whole = replies_in(input, usize::MAX);
    for size in read_sizes(input) {
        assert_eq!(replies_in(input, size), whole, "in reads of {size}");
    }
    whole.0.iter().for_each(check_reply);
    let converse = |(protocol, starttls)| {
        let mut replies = whole.0.iter().cloned();
        let mut session = shake_hands(&introduction(protocol, starttls), &mut replies)?;
        transact(&mut session, &mut replies)?;
        transact(&mut session, &mut replies);
        Some(())
    };
    use {Protocol::*, StartTls::*};
    [(Smtp, Never), (Lmtp, Never), (Smtp, Required)].map(converse).contains(&Some(()))
}

/// The replies up to the first error, and whether there was none.
pub fn replies_in(input: &[u8], size: usize) -> (Vec<Reply>, bool) {
    let (mut parser, mut replies) = (ReplyParser::default(), Vec::new());
    for mut piece in input.chunks(size) {
        while !piece.is_empty() {
            match parser.parse(&mut piece) {
                Ok(reply) => replies.extend(reply),
                Err(error) => {
                    assert_clean(&error);
                    return (replies, false);
                }
            }
        }
    }
    (replies, true)
}

/// It can be logged, and passed on as one reply.
pub fn check_reply(reply: &Reply) {
    assert_clean(&reply.to_string());
    let mut rendered = Vec::new();
    reply.render(&mut rendered);
    let (again, _) = replies_in(&rendered, usize::MAX);
    assert!(matches!(&again[..], [one] if (one.code, one.status) == (reply.code, reply.status)));
}

/// It has a password if it insists on TLS.
pub fn introduction(protocol: Protocol, starttls: StartTls) -> Introduction {
    let login = Login { username: "ada".into(), password: "secret".into() };
    let login = Some(login).filter(|_| starttls == StartTls::Required);
    let own_name = "us.test".parse().ok();
    Introduction { protocol, name: "us.test".parse().unwrap(), own_name, starttls, login }
}

fn shake_hands(own: &Introduction, replies: &mut impl Iterator<Item = Reply>) -> Option<Session> {
    let (mut handshake, mut output) = (Handshake::new(own), Vec::new());
    let mut is_private = own.login.is_none();
    loop {
        match handshake.on_reply(replies.next()?, &mut output).ok()? {
            HandshakeStep::Read(_) => {
                assert!(is_private || !String::from_utf8_lossy(&output).contains("AUTH"));
            }
            HandshakeStep::StartTls => {
                is_private = true;
                handshake.on_tls(&mut output);
            }
            HandshakeStep::Ready(session) => {
                assert!(is_private);
                return Some(session);
            }
        }
    }
}

/// `None` if the session is of no further use.
fn transact(session: &mut Session, replies: &mut impl Iterator<Item = Reply>) -> Option<()> {
    let addresses = ["a@x.test", "b@x.test", "c@x.test"].map(|text| text.parse().unwrap());
    let envelope = Envelope::new(None, addresses);
    let (recipients, mut output) = (Vec::from_iter(&envelope.recipients), Vec::new());
    let declared = Some(Declarations::default());
    let mut transaction =
        Transaction::start(session, &envelope, &recipients, declared, &mut output);
    let (mut is_sent, mut answered) = (false, 0);
    let (verdicts, goes_on) = loop {
        answered += 1;
        let awaited = output.iter().filter(|&&byte| byte == b'\n').count();
        assert!(is_sent || answered <= awaited, "it waits for a reply to no command");
        match transaction.on_reply(replies.next()?, &mut output) {
            Ok(TransactionStep::Read(_)) => {}
            Ok(TransactionStep::SendMessage) => is_sent = true,
            Ok(TransactionStep::Done) => {
                assert!(is_sent || answered == awaited, "a reply is left unread");
                break (transaction.finish(), Some(()));
            }
            Err(failure) => break (transaction.abort(&failure), None),
        }
    };
    assert!(verdicts.iter().any(Option::is_some), "it would be tried for ever");
    assert!(verdicts.iter().flatten().flatten().all(|reply| is_sent && reply.is_success()));
    goes_on
}
