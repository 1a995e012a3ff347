//! Carries out the commands that [`pepsi_imap`] reads, one at a time.
//!
//! A [`Session`] is a client that has logged in. After each command it tells the client what has
//! changed in the selected folder, whoever changed it.

mod acl;
mod answer;
mod append;
mod change;
mod fetch;
mod fetch_content;
mod folders;
mod greeting;
mod lessons;
mod list;
mod matching;
mod pages;
mod search;
mod select;
mod selected;
mod status;

use std::time::Duration;

use answer::{Done, Failure, Output};
use append::Upload;
use pepsi_directory::account::Login;
use pepsi_imap::command::{Command, FolderCommand, MessageCommand};
use pepsi_imap::read::{Event, Mode, Reader};
use pepsi_store::Store;
use selected::Selected;

use crate::access::{Connection, IDLE_TIME, Interruption};
use crate::owner::Owner;
use crate::quota::Quotas;
use crate::{MailboxOptions, Result};

const CAPABILITIES: &str = "IMAP4rev1 IMAP4rev2 LITERAL+ SASL-IR ID ENABLE IDLE NAMESPACE UNSELECT \
    CHILDREN UIDPLUS MOVE MULTIAPPEND SPECIAL-USE CREATE-SPECIAL-USE LIST-EXTENDED LIST-STATUS \
    STATUS=SIZE ESEARCH SEARCHRES CONDSTORE QRESYNC SORT THREAD=ORDEREDSUBJECT THREAD=REFERENCES BINARY \
    QUOTA QUOTA=RES-STORAGE UTF8=ACCEPT ACL RIGHTS=texk";

/// So many commands in a row that make no sense end a connection.
const MOST_ERRORS: u32 = 20;
/// So often an idling client hears from us, lest a router on its way forget the connection.
const KEEP_ALIVE: Duration = Duration::from_mins(2);

/// Speaks IMAP until the client leaves.
pub async fn serve(mut connection: Connection) {
    let mut reader = Reader::default();
    let ending = match Box::pin(greeting::log_in(&mut connection, &mut reader)).await {
        Ok((login, owner)) => {
            let store = connection.service.intake.store().clone();
            let enabled = Enabled::default();
            let mut session = Session {
                connection,
                reader,
                store,
                login,
                owner,
                enabled,
                selected: None,
                upload: None,
            };
            let Err(ending) = session.converse().await;
            connection = session.connection;
            ending
        }
        Err(ending) => ending,
    };
    if let Failure::Bye(reason) = ending {
        connection.out.line(format_args!("* BYE {reason}"));
    }
    connection.close().await;
}

struct Session {
    connection: Connection,
    reader: Reader,
    store: Store,
    login: Login,
    owner: Owner,
    enabled: Enabled,
    selected: Option<Selected>,
    upload: Option<Box<Upload>>,
}

/// What the client has said that it understands (RFC 5161).
#[derive(Clone, Copy, Default)]
struct Enabled {
    rev2: bool,
    utf8: bool,
    condstore: bool,
    qresync: bool,
}

impl Session {
    async fn converse(&mut self) -> Result<std::convert::Infallible, Failure> {
        let mut errors = 0;
        loop {
            let Some(event) =
                self.reader.next(Mode { is_logged_in: true, is_utf8: self.enabled.utf8 })
            else {
                self.connection.flush().await?;
                self.connection.read(IDLE_TIME, |input| self.reader.receive(input)).await?;
                continue;
            };
            errors = if matches!(event, Event::Refused { .. }) { errors + 1 } else { 0 };
            if errors > MOST_ERRORS {
                return Err(Failure::Bye("Too many faulty commands".into()));
            }
            // Boxed, so that a waiting session takes no memory for the commands that it might get.
            match event {
                Event::Command { tag, command: Command::Idle } => {
                    let result = self.idle().await;
                    Box::pin(self.conclude(&tag, result, true)).await?;
                }
                event => Box::pin(self.handle(event)).await?,
            }
            self.connection.flush_if_full().await?;
        }
    }

