//! What is wrong with the site, as each subject sees it. The overview leads with these.

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use pepsi_pipeline::Registry;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Call, Failure};

#[derive(Serialize, ToSchema)]
pub struct SiteProblem {
    /// Mail is late, refused or at risk now. Otherwise it is a warning.
    pub is_urgent: bool,
    /// Such as "300 messages wait for example.net: connection refused".
    pub cause: String,
    pub since: Option<Timestamp>,
    pub next_step: String,
    /// The path of the console's page for that step.
    pub link: Option<String>,
}

pub trait ProblemSource: Sized + 'static {
    /// Runs at each view of the overview, so it reads the database and asks no other host.
    fn problems(call: &Call) -> impl Future<Output = Result<Vec<SiteProblem>, Failure>> + Send;

    fn register_problems(registry: &mut Registry) {
        registry.add(AnySource(|call| Box::pin(Self::problems(call))));
    }
}

type Found = Result<Vec<SiteProblem>, Failure>;

struct AnySource(fn(&Call) -> BoxFuture<'_, Found>);

/// The urgent ones come first. A source that fails is a problem itself, and hides no other.
pub async fn site_problems(call: &Call) -> Vec<SiteProblem> {
    let mut all = Vec::new();
    for source in call.registry.all::<AnySource>() {
        match source.0(call).await {
            Ok(problems) => all.extend(problems),
            Err(failure) => all.push(SiteProblem {
                is_urgent: false,
                cause: format!("A check could not be made. {}", failure.disclose()),
                since: None,
                next_step: "Load this page again.".into(),
                link: None,
            }),
        }
    }
    all.sort_by_key(|problem| !problem.is_urgent);
    all
}
