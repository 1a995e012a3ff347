//! Reads a body, piece by piece or whole.

use bytes::Bytes;

use super::{Body, Budgeted, CHUNK};
use crate::{Result, Store};

/// Gives a body in pieces of at most 256 KiB. It never ends early without an error.
pub struct BodyReader {
    store: Store,
    body: Body,
    position: u64,
    seq: usize,
}

impl Store {
    pub fn read_body(&self, body: &Body) -> BodyReader {
        BodyReader { store: self.clone(), body: body.clone(), position: 0, seq: 0 }
    }

    /// The whole body. A large one waits for its share of the memory budget, and holds that until
    /// the bytes are dropped, so a caller should load no second body meanwhile.
    pub async fn load_body(&self, body: &Body) -> Result<Bytes> {
        if let Some(bytes) = &body.bytes {
            return Ok(bytes.clone());
        }
        let mut reader = self.read_body(body);
        if body.size <= CHUNK as u64 {
            return Ok(reader.next().await?.unwrap_or_default());
        }
        let budgets = &self.0.budgets;
        let share = body.size.div_ceil(CHUNK as u64).min(budgets.loaded_chunks.into()) as u32;
        let permit = budgets.loaded.clone().acquire_many_owned(share).await;
        let mut bytes = Vec::with_capacity(body.size as usize);
        while let Some(piece) = reader.next().await? {
            bytes.extend_from_slice(&piece);
        }
        Ok(Bytes::from_owner(Budgeted { bytes, _permits: permit.into_iter().collect() }))
    }
}

impl BodyReader {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.position >= self.body.size {
            return Ok(None);
        }
        let piece = match &self.body.bytes {
            Some(bytes) => {
                let start = self.position as usize;
                bytes.slice(start..bytes.len().min(start + CHUNK))
            }
            None => self.store.read_chunk(self.body.id().unwrap_or_default(), self.seq).await?,
        };
        self.position += piece.len() as u64;
        self.seq += 1;
        Ok(Some(piece))
    }
}
