//! Joining, leaving and the other commands of a list, their confirmations, and mail to its owners.
//!
//! Reads: `list`, `list_application`, `auth`, `origin`. Writes: `forwarded` for the owners, whose
//! copy has no `list`; `list_application` on the row of a request that waits for an owner.
//! Automatic mail is no command. Safe to rerun: each change is committed with its notice.

mod application;
mod owners;
mod words;

use pepsi_config::Invalid;
use pepsi_mail::Address;
use pepsi_mail::state::key;
use pepsi_pipeline::auto_reply::{self, Gate};
use pepsi_pipeline::{Context, Defer, Message, Outcome, Properties, Setup, Stage, Stops, Wiring};

use self::words::Command;
use crate::list::request::{Denied, Prepared, Request, RequestKind, Subscriptions};
use crate::list::{self, List, ListNotice, Poster, Role, Tokens, sender};

pub struct ListCommand {
    replies: Gate,
    tokens: Tokens,
}

impl Stage for ListCommand {
    const NAME: &str = "list-command";
    const SUMMARY: &str = "Lets people join and leave a list by mail, and write to its owners.";
    const WIRING: Wiring = Wiring::NO_NEXT_STAGE;

    type Options = Gate;

    fn new(replies: Gate, _: &Setup<'_>) -> Result<Self, Invalid> {
        Ok(Self { replies, tokens: Tokens::default() })
    }

    async fn run(&self, message: &Message, context: &Context<'_>) -> Result<Outcome, Defer> {
        let Context { store, site, .. } = *context;
        let Some((list, descriptor)) = list::of(message, store).await? else {
            return Ok(sender::list_is_gone(message));
        };
        let language = sender::language(message);
        let subscriptions =
            Subscriptions { list: &list, store, site, tokens: &self.tokens, language };
        let run = Run { replies: &self.replies, list: &list, subscriptions, message, context };
        if descriptor.role == Role::Owner {
            return run.forward_to_owners().await;
        }
        if let Some(application) = message.state.get(key::LIST_APPLICATION) {
            return run.await_owner(&application).await;
        }
        if let Err(reason) = auto_reply::check_human(message) {
            return Ok(sender::discard(format!("not a command: {reason}"), message));
        }
        match (descriptor.role, descriptor.reference) {
            (Role::Subscribe, _) => run.request(RequestKind::Subscribe).await,
            (Role::Unsubscribe, _) => run.request(RequestKind::Unsubscribe).await,
            (Role::Request, _) => run.read_command().await,
            (Role::Confirm, Some(reference)) => run.confirm(&reference).await,
            _ => Err(Defer::new("it is not for one of a list's command addresses")),
        }
    }

    fn properties(&self) -> Properties<'_> {
        Properties { stops: Some(Stops::All), ..Properties::NONE }
    }
}

/// One run on a message to one address of a list.
struct Run<'a> {
    replies: &'a Gate,
    list: &'a List,
    subscriptions: Subscriptions<'a>,
    message: &'a Message,
    context: &'a Context<'a>,
}

impl Run<'_> {
    async fn read_command(&self) -> Result<Outcome, Defer> {
        let subject = self.message.header.first("Subject").map(|field| field.decoded());
        let text = sender::typed_text(self.message, self.context).await?;
        let help = self.subscriptions.help();
        let list = self.list;
        let names = words::Names {
            list: vec![list.address.to_string(), list.address.user(), list.id(), list.name()],
            author: self.message.header.author(),
        };
        match words::find(&subject.unwrap_or_default(), &text, &names) {
            Some(Command::Request(kind)) => self.request(kind).await,
            Some(Command::Help) => {
                self.tell(help, Outcome::finish().note("it asks for help")).await
            }
            None => {
                let text =
                    format!("Your message has no command that is known here.\n\n{}", help.text);
                let outcome = sender::discard("it has no command", self.message);
                self.tell(ListNotice { text, ..help }, outcome).await
            }
        }
    }

    /// A request is always for the author's own mailbox.
    async fn request(&self, kind: RequestKind) -> Result<Outcome, Defer> {
        let Self { list, subscriptions, message, context, .. } = *self;
        let Some(author) = message.header.author() else {
            return self.decline("it does not have exactly one address in From").await;
        };
        let name =
            message.quotable_header().first("From").and_then(|it| it.address_entries().pop()?.name);
        // They may have joined with another `+detail`. That address is then asked to confirm.
        let poster = Poster::of(context.store, context.site, list, &author).await?;
        let member = poster.member.filter(|_| !kind.is_to_join());
        let address = member.map_or_else(|| author.clone(), |member| member.address);
        let is_own = address.canonical() == author.canonical();
        let request = Request::new(list, address, name.as_deref(), kind);
        let prepared = if !kind.is_to_join() && is_own && self.is_proven() {
            subscriptions.grant(&request).await?
        } else if let Err(reason) = auto_reply::screen(message) {
            return Ok(sender::discard(format!("no confirmation is asked for: {reason}"), message));
        } else {
            subscriptions.ask(&request).await?
        };
        let is_from_author =
            message.original_sender().is_some_and(|it| it.canonical() == author.canonical());
        match prepared {
            Ok(prepared) => Ok(self.commit(prepared)),
            Err(denied @ (Denied::Closed | Denied::NotMember)) if is_from_author => {
                self.decline(&denied.to_string()).await
            }
            // Another sender would learn who is a member, and an answer would defeat the limits.
            Err(denied) => Ok(sender::discard(format!("{kind} for {author}: {denied}"), message)),
        }
    }

    /// The header must name this address, or anyone could resend a member's signed post to it.
    fn is_proven(&self) -> bool {
        let Message { envelope, header, .. } = self.message;
        let named = Vec::from_iter(header.all("To").flat_map(|field| field.addresses()));
        let is_named = |to: &Address| named.iter().any(|it| it.canonical() == to.canonical());
        header.all("To").count() == 1
            && envelope.addresses().all(is_named)
            && sender::is_authenticated(self.message)
    }

    async fn confirm(&self, reference: &str) -> Result<Outcome, Defer> {
        let request = Request::by_id(self.context.store, reference).await?;
        let Some(request) = request.filter(|it| it.list == self.list.address) else {
            return self.decline("the request has expired, or was confirmed before").await;
        };
        match self.subscriptions.confirm(&request).await? {
            Ok(prepared) => Ok(self.commit(prepared)),
            Err(denied) => self.decline(&denied.to_string()).await,
        }
    }

    fn commit(&self, prepared: Prepared) -> Outcome {
        let Context { stage: here, site, .. } = *self.context;
        let stage = if prepared.is_application() { here } else { self.replies.stage(site) };
        let Prepared { mail, writes, summary } = prepared;
        Outcome::finish().send(stage.clone(), mail).write(writes).note(summary)
    }

    async fn decline(&self, reason: &str) -> Result<Outcome, Defer> {
        let list = self.list;
        let text = format!(
            "Your message to the mailing list {} has had no effect:\n{reason}.\n\n\
             Its owners are at {}.",
            list.address,
            list.address_for(Role::Owner),
        );
        let notice = list.notice(format!("Your message to {}", list.name()), text);
        self.tell(notice, sender::discard(format!("no effect: {reason}"), self.message)).await
    }

    async fn tell(&self, notice: ListNotice, outcome: Outcome) -> Result<Outcome, Defer> {
        sender::tell(notice, outcome, self.replies, self.message, self.context).await
    }
}
