//! What to type into a mail client.

use pepsi_config::Value;
use pepsi_directory::account::{self, Login};
use pepsi_directory::domain::clients::{self, ClientPort, Protocol};
use pepsi_mail::Address;
use pepsi_operation::{Call, Failure, Needs, Operation, Route, request};
use pepsi_web::filters::escape_in_url;
use serde::Serialize;
use utoipa::ToSchema;

use crate::start::own_or_named;

request! {
    /// Tells the host, the ports and the login for an account's mail client.
    pub struct Show {
        /// Without it, the caller's.
        address: Option<Address>,
    }
}

#[derive(Serialize, ToSchema)]
pub struct ClientSetup {
    address: String,
    login: String,
    host: String,
    /// Each protocol's best first. None on a server without IMAP.
    ports: Vec<ClientSetupPort>,
    /// The address of a profile for Apple's devices.
    apple_profile: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ClientSetupPort {
    /// `imap`, `smtp` or `managesieve`.
    protocol: &'static str,
    port: u16,
    /// `tls` or `starttls`.
    security: &'static str,
}

impl Operation for Show {
    const ROUTE: Route = Route::get("/clients").for_users().needs(Needs::Pipeline);
    type Response = ClientSetup;

    async fn run(self, call: &Call) -> Result<ClientSetup, Failure> {
        let address = own_or_named(call, self.address)?;
        let unknown = || Failure::not_found(format!("No account has the address {address}."));
        let login = if address == call.user()?.address {
            call.user()?.login.clone()
        } else {
            let typed = Login::from_text(address.as_str()).map_err(|_| unknown())?;
            let login = account::login_for(&call.store, &typed).await?;
            let found = account::find(&call.store, &login).await?;
            found
                .filter(|it| it.address.canonical() == address.canonical())
                .ok_or_else(unknown)?
                .login
        };
        let ports = Vec::from_iter(clients::ports(&call.pipeline()?.file).iter().map(describe));
        let base = call.site.public_url.as_ref().filter(|_| !ports.is_empty());
        let query = escape_in_url(address.as_str());
        Ok(ClientSetup {
            address: address.to_string(),
            login: login.to_string(),
            host: call.site.hostname.to_string(),
            apple_profile: base.map(|url| format!("{url}/mail.mobileconfig?emailaddress={query}")),
            ports,
        })
    }
}

fn describe(port: &ClientPort) -> ClientSetupPort {
    let protocol = match port.protocol {
        Protocol::Imap => "imap",
        Protocol::Submission => "smtp",
        Protocol::ManageSieve => "managesieve",
    };
    let security = if port.is_implicit_tls { "tls" } else { "starttls" };
    ClientSetupPort { protocol, port: port.number, security }
}
