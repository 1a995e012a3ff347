//! What posters and moderators are told.

use bytes::Bytes;
use pepsi_mail::compose::{is_line_data, multipart, readable_time, text_part};
use pepsi_mail::mime::readable_text;
use pepsi_mail::state::key;
use pepsi_pipeline::{Context, Defer, Message, auto_reply, compute, secure_tag};

use super::Run;
use super::rules::UNPROVEN;
use crate::list::held::HeldPost;
use crate::list::{ListNotice, Role, TokenKind, sender};
use crate::words::WORDS;

/// So much is quoted of a post that is not attached.
const EXCERPT_CHARS: usize = 4000;

impl Run<'_> {
    pub(super) fn not_posted(&self, reason: &str, explanation: &str) -> ListNotice {
        let language = sender::language(self.message);
        let what = "Your message was not posted to {list}";
        let text = self.list.refusal(language, what, reason, ("The moderator wrote:", explanation));
        let subject = format!(
            "{}: {}",
            WORDS.say(language, "Not posted", &[]),
            auto_reply::subject(self.message)
        );
        self.list.notice(subject, text)
    }

    pub(super) fn awaiting_approval(&self, post: &HeldPost) -> ListNotice {
        let language = sender::language(self.message);
        let say = |english| WORDS.say(language, english, &[]);
        // A forger must not learn whether the address that they used is a member's.
        let is_proven = sender::is_proven(self.message, self.context.site);
        let reason = say(if is_proven { post.reason.as_str() } else { UNPROVEN });
        let text = WORDS.say(
            language,
            "Your message to {list} waits for a moderator:\n{reason}.\n\n\
             It is dropped unless they approve it by {time}.",
            &[
                ("list", post.list.as_str()),
                ("reason", &reason),
                ("time", &readable_time(post.due_at)),
            ],
        );
        self.list.notice(format!("{}: {}", say("Awaiting approval"), post.subject), text)
    }

    /// A notice for each moderator, with the post attached if it can travel that way.
    pub(super) async fn to_moderators(&self, post: &HeldPost) -> Result<Vec<Message>, Defer> {
        let Self { stage, list, message, context } = *self;
        let header = message.header.clone();
        let body = context.store.load_body(&message.body).await?;
        // A message/rfc822 part cannot be encoded (RFC 2046 §5.2.1).
        let fits = message.size() <= stage.options.max_attached_size.0;
        let is_secure = secure_tag::demand(message, context.site).is_some();
        let whole = (fits && !is_secure && header.as_bytes().is_ascii())
            .then(|| header.with_body(&body))
            .filter(|whole| is_line_data(whole));
        let ending = match whole {
            Some(_) => "The post is attached.".into(),
            None if is_secure => "The post is not shown, as its subject forbids cleartext.".into(),
            None => {
                let text = compute(move || readable_text(&header, &body).unwrap_or_default()).await;
                let start = ListNotice::quote(&String::from_iter(text.chars().take(EXCERPT_CHARS)));
                let size = message.size();
                format!("The post, of {size} bytes, is not attached. It starts:\n\n{start}")
            }
        };
        let text = self.instructions(post).await? + &ending;
        let subject = format!("Held for {}: {}", list.name(), post.subject);
        let from = stage.tokens.address(context.store, list, Role::Moderate, &post.id).await?;
        let notice = ListNotice { from, ..list.notice(subject, text) };
        let compose = |moderator| {
            let mut mail = notice.clone().to(moderator, context.site, context.now);
            if let Some(whole) = &whole {
                attach(&mut mail, &notice.signed_text(context.site), whole);
            }
            // It repeats what its author wanted protected (RFC 8689 §5).
            if message.state.is(key::REQUIRETLS) {
                mail.state.set(key::REQUIRETLS, true);
            }
            mail
        };
        Ok(list.moderators(context.site).into_iter().map(compose).collect())
    }

    async fn instructions(&self, post: &HeldPost) -> Result<String, Defer> {
        let HeldPost { list, author, subject, reason, .. } = post;
        let Context { store, site, .. } = *self.context;
        let link = self.stage.tokens.link(store, site, TokenKind::Moderate, &post.id).await?;
        let page = link.map(|link| format!("Or decide on this page:\n\n{link}\n\n"));
        let doubt = if sender::is_proven(self.message, site) { "" } else { " (not proven)" };
        Ok(format!(
            "A post to {list} waits for a moderator:\n{reason}.\n\n\
             Author:  {author}{doubt}\nSubject: {subject}\n\n\
             Reply with one of these words as your first line:\n\n\
             * approve   sends it to the list\n\
             * reject    drops it and tells its author, with what you write after the word\n\
             * discard   drops it and tells nobody\n\n\
             {}Without a decision, it is dropped on {}.\n\n",
            page.unwrap_or_default(),
            readable_time(post.due_at),
        ))
    }
}

/// Makes `mail` its `text`, and then the message `post`.
fn attach(mail: &mut Message, text: &str, post: &[u8]) {
    let bits = if post.is_ascii() { "7bit" } else { "8bit" };
    let fields =
        format!("Content-Type: message/rfc822\r\nContent-Transfer-Encoding: {bits}\r\n\r\n");
    let (content_type, body) =
        multipart("mixed", [text_part(text), [fields.as_bytes(), post].concat()]);
    mail.header.set("Content-Type", &content_type);
    mail.header.set("Content-Transfer-Encoding", bits);
    mail.body = Bytes::from(body).into();
}
