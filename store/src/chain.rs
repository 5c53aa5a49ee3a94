//! The hash chain. `docs/log.md` specifies these bytes, and they never change.

use sha2::{Digest, Sha256};

use crate::Event;

pub(crate) type Hash = [u8; 32];

/// What the first event follows.
pub(crate) const GENESIS: Hash = [0; 32];

/// An event as it is stored.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    pub event: Event,
    /// Goes with the text, so that erased text cannot be guessed from its digest.
    pub salt: Option<[u8; 16]>,
    pub digest: Option<Hash>,
    pub hash: Hash,
}

impl Record {
    pub fn seal(org: &str, previous: &Hash, event: Event) -> Record {
        let salt = event.text.is_some().then(rand::random);
        let mut record = Record { event, salt, digest: None, hash: GENESIS };
        record.digest = record.digest_of_text();
        record.hash = record.hash_after(org, previous);
        record
    }

    pub fn digest_of_text(&self) -> Option<Hash> {
        Some(Sha256::new().chain_update(self.salt?).chain_update(self.event.text.as_ref()?).finalize().into())
    }

    pub fn hash_after(&self, org: &str, previous: &Hash) -> Hash {
        let event = &self.event;
        let fields: [&[u8]; 13] = [
            b"rivetd-event-1",
            previous,
            org.as_bytes(),
            &event.position.to_be_bytes(),
            event.stream.as_bytes(),
            &event.revision.to_be_bytes(),
            event.id.as_bytes(),
            event.kind.as_bytes(),
            &u64::from(event.version).to_be_bytes(),
            &event.time.timestamp_millis().to_be_bytes(),
            event.metadata.as_bytes(),
            event.data.as_bytes(),
            self.digest.as_ref().map_or(&[], |digest| digest),
        ];
        let mut hasher = Sha256::new();
        for field in fields {
            hasher.update((field.len() as u32).to_be_bytes());
            hasher.update(field);
        }
        hasher.finalize().into()
    }
}
