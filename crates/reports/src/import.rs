//! `pepsi reports import`: reports from files, messages, mboxes and folders of those.
//!
//! A message is as trustworthy as our `Authentication-Results` in it say. A bare file has the
//! operator's word.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use pepsi_mail::mbox::Mbox;
use pepsi_mail::{BYTE_ORDER_MARK, Domain, Header, is_within};
use pepsi_operation::privileges::as_caller;
use pepsi_operation::{Call, Installation, Needs, say};
use pepsi_pipeline::{Pipeline, SubjectSection};

use crate::Options;
use crate::parse::{self, MAX_SIZE, Unreadable};
use crate::stored::{self, Admitted, Batch, OPERATOR, UNVERIFIED};

struct Import {
    call: Call,
    domains: Vec<Domain>,
    retention: Duration,
    trusts_all: bool,
    new: usize,
    unverified: usize,
    repeated: usize,
    others: usize,
    faults: usize,
}

pub async fn run(installation: &Installation, paths: Vec<PathBuf>, trusts_all: bool) -> Result<()> {
    let file = installation.read()?;
    let retention = Options::from_file(&file)?.retention;
    let pipeline = Pipeline::read(&file, installation.registry).ok();
    let call = installation.call(Needs::StoreAndFile).await?;
    let mut import = Import {
        domains: stored::our_domains(&call.site, pipeline.as_ref()),
        call,
        retention,
        trusts_all,
        new: 0,
        unverified: 0,
        repeated: 0,
        others: 0,
        faults: 0,
    };
    for path in paths {
        import.path(&path, true).await?;
    }
    let Import { new, unverified, repeated, others, faults, .. } = import;
    say!("Reports: {new} new, {repeated} known already. Other messages and files: {others}.")?;
    if unverified > 0 {
        say!("Nothing proves who sent {unverified} of the new ones. --trust vouches for them.")?;
    }
    ensure!(faults == 0, "{faults} could not be imported");
    Ok(())
}

impl Import {
    /// A file that `is_named` on the command line must be a report or an mbox.
    async fn path(&mut self, path: &Path, is_named: bool) -> Result<()> {
        let result = if as_caller(|| path.is_dir())? {
            self.folder(path).await
        } else {
            self.file(path, is_named).await
        };
        match result.map_err(|error| error.downcast::<io::Error>()) {
            Ok(()) => {}
            Err(Ok(error)) => self.fault(&path.display().to_string(), error),
            Err(Err(error)) => return Err(error),
        }
        Ok(())
    }

    async fn folder(&mut self, path: &Path) -> Result<()> {
        let mut entries = as_caller(|| fs::read_dir(path)?.collect::<io::Result<Vec<_>>>())??;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            // A link could lead in a circle, and a pipe might never end.
            let kind = as_caller(|| entry.file_type())??;
            if kind.is_dir() || kind.is_file() {
                Box::pin(self.path(&entry.path(), false)).await?;
            }
        }
        Ok(())
    }

    async fn file(&mut self, path: &Path, is_named: bool) -> Result<()> {
        let mut file = BufReader::new(as_caller(|| File::open(path))??);
        if file.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
            file.consume(BYTE_ORDER_MARK.len());
        }
        let name = path.display().to_string();
        let first_line = file.fill_buf()?.split(|&byte| byte == b'\n').next().unwrap_or_default();
        if !Header::is_mbox_separator(first_line) {
            let mut bytes = Vec::new();
            file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)?;
            return self.item(&name, bytes, is_named).await;
        }
        let (mut mbox, mut number) = (Mbox::open(file, MAX_SIZE as u64)?, 0);
        while let Some((_, bytes)) = mbox.next_message()? {
            number += 1;
            self.item(&format!("{name}, message {number}"), bytes, false).await?;
        }
        Ok(())
    }

    async fn item(&mut self, name: &str, bytes: Vec<u8>, is_named: bool) -> Result<()> {
        // An inbox has large messages too.
        if bytes.len() > MAX_SIZE && !is_named {
            self.others += 1;
            return Ok(());
        }
        let name_length = bytes.iter().position(|it| !it.is_ascii_alphanumeric() && *it != b'-');
        let is_message = name_length.is_some_and(|at| at > 0 && bytes[at] == b':');
        let mut sender = OPERATOR.to_owned();
        let contents = if bytes.len() > MAX_SIZE {
            Err(Unreadable::new(format!("it has over {} MiB", MAX_SIZE >> 20)))
        } else if is_message {
            let message = bytes.into();
            let contents = parse::message(&message);
            let (header, _) = Header::split(message);
            match proven_sender(&header, &self.call.site.hostname) {
                Some(proven) => sender = proven,
                None if self.trusts_all => {}
                None => sender = UNVERIFIED.into(),
            }
            // An inbox has other archives, which are none of our business.
            let subject = header.first("Subject").map(|it| it.text().to_lowercase());
            let is_titled = subject.is_some_and(|it| it.contains("report domain"));
            if is_named || is_titled { contents } else { Ok(contents.unwrap_or_default()) }
        } else {
            parse::file(&bytes)
        };
        match contents {
            Ok(contents) if !contents.files.is_empty() => {
                for report in contents.files.iter().flatten() {
                    let store = &self.call.store;
                    let mut batch = Batch::new(store, &self.domains, &sender, self.retention);
                    let admitted = batch.add(report).await?;
                    if let Some(reason) = admitted.refusal(report) {
                        self.fault(name, reason);
                    } else if admitted == Admitted::New {
                        store.commit(batch.writes).await?;
                        self.new += 1;
                        self.unverified += usize::from(sender == UNVERIFIED);
                    } else {
                        self.repeated += 1;
                    }
                }
            }
            Ok(_) if is_named => self.fault(name, "it holds no DMARC or TLS report"),
            Ok(_) => self.others += 1,
            Err(reason) => self.fault(name, reason),
        }
        Ok(())
    }

    fn fault(&mut self, name: &str, reason: impl std::fmt::Display) {
        self.faults += 1;
        eprintln!("{name}: {reason}");
    }
}

/// The domain in `From`, if this host found on arrival that DMARC, DKIM or SPF speaks for it.
/// Ingress removes any field that imitates ours.
fn proven_sender(header: &Header, hostname: &Domain) -> Option<String> {
    let author = header.author()?;
    let mut fields = header.all("Authentication-Results").map(|it| it.text().to_lowercase());
    let ours = fields.find(|it| it.split([';', ' ']).next() == Some(&**hostname))?;
    let proves = |result: &str| {
        let mut words = result.split_whitespace();
        let property = match words.next() {
            Some("dmarc=pass") => return true,
            Some("dkim=pass") => "header.d=",
            Some("spf=pass") => "smtp.mailfrom=",
            _ => return false,
        };
        words.filter_map(|it| it.strip_prefix(property)).any(|it| is_within(author.domain(), it))
    };
    ours.split(';').any(proves).then(|| author.domain().to_string())
}
