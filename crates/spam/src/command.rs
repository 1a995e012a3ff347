//! `pepsi spam`: teaching the filter, and trying it on files.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use pepsi_directory::account;
use pepsi_directory::subjects::Occasion;
use pepsi_mail::state::SpamVerdict;
use pepsi_mail::{Address, Header};
use pepsi_operation::mail_files::MailFiles;
use pepsi_operation::{Call, Installation, Needs, Operation, Run, output, say};
use pepsi_store::{Transaction, sql};
use serde_json::json;

use crate::judgement::Evidence;
use crate::lesson::{self, Lesson, SITE};
use crate::model::{self, Model};
use crate::operations::{Forget, Status};
use crate::reading::SEARCHED_BYTES;
use crate::stage::{DEFAULT_THRESHOLDS, describe};
use crate::training;

/// Lessons in one commit, which mail has to wait for.
const BATCH: usize = 100;

#[derive(Subcommand)]
pub enum Command {
    /// Teach the filter. A PATH is a message, an mbox, a Maildir or a folder of files
    #[command(group = clap::ArgGroup::new("mail").required(true).multiple(true))]
    Learn {
        /// Spam
        #[arg(long, value_name = "PATH", num_args = 1.., group = "mail")]
        spam: Vec<PathBuf>,
        /// Good mail
        #[arg(long, value_name = "PATH", num_args = 1.., group = "mail")]
        ham: Vec<PathBuf>,
        /// Teach this user's model rather than the site's
        #[arg(long, value_name = "ADDRESS")]
        user: Option<Address>,
    },
    /// Take lessons back
    Forget {
        #[arg(value_name = "PATH", required_unless_present = "all")]
        paths: Vec<PathBuf>,
        /// All that operators have taught, or all that the user has
        #[arg(long, conflicts_with = "paths")]
        all: bool,
        /// This user's lessons rather than the site's
        #[arg(long, value_name = "ADDRESS")]
        user: Option<Address>,
    },
    /// Score messages by what is in them. Nothing is learnt or delivered
    Score {
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
        /// As for this recipient
        #[arg(long, value_name = "ADDRESS")]
        user: Option<Address>,
        /// Print an object on each line
        #[arg(long)]
        json: bool,
    },
    /// Say how much the filter has learnt
    Status {
        /// For this user rather than the site
        #[arg(long, value_name = "ADDRESS")]
        user: Option<Address>,
    },
}

impl Run for Command {
    async fn run(self, installation: &Installation) -> Result<()> {
        let call = installation.call(Needs::NewStoreAndFile).await?;
        match self {
            Self::Learn { spam, ham, user } => {
                check_user(user.as_ref(), &call).await?;
                learn(&spam, &ham, &owner(user.as_ref()), &call).await?;
                status(user, &call).await
            }
            Self::Forget { all: true, user, .. } => {
                let is_users = user.is_some();
                let forgotten = Forget { address: user }.perform(&call).await?;
                if is_users {
                    training::train(SITE, &call.store).await?;
                }
                Ok(say!("{}", forgotten.notice)?)
            }
            Self::Forget { paths, user, .. } => forget(&paths, &owner(user.as_ref()), &call).await,
            Self::Score { paths, user, json } => score(&paths, user, json, &call).await,
            Self::Status { user } => status(user, &call).await,
        }
    }
}

fn owner(user: Option<&Address>) -> String {
    user.map_or(SITE.to_owned(), Address::mailbox)
}

/// A gateway's users have no accounts.
async fn check_user(user: Option<&Address>, call: &Call) -> Result<()> {
    let Some(user) = user else { return Ok(()) };
    ensure!(call.site.is_local(user.domain()), "{user} is in none of this site's domains");
    call.set_object(user);
    if !account::knows(&call.store, user).await? {
        eprintln!("warning: no account has the address {user}");
    }
    Ok(())
}

fn messages(paths: &[PathBuf]) -> Result<MailFiles> {
    MailFiles::open(paths, SEARCHED_BYTES as u64)
}