    async fn handle(&mut self, event: Event) -> Result<(), Failure> {
        match event {
            Event::Command { tag, command: Command::Logout } => {
                Err(greeting::log_out(self.out(), &tag))
            }
            Event::Command { tag, command } => {
                // RFC 9051 §7.5.1: the client may have sent further numbers that an expunge would shift.
                let tells_expunges = !matches!(
                    command,
                    Command::Messages {
                        by_uid: false,
                        command: MessageCommand::Fetch(_)
                            | MessageCommand::Store(_)
                            | MessageCommand::Search(_)
                    }
                );
                let result = self.execute(&tag, command).await;
                self.conclude(&tag, result, tells_expunges).await
            }
            Event::Refused { tag, answer } => {
                self.upload = None;
                self.out().line(format_args!("{} {answer}", tag.as_deref().unwrap_or("*")));
                Ok(())
            }
            Event::Continue => {
                self.out().line("+ Go on");
                Ok(())
            }
            Event::Append(append) => self.begin_message(append).await,
            Event::AppendData(piece) => self.continue_message(&piece).await,
            Event::AppendEnd => self.end_append().await,
            Event::Fatal(reason) => Err(Failure::Bye(reason)),
        }
    }

    async fn execute(&mut self, tag: &str, command: Command) -> Result<Done, Failure> {
        match command {
            Command::Capability => self.out().line(format_args!("* CAPABILITY {CAPABILITIES}")),
            Command::Noop | Command::Idle | Command::Logout => {}
            Command::Id => self.out().line(greeting::ID),
            Command::StartTls | Command::Login { .. } | Command::Authenticate { .. } => {
                return Err(Failure::bad("You are logged in already"));
            }
            Command::Enable(names) => self.enable(&names),
            Command::Namespace => {
                let shared = crate::folder::SHARED;
                self.out().line(format_args!(r#"* NAMESPACE (("" "/")) (("{shared}/" "/")) NIL"#));
            }
            Command::Folder(command) => self.execute_for_folder(command).await?,
            Command::Select(select) => return self.select(select).await,
            Command::Close => self.close().await?,
            Command::Unselect => drop(self.selected.take().ok_or_else(selected::none)?),
            Command::Messages { by_uid, command } => {
                self.check_shared_rights().await?;
                return match command {
                    MessageCommand::Expunge(set) => self.expunge(set).await,
                    MessageCommand::Fetch(fetch) => self.fetch(fetch, by_uid).await,
                    MessageCommand::Store(store) => self.store_flags(store, by_uid).await,
                    MessageCommand::Copy { set, to } => self.copy(&set, by_uid, &to).await,
                    MessageCommand::Move { set, to } => self.move_to(&set, by_uid, &to).await,
                    MessageCommand::Search(search) => self.search(tag, search, by_uid).await,
                };
            }
        }
        Ok(Done::PLAIN)
    }

    async fn execute_for_folder(&mut self, command: FolderCommand) -> Result<(), Failure> {
        match command {
            FolderCommand::Create { name, uses } => self.create(&name, &uses).await,
            FolderCommand::Delete(name) => self.delete(&name).await,
            FolderCommand::Rename { from, to } => self.rename(&from, &to).await,
            FolderCommand::Subscribe(name) => {
                Ok(crate::folder::subscribe(&self.store, &self.owner, &name).await?)
            }
            FolderCommand::Unsubscribe(name) => {
                Ok(crate::folder::unsubscribe(&self.store, &self.owner, &name).await?)
            }
            FolderCommand::List(list) => self.list(list).await,
            FolderCommand::Lsub(pattern) => self.lsub(&pattern).await,
            FolderCommand::Status { name, items } => self.status(&name, &items).await,
            FolderCommand::GetQuota(root) => self.get_quota(&root).await,
            FolderCommand::GetQuotaRoot(name) => self.get_quota_root(&name).await,
            FolderCommand::SetQuota => Err(Failure::no("[NOPERM] Only the postmaster sets quotas")),
            FolderCommand::SetAcl { name, identifier, rights } => {
                self.set_acl(&name, &identifier, &rights).await
            }
            FolderCommand::GetAcl(name) => self.get_acl(&name).await,
            FolderCommand::ListRights { name, identifier } => {
                self.list_rights(&name, &identifier).await
            }
            FolderCommand::MyRights(name) => self.my_rights(&name).await,
        }
    }

    /// Tells the changes, and then the tagged result.
    async fn conclude(
        &mut self,
        tag: &str,
        result: Result<Done, Failure>,
        tells_expunges: bool,
    ) -> Result<(), Failure> {
        if !matches!(result, Err(Failure::Bad(_) | Failure::Bye(_) | Failure::Closed)) {
            match self.tell_changes(tells_expunges).await {
                // The command's own result stands, and the next one tells them.
                Ok(()) | Err(Failure::No(_) | Failure::Bad(_)) => {}
                Err(ending) => return Err(ending),
            }
        }
        match result {
            Ok(Done(code)) => match code.or(self.admit_untold_expunges()) {
                Some(code) => self.out().line(format_args!("{tag} OK [{code}] Done")),
                None => self.out().line(format_args!("{tag} OK Done")),
            },
            Err(failure) => failure.answer(self.out(), tag)?,
        }
        Ok(())
    }

    fn enable(&mut self, names: &[String]) {
        let mut answer = String::from("* ENABLED");
        for name in names {
            let Enabled { rev2, utf8, condstore, qresync } = &mut self.enabled;
            let (spelled, flag, implied) = match name.as_str() {
                "IMAP4REV2" => ("IMAP4rev2", rev2, Some(utf8)),
                "UTF8=ACCEPT" => ("UTF8=ACCEPT", utf8, None),
                "CONDSTORE" => ("CONDSTORE", condstore, None),
                "QRESYNC" => ("QRESYNC", qresync, Some(condstore)),
                _ => continue,
            };
            *flag = true;
            if let Some(implied) = implied {
                *implied = true;
            }
            if !answer.split(' ').any(|word| word == spelled) {
                answer = format!("{answer} {spelled}");
            }
        }
        self.out().line(answer);
    }

    /// RFC 9051 §6.3.13.
    async fn idle(&mut self) -> Result<Done, Failure> {
        self.out().line("+ Idling");
        loop {
            match Box::pin(self.tell_changes(true)).await {
                Ok(()) => {}
                // The client waits for no result, so it would not notice that it misses mail.
                Err(Failure::No(reason)) => return Err(Failure::Bye(reason)),
                Err(failure) => return Err(failure),
            }
            self.connection.flush().await?;
            match self.reader.next_line() {
                Some(Ok(line)) if line.trim_ascii().eq_ignore_ascii_case(b"DONE") => {
                    return Ok(Done::PLAIN);
                }
                Some(_) => return Err(Failure::bad("IDLE is ended by DONE")),
                None => {}
            }
            let watcher = &self.connection.service.watcher;
            let watch =
                self.selected.as_ref().map(|it| watcher.folder(it.folder.id, it.folder.modseq));
            let changed = async {
                match &watch {
                    Some(watch) => watch.changed().await,
                    None => std::future::pending().await,
                }
            };
            let read = tokio::select! {
                read = self.connection.read(KEEP_ALIVE, |input| self.reader.receive(input)) => read,
                () = changed => Ok(()),
            };
            match read {
                Err(Interruption::Silent) => self.out().line("* OK Still here"),
                read => read?,
            }
        }
    }

    fn out(&mut self) -> &mut Vec<u8> {
        &mut self.connection.out
    }

    /// Writes `start`, a space and a folder's name.
    fn begin_line(&mut self, start: &str, name: &str) {
        let is_utf8 = self.enabled.utf8;
        self.out().text(format_args!("{start} "));
        pepsi_imap::name::write(self.out(), name, is_utf8);
    }

    fn option<T>(&self, get: impl FnOnce(&MailboxOptions) -> T) -> Result<T, Failure> {
        Ok(get(self.connection.service.intake.pipeline().section().map_err(Failure::outage)?))
    }

    async fn quotas(&self, owner: &Owner) -> Result<Quotas, Failure> {
        let pipeline = self.connection.service.intake.pipeline();
        Ok(Quotas::of(owner, pipeline.section().map_err(Failure::outage)?, &self.store).await?)
    }
}
