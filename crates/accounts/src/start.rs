//! A user's first page: one line on each of her pages.

use std::collections::BTreeMap;

use pepsi_mail::Address;
use pepsi_operation::{Call, Failure, Needs, Operation, Route, request};
use pepsi_web::console::StartLine;
use serde::Serialize;
use utoipa::ToSchema;

request! {
    /// Sums up an address in a few sentences.
    pub struct Show {
        /// Without it, the caller's.
        address: Option<Address>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct StartPage {
    address: String,
    /// By the path of the page that has more. Their wording may change.
    lines: BTreeMap<String, String>,
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/start").for_users().needs(Needs::Pipeline);
    type Response = StartPage;

    async fn run(self, call: &Call) -> Result<StartPage, Failure> {
        let address = own_or_named(call, self.address)?;
        let mut lines = BTreeMap::new();
        for line in call.registry.all::<StartLine>() {
            match (line.read)(call, &address).await {
                Ok(text) => drop(lines.insert(line.path.into(), text)),
                Err(failure) if failure.is_internal => return Err(failure),
                // That page is not for this address, as when it has no mailbox.
                Err(_) => {}
            }
        }
        Ok(StartPage { address: address.to_string(), lines })
    }
}

/// The caller's own may have a `+detail`.
pub fn own_or_named(call: &Call, named: Option<Address>) -> Result<Address, Failure> {
    let own = &call.user()?.address;
    let Some(named) = named.filter(|it| it.canonical() != own.canonical()) else {
        return Ok(own.clone());
    };
    call.owner(Some(named.canonical()), Address::canonical)?;
    Ok(named)
}
