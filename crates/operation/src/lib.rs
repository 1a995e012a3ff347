//! What an operation is, and what the subjects' commands are made of. It knows no subject.

mod call;
pub mod change_log;
mod command;
pub mod data_dir;
mod failure;
mod input;
mod installation;
mod openapi;
mod operation;
pub mod output;
pub mod part;
pub mod privileges;
pub mod progress;
mod request;

pub use call::{Call, PasswordCheck};
pub use command::{Command, Rewrapping, Run, operator};
pub use failure::Failure;
pub use input::Input;
pub use installation::{Installation, store_settings};
pub use openapi::{API_PREFIX, ApiError, openapi};
pub use operation::{AnyOperation, Download, Needs, Notice, Operation, Route};
pub use part::Part;
pub use pepsi_directory::account::managed::ManagedAddresses;
pub use request::{
    Clearable, Many, OneOrMore, Others, Parameter, ParameterDoc, Request, Shape, Verbatim,
};
