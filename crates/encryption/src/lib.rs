//! End-to-end encryption for our users: keys, their discovery, OpenPGP, S/MIME and secure links.

mod belongings;
mod commands;
mod console;
pub mod discovery;
mod jobs;
pub mod keys;
mod pages;
mod revocation;
mod secure_link;
mod stages;

use pepsi_directory::belongings::Keeper;
use pepsi_operation::Command;
use pepsi_pipeline::Registry;
use pepsi_pipeline::job::Service;

pub fn register(registry: &mut Registry) {
    registry.stage::<stages::autocrypt_learn::AutocryptLearn>();
    registry.stage::<stages::decrypt::Decrypt>();
    registry.stage::<stages::encrypt::Encrypt>();
    registry.stage::<stages::reencrypt::Reencrypt>();
    registry.section::<jobs::keydisc::Config>();
    registry.queue::<jobs::keydisc::KeyDiscovery>(Service::Keydisc);
    registry.queue::<jobs::revocation::RevocationChecks>(Service::Keydisc);
    registry.add(commands::secret::REWRAPPING);
    registry.add::<&dyn Keeper>(&belongings::Encryption);
    registry.add(Command::group::<commands::keys::Command>(
        "keys",
        "Manage the OpenPGP and S/MIME keys of users and correspondents",
    ));
    let about = "List and revoke secure links";
    registry.add(Command::group::<commands::secure_link::Command>("link", about));
    keys::operations::register(registry);
    registry.add(console::PAGES);
    registry.add(pages::PAGES);
    registry.add(secure_link::WORDS);
}
