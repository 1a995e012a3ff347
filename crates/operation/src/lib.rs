//! What an operation is, and what the subjects' commands are made of. It knows no subject.

mod call;
pub mod change_log;
mod code;
mod command;
mod confirm;
pub mod data_dir;
mod failure;
mod input;
mod installation;
pub mod mail_files;
mod multipart;
mod openapi;
mod operation;
pub mod output;
pub mod part;
pub mod privileges;
mod problem;
pub mod progress;
mod request;
mod sort;
mod typed;

pub use call::{Call, PasswordCheck};
pub use code::check_code;
pub use command::{Command, Rewrapping, Run, operator};
pub use confirm::{Confirm, Question};
pub use failure::Failure;
pub use input::Input;
pub use installation::{Installation, store_settings};
pub use openapi::{API_PREFIX, ApiError, openapi};
pub use operation::{AnyOperation, Download, Needs, Notice, Operation, Route};
pub use part::Part;
pub use pepsi_directory::account::managed::ManagedAddresses;
pub use problem::{ProblemSource, SiteProblem, site_problems};
pub use request::{
    Clearable, Many, OneOrMore, Others, Parameter, ParameterDoc, Request, Shape, Upload, Verbatim,
};
pub use sort::Sort;
pub use typed::parse_typed;
