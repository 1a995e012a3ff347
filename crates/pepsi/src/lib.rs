//! The subjects that make up Pepsi, and what needs all of them: the whole configuration and its checks.

pub mod configuration;
mod console;
pub mod doctor;

use std::sync::LazyLock;

use pepsi_pipeline::Registry;

/// In the order in which `pepsi --help` lists their commands.
pub const SUBJECTS: &[fn(&mut Registry)] = &[
    pepsi_queue::register,
    pepsi_accounts::register,
    pepsi_mailbox::register,
    pepsi_routing::register,
    pepsi_delivery::register,
    pepsi_signing::register,
    pepsi_reports::register,
    pepsi_spam::register,
    pepsi_gates::register,
    pepsi_lists::register,
    pepsi_encryption::register,
    console::register,
];

pub fn registry() -> &'static Registry {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
        let mut registry = Registry::default();
        for register in SUBJECTS {
            register(&mut registry);
        }
        registry
    });
    &REGISTRY
}