async fn learn(spam: &[PathBuf], ham: &[PathBuf], owner: &str, call: &Call) -> Result<()> {
    let store = &call.store;
    let mut seen = HashSet::new();
    let mut result = Ok(());
    for (files, is_spam) in [(messages(ham)?, false), (messages(spam)?, true)] {
        let (mut writes, mut count, mut both) = (Transaction::default(), 0, 0);
        for file in files {
            // What was learnt before a faulty file must still reach the model.
            let Ok(file) = file.map_err(|error| result = Err(error)) else { break };
            let lesson = Lesson::of(file.bytes);
            both += usize::from(seen.contains(&(lesson.digest, !is_spam)));
            seen.insert((lesson.digest, is_spam));
            writes.push(lesson.upsert(owner, is_spam, Occasion::Command, store));
            count += 1;
            if count % BATCH == 0 {
                writes.append(lesson::changed(owner, false, store));
                store.commit(std::mem::take(&mut writes)).await?;
            }
        }
        if count > 0 {
            writes.append(lesson::changed(owner, false, store));
            store.commit(writes).await?;
            let done = format!("learnt {count} as {}", if is_spam { "spam" } else { "good mail" });
            call.log_change("spam learn", &format!("The spam filter has {done}.")).await;
            say!("{done}")?;
        }
        if count > lesson::most_of_each(owner) {
            eprintln!("warning: only the last {} are kept", lesson::most_of_each(owner));
        }
        if both > 0 {
            eprintln!("warning: {both} of them were given as good mail too; they count as spam");
        }
    }
    retrain(owner, call).await?;
    result
}

async fn forget(paths: &[PathBuf], owner: &str, call: &Call) -> Result<()> {
    let mut writes = lesson::changed(owner, true, &call.store);
    for file in messages(paths)? {
        let (header, body) = Header::split(file?.bytes);
        let delete = "DELETE FROM spam_lesson WHERE owner = $1 AND digest = $2 RETURNING 1";
        writes.push(sql!(delete, owner, lesson::digest(&header, &body)));
    }
    let count = call.store.commit(writes).await?.len();
    if count == 0 {
        bail!(
            "none of these was learnt{}",
            if owner == SITE { "; did a --user teach it?" } else { "" }
        );
    }
    call.log_change("spam forget", &format!("The spam filter has forgotten {count}.")).await;
    retrain(owner, call).await?;
    Ok(say!("forgot {count}")?)
}

/// A user's lessons reach the site's model through the server's job.
async fn retrain(owner: &str, call: &Call) -> Result<()> {
    training::train(owner, &call.store).await?;
    if owner != SITE {
        call.store.execute(lesson::request_training(SITE, call.store.now())).await?;
    }
    Ok(())
}

async fn score(paths: &[PathBuf], user: Option<Address>, as_json: bool, call: &Call) -> Result<()> {
    let Call { store, site, .. } = call;
    let name = user.as_ref().map(Address::mailbox);
    let stamps = model::stamps(store, name.as_slice()).await?;
    let common = Model::of(SITE, &stamps, store).await?;
    let own = match &name {
        Some(name) => Model::of(name, &stamps, store).await?,
        None => None,
    };
    let domain = user.as_ref().map_or(site.main_domain(), Address::domain);
    for file in messages(paths)? {
        let file = file?;
        let (header, body) = Header::split(file.bytes);
        let mut evidence = Evidence::of(&header, &body, !stamps.is_empty(), site);
        evidence.sender = lesson::stored_sender(&header);
        evidence.find_imitation(domain, site, store).await?;
        let signals = evidence.signals_for(common.as_deref(), own.as_deref());
        let score = DEFAULT_THRESHOLDS.judge(signals, true);
        let path = file.path.to_string_lossy();
        if as_json {
            output::json(&json!({
                "file": path, "number": file.number, "score": score.score, "reasons": score.reasons,
                "spam": score.verdict == SpamVerdict::Spam, "verdict": score.verdict,
            }))?;
        } else {
            let number =
                if file.number > 1 { format!(" ({})", file.number) } else { String::new() };
            say!("{}{number}: {}", pepsi_mail::clean(&*path), describe(&score))?;
        }
    }
    Ok(())
}

async fn status(address: Option<Address>, call: &Call) -> Result<()> {
    let learnt = Status { address }.run(call).await?;
    let whose = learnt.address.as_deref().unwrap_or("the site");
    say!(
        "the classifier of {whose} is made from {} spam and {} good messages",
        learnt.spam,
        learnt.good
    )?;
    if !learnt.has_say {
        say!("it has no say until it has {} of each", learnt.needed)?;
    }
    if learnt.is_due {
        say!("the server will make it anew, since there are new lessons")?;
    }
    Ok(())
}
