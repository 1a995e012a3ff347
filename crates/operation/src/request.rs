//! Requests: structs whose fields are an operation's parameters, each declared once with its help.

use pepsi_config::Value;

use crate::{Failure, Input};

/// Declares a request. Its doc comment is the operation's summary, and a field's is its help.
///
/// A field is any [`Value`], and is required unless it is an `Option` or has a default, as in
/// `force: bool = "no"`. It may also be [`Many`], [`Clearable`], [`Verbatim`], [`Others`], or
/// another request, whose parameters it then brings in.
#[macro_export]
macro_rules! request {
    ($(#[doc = $summary:literal])* $vis:vis struct $name:ident {
        $($(#[doc = $help:literal])* $field_vis:vis $field:ident: $type:ty $(= $default:literal)?),* $(,)?
    }) => {
        $(#[doc = $summary])*
        $vis struct $name { $($(#[doc = $help])* $field_vis $field: $type),* }

        impl $crate::Request for $name {
            const SUMMARY: &str = concat!($($summary),*);

            fn parameters() -> Vec<$crate::ParameterDoc> {
                let lists: Vec<Vec<$crate::ParameterDoc>> = vec![$(<$type as $crate::Parameter>::docs(
                    stringify!($field), None$(.or(Some($default)))?, concat!($($help),*),
                )),*];
                lists.concat()
            }

            fn read(_input: &$crate::Input) -> ::std::result::Result<Self, $crate::Failure> {
                Ok(Self { $($field: $crate::Parameter::read(
                    _input, stringify!($field), None$(.or(Some($default)))?,
                )?),* })
            }
        }

        impl $crate::Parameter for $name {
            fn docs(_: &str, _: Option<&str>, _: &str) -> Vec<$crate::ParameterDoc> {
                <Self as $crate::Request>::parameters()
            }

            fn read(
                input: &$crate::Input,
                _: &str,
                _: Option<&str>,
            ) -> ::std::result::Result<Self, $crate::Failure> {
                <Self as $crate::Request>::read(input)
            }
        }
    };
}

/// Implemented by [`request!`].
pub trait Request: Sized {
    const SUMMARY: &str;

    fn parameters() -> Vec<ParameterDoc>;

    fn read(input: &Input) -> Result<Self, Failure>;
}

/// A type that a request's field can have.
pub trait Parameter: Sized {
    fn docs(
        name: &'static str,
        default: Option<&'static str>,
        help: &'static str,
    ) -> Vec<ParameterDoc>;

    fn read(input: &Input, name: &str, default: Option<&str>) -> Result<Self, Failure>;
}

#[derive(Clone)]
pub struct ParameterDoc {
    pub name: &'static str,
    /// As [`Value::kind`] gives it.
    pub kind: String,
    pub shape: Shape,
    pub default: Option<&'static str>,
    pub help: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Required,
    Optional,
    Many,
    OneOrMore,
    Clearable,
    Others,
}

/// A parameter that may be repeated, or be an array.
pub struct Many<T>(pub Vec<T>);

/// The same, but it is required.
pub struct OneOrMore<T>(pub Vec<T>);

/// A value that stays as it is if it is left out, and is cleared if it is blank or null. An array
/// stands for a list in `pepsi.conf`.
pub struct Clearable(pub Option<String>);

/// Text whose blanks count, such as a password or a file.
pub struct Verbatim(pub String);

/// A form's file, or the text that was sent in its place. It is empty if there is none.
pub struct Upload(pub Vec<u8>);

/// All parameters by name, each as a [`Clearable`]. The operation must refuse those that it does not know.
pub struct Others(pub Vec<(String, String)>);

impl<T: Value> Parameter for T {
    fn docs(
        name: &'static str,
        default: Option<&'static str>,
        help: &'static str,
    ) -> Vec<ParameterDoc> {
        let is_optional = default.is_some() || T::absent().is_some();
        let shape = if is_optional { Shape::Optional } else { Shape::Required };
        vec![ParameterDoc { name, kind: T::kind(), shape, default, help }]
    }

    fn read(input: &Input, name: &str, default: Option<&str>) -> Result<Self, Failure> {
        match (input.optional(name)?, default) {
            (Some(value), _) => Ok(value),
            (None, Some(default)) => T::from_text(default).map_err(Failure::internal),
            (None, None) => T::absent().ok_or_else(|| Failure::missing(name)),
        }
    }
}

impl<T: Value> Parameter for Many<T> {
    fn docs(name: &'static str, _: Option<&str>, help: &'static str) -> Vec<ParameterDoc> {
        vec![ParameterDoc { name, kind: T::kind(), shape: Shape::Many, default: None, help }]
    }

    fn read(input: &Input, name: &str, _: Option<&str>) -> Result<Self, Failure> {
        input.all(name).map(Self)
    }
}

impl<T: Value> Parameter for OneOrMore<T> {
    fn docs(name: &'static str, _: Option<&str>, help: &'static str) -> Vec<ParameterDoc> {
        vec![ParameterDoc { name, kind: T::kind(), shape: Shape::OneOrMore, default: None, help }]
    }

    fn read(input: &Input, name: &str, _: Option<&str>) -> Result<Self, Failure> {
        let values = input.all(name)?;
        if values.is_empty() {
            return Err(Failure::missing(name));
        }
        Ok(Self(values))
    }
}

impl Parameter for Clearable {
    fn docs(name: &'static str, _: Option<&str>, help: &'static str) -> Vec<ParameterDoc> {
        text(name, Shape::Clearable, help)
    }

    fn read(input: &Input, name: &str, _: Option<&str>) -> Result<Self, Failure> {
        Ok(Self(input.joined(name)))
    }
}

impl Parameter for Verbatim {
    fn docs(name: &'static str, _: Option<&str>, help: &'static str) -> Vec<ParameterDoc> {
        text(name, Shape::Required, help)
    }

    fn read(input: &Input, name: &str, _: Option<&str>) -> Result<Self, Failure> {
        Ok(Self(input.text(name).to_owned()))
    }
}

impl Parameter for Upload {
    fn docs(name: &'static str, _: Option<&str>, help: &'static str) -> Vec<ParameterDoc> {
        text(name, Shape::Optional, help)
    }

    fn read(input: &Input, name: &str, _: Option<&str>) -> Result<Self, Failure> {
        Ok(Self(input.bytes(name).to_vec()))
    }
}

impl Parameter for Others {
    fn docs(name: &'static str, _: Option<&str>, help: &'static str) -> Vec<ParameterDoc> {
        text(name, Shape::Others, help)
    }

    fn read(input: &Input, _: &str, _: Option<&str>) -> Result<Self, Failure> {
        let pair = |name: &str| (name.to_owned(), input.joined(name).unwrap_or_default());
        Ok(Self(input.names().map(pair).collect()))
    }
}

fn text(name: &'static str, shape: Shape, help: &'static str) -> Vec<ParameterDoc> {
    vec![ParameterDoc { name, kind: String::kind(), shape, default: None, help }]
}
