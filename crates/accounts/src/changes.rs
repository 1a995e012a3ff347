//! Reading the log of who changed what, as an operation and as `pepsi changes`.

use std::time::Duration;

use anyhow::Result;
use pepsi_config::Value;
use pepsi_operation::change_log::{self, ChangeFilter, LoggedChange};
use pepsi_operation::{
    Call, Command, Failure, Installation, Operation, Part, Route, Run, output, request,
};
use pepsi_pipeline::Registry;
use pepsi_store::earlier;
use serde::Serialize;
use utoipa::ToSchema;

pub fn register(registry: &mut Registry) {
    List::register(registry);
    registry
        .add(Command::single::<Arguments>("changes", "Show who changed what, the newest first"));
}

request! {
    /// Lists who changed what, the newest first.
    pub struct List {
        /// A login or, for commands, a system user.
        who: Option<String>,
        /// A part of the object, the operation or the summary.
        q: Option<String>,
        /// No older than this, such as 7d.
        within: Option<Duration>,
        /// The `next` of the part before.
        after: Option<String>,
        part: Part,
    }
}

#[derive(Serialize, ToSchema)]
pub struct LoggedChanges {
    changes: Vec<LoggedChange>,
    next: Option<String>,
}

impl Operation for List {
    const ROUTE: Route = Route::get("/changes").for_domains();
    type Response = LoggedChanges;

    async fn run(self, call: &Call) -> Result<LoggedChanges, Failure> {
        let filter = ChangeFilter {
            who: self.who.as_deref(),
            text: self.q.as_deref(),
            since: self.within.map(|age| earlier(call.store.now(), age)),
            before: self.after.as_deref(),
        };
        let mut changes = change_log::read(call, &filter, self.part.to_read()).await?;
        let next = self.part.cut(&mut changes).map(|last| last.id.clone());
        Ok(LoggedChanges { changes, next })
    }
}

#[derive(clap::Args)]
struct Arguments {
    /// Only those with this in their object, operation or summary
    text: Option<String>,
    /// Only those by this login or system user
    #[arg(long, value_name = "NAME")]
    who: Option<String>,
    /// No older than this, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = Duration::from_text)]
    within: Option<Duration>,
    /// Print an object on each line
    #[arg(long)]
    json: bool,
}

impl Run for Arguments {
    async fn run(self, installation: &Installation) -> Result<()> {
        let call = installation.call(List::ROUTE.needs).await?;
        let mut after = None;
        let mut rows = Vec::new();
        loop {
            let (who, q) = (self.who.clone(), self.text.clone());
            let request = List { who, q, within: self.within, after, part: Part::LONGEST };
            let LoggedChanges { changes, next } = request.perform(&call).await?;
            for change in changes {
                if self.json {
                    output::json(&change)?;
                } else {
                    let LoggedChange { at, who, through, object, summary, .. } = change;
                    rows.push([
                        output::time(at),
                        who,
                        through,
                        object.unwrap_or_default(),
                        summary,
                    ]);
                }
            }
            after = next;
            if after.is_none() {
                break;
            }
        }
        if !self.json {
            output::table(["TIME", "WHO", "THROUGH", "OBJECT", "WHAT"], rows)?;
        }
        Ok(())
    }
}
