//! Adding and removing many members at once. Nobody is asked or told.

use std::collections::HashSet;
use std::path::Path;

use pepsi_config::{Problem, Problems, text};
use pepsi_directory::roster::{self, ColumnChoice, ColumnDoubt, FileColumn};
use pepsi_mail::Address;
use pepsi_operation::{
    Call, Confirm, Failure, Many, Notice, Operation, Question, Route, Upload, Verbatim, request,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{ListSummary, counted, managed_list, summary};
use crate::list::describe::{self, MemberRow};
use crate::list::{Member, member, transfer};

/// What faults call the text of a form.
const TEXT: &str = "text";
const PREVIEWED_MEMBERS: usize = 20;
const NAMED_MEMBERS: usize = 10;

request! {
    pub struct Columns {
        /// The heading or the number of a column with the members' addresses.
        address_column: Many<String>,
        /// The same for their names, or `none`.
        name_column: Many<String>,
    }
}

impl From<Columns> for ColumnChoice {
    fn from(columns: Columns) -> Self {
        Self { addresses: columns.address_column.0, names: columns.name_column.0 }
    }
}

request! {
    /// Adds members, without asking them. Those who are on the list stay as they are.
    pub struct Import {
        list: Address,
        /// Like a file for `pepsi list import`.
        text: Verbatim,
        columns: Columns,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Imported {
    added: usize,
    present: usize,
    /// A line for each, with the reason.
    left_out: Vec<String>,
    #[serde(flatten)]
    notice: Notice,
}

impl Operation for Import {
    const ROUTE: Route = Route::post("/lists/{list}/members/import").for_domains();
    type Response = Imported;

    async fn run(self, call: &Call) -> Result<Imported, Failure> {
        let list = managed_list(call, &self.list).await?;
        let advice = if call.session.is_some() { transfer::IN_FORM } else { transfer::IN_API };
        let file = roster::sheet(Path::new(TEXT), self.text.0.as_bytes()).and_then(|sheet| {
            transfer::read_sheet(sheet, &self.columns.into(), advice, &list, call.store.now())
        });
        let file = file.map_err(|problems| refusal(call, &problems))?;
        let added = member::import(&call.store, &file.members).await?;
        Ok(Imported {
            added,
            present: file.members.len() - added,
            left_out: file.left_out.iter().map(ToString::to_string).collect(),
            notice: Notice::new(format!("{}.", file.summary(added))),
        })
    }
}

request! {
    /// Says what an import would do, and changes nothing.
    pub struct Preview {
        list: Address,
        /// Like a file for `pepsi list import`.
        text: Verbatim,
        /// It takes the place of `text`.
        file: Upload,
        columns: Columns,
    }
}

#[derive(Serialize, ToSchema)]
pub struct ImportPreview {
    list: ListSummary,
    /// The file, as text.
    text: String,
    columns: Vec<ImportColumn>,
    /// As given, or as guessed where there is a doubt.
    address_column: Vec<String>,
    name_column: Vec<String>,
    /// Why a column had to be guessed.
    doubts: Vec<String>,
    /// While there is one, nobody can be added.
    faults: Vec<String>,
    /// The first of those who would be added.
    members: Vec<MemberRow>,
    added: usize,
    present: usize,
    left_out: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ImportColumn {
    number: usize,
    heading: String,
    sample: String,
}

impl Operation for Preview {
    const ROUTE: Route = Route::preview("/lists/{list}/members/preview").for_domains();
    type Response = ImportPreview;

    async fn run(self, call: &Call) -> Result<ImportPreview, Failure> {
        let (list, now) = (managed_list(call, &self.list).await?, call.store.now());
        let (field, bytes) = if self.file.0.is_empty() {
            (TEXT, self.text.0.into_bytes())
        } else {
            ("file", self.file.0)
        };
        if bytes.trim_ascii().is_empty() {
            return Err(Failure::invalid("Choose a file, or paste addresses.").at(TEXT));
        }
        let sheet = roster::sheet(Path::new(TEXT), &bytes);
        let sheet =
            sheet.map_err(|problems| Failure::invalid(sentences(&problems).join(" ")).at(field))?;
        let column =
            |FileColumn { number, heading, sample }| ImportColumn { number, heading, sample };
        let columns = sheet.columns().into_iter().map(column).collect();

        let (mut choice, mut doubts) = (ColumnChoice::from(self.columns), Vec::new());
        for (chosen, doubt) in [
            (&mut choice.addresses, sheet.address_doubt()),
            (&mut choice.names, sheet.name_doubt()),
        ] {
            if let Some(ColumnDoubt { reason, guess }) = doubt.filter(|_| chosen.is_empty()) {
                chosen.push(guess.to_string());
                doubts.push(reason);
            }
        }
        let (file, faults) =
            match transfer::read_sheet(sheet, &choice, transfer::IN_FORM, &list, now) {
                Ok(file) => (file, Vec::new()),
                Err(problems) => (transfer::Import::default(), sentences(&problems)),
            };
        let addresses = Vec::from_iter(file.members.iter().map(|it| it.address.clone()));
        let present = member::among(&call.store, &list, &addresses).await?;
        let present: HashSet<_> = present.iter().map(|it| it.address.canonical()).collect();
        let new = file.members.iter().filter(|it| !present.contains(&it.address.canonical()));
        let members = Vec::from_iter(
            new.take(PREVIEWED_MEMBERS).map(|it| describe::member(&list, it, None, now)),
        );
        Ok(ImportPreview {
            list: summary(call, &list).await?,
            text: text::decode(&bytes),
            columns,
            address_column: choice.addresses,
            name_column: choice.names,
            doubts,
            faults,
            members,
            added: file.members.len() - present.len(),
            present: present.len(),
            left_out: file.left_out.iter().map(sentence).collect(),
        })
    }
}

request! {
    /// Removes several members. An address that is no member's is passed over.
    pub struct RemoveMany {
        pub list: Address,
        pub member: Many<Address>,
        /// More addresses, like a file for `pepsi list import`.
        pub text: Option<String>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct RemovedMembers {
    removed: usize,
    /// How many of the addresses were no member's.
    absent: usize,
    #[serde(flatten)]
    pub notice: Notice,
}

impl RemoveMany {
    /// The members, and the number of other addresses.
    async fn find(self, call: &Call) -> Result<(Vec<Member>, usize), Failure> {
        let list = managed_list(call, &self.list).await?;
        let mut addresses = self.member.0;
        if let Some(text) = &self.text {
            let listed = roster::sheet(Path::new(TEXT), text.as_bytes()).and_then(|sheet| {
                transfer::addresses(sheet, Vec::new(), "give only the members' column")
            });
            addresses.extend(listed.map_err(|problems| refusal(call, &problems))?);
        }
        if addresses.is_empty() {
            return Err(Failure::invalid("Name at least one member."));
        }
        addresses.sort_by_cached_key(Address::canonical);
        addresses.dedup_by_key(|address| address.canonical());
        let members = member::among(&call.store, &list, &addresses).await?;
        let absent = addresses.len() - members.len();
        Ok((members, absent))
    }
}

impl Operation for RemoveMany {
    const ROUTE: Route = Route::post("/lists/{list}/members/remove-many").for_domains();
    type Response = RemovedMembers;

    async fn run(self, call: &Call) -> Result<RemovedMembers, Failure> {
        let (members, absent) = self.find(call).await?;
        member::remove_many(&call.store, &members).await?;
        let rest = if absent == 0 { String::new() } else { format!(", {absent} not on the list") };
        let notice = Notice::new(format!("{} removed{rest}.", members.len()));
        Ok(RemovedMembers { removed: members.len(), absent, notice })
    }
}

impl Confirm for RemoveMany {
    async fn question(self, call: &Call) -> Result<Question, Failure> {
        let list = self.list.clone();
        let (members, absent) = self.find(call).await?;
        if members.is_empty() {
            return Err(Failure::invalid("None of these addresses is on the list.").at(TEXT));
        }
        let named = members.iter().take(NAMED_MEMBERS).map(|it| it.address.as_str());
        let mut text = Vec::from_iter(named).join(", ");
        if members.len() > NAMED_MEMBERS {
            text += &format!(" and {} more", members.len() - NAMED_MEMBERS);
        }
        text += " will get no more posts. Nobody is told.";
        if absent > 0 {
            text += &format!(" Not on the list: {absent} of the addresses.");
        }
        let title = format!("Remove {} from {list}?", counted(members.len() as u64, "member"));
        Ok(Question::new(title, text, "Remove"))
    }
}

fn refusal(call: &Call, problems: &Problems) -> Failure {
    let text =
        if call.session.is_some() { sentences(problems).join(" ") } else { problems.to_string() };
    Failure::invalid(text).at(TEXT)
}

fn sentences(problems: &Problems) -> Vec<String> {
    problems.iter().map(sentence).collect()
}

/// Without the name of the file, and without the parser's own account.
fn sentence(problem: &Problem) -> String {
    let reason = match problem.message.split_once(" is not a mail address: ") {
        Some((text, _)) => format!("{text} is not a mail address"),
        None => problem.message.clone(),
    };
    match problem.line {
        Some(line) => format!("Line {line}: {reason}."),
        None => format!("That cannot be read: {reason}."),
    }
}
