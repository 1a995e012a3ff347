//! Converts a [`Value`] to and from whichever type PostgreSQL has inferred for it.

use std::error::Error;

use bytes::{BufMut, Bytes, BytesMut};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, WrongType, to_sql_checked};

use crate::Value;

type Converted<T> = Result<T, Box<dyn Error + Sync + Send>>;

/// The first byte of `JSONB` on the wire; JSON text follows it.
const JSONB_VERSION: u8 = 1;

impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match (self, kind) {
            (Self::Null, _) => return Ok(IsNull::Yes),
            (Self::Int(number), &Type::INT8) => out.put_i64(*number),
            (Self::Int(number), &Type::INT4) if let Ok(number) = i32::try_from(*number) => {
                out.put_i32(number);
            }
            (Self::Int(number), &Type::BOOL) => out.put_u8(u8::from(*number != 0)),
            (Self::Text(text), &Type::TEXT | &Type::JSON) => out.put_slice(text.as_bytes()),
            (Self::Text(text), &Type::JSONB) => {
                out.put_u8(JSONB_VERSION);
                out.put_slice(text.as_bytes());
            }
            (Self::Bytes(bytes), &Type::BYTEA) => out.put_slice(bytes),
            _ => return Err(WrongType::new::<Self>(kind.clone()).into()),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, raw: &[u8]) -> Converted<Self> {
        Ok(match (kind, raw) {
            (&Type::INT8, _) => Self::Int(i64::from_sql(kind, raw)?),
            (&Type::INT4, _) => Self::Int(i32::from_sql(kind, raw)?.into()),
            (&Type::BOOL, _) => bool::from_sql(kind, raw)?.into(),
            (&Type::TEXT | &Type::JSON, text) | (&Type::JSONB, [JSONB_VERSION, text @ ..]) => {
                Self::Text(str::from_utf8(text)?.to_owned())
            }
            (&Type::BYTEA, _) => Self::Bytes(Bytes::copy_from_slice(raw)),
            _ => return Err(WrongType::new::<Self>(kind.clone()).into()),
        })
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
