//! A worker's one secret, from which its address and its NATS key both follow.

use std::str::FromStr;

use domain::Failure;
use nkeys::{KeyPair, KeyPairType};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Address, RESYNC};

#[derive(Clone)]
pub struct WorkerToken {
    pub address: Address,
    text: String,
}

impl WorkerToken {
    pub fn new(secret: &str, address: Address) -> Self {
        Self { address, text: format!("{secret}.{}.{}", address.org, address.worker) }
    }

    pub fn reveal(&self) -> &str {
        &self.text
    }

    /// Its entry for `authorization.users` in the NATS server's configuration. It holds no secret.
    pub fn nats_user(&self) -> Value {
        let [up, down] = ["up", "down"].map(|direction| self.address.subject(direction) + ".>");
        json!({ "nkey": self.key().public_key(), "permissions": { "publish": [up], "subscribe": [down, RESYNC] } })
    }

    /// The prefix keeps it apart from the token's plain hash, which the log holds.
    pub(crate) fn key(&self) -> KeyPair {
        let seed = Sha256::digest(format!("rivetd NATS key 1\n{}", self.text));
        KeyPair::new_from_raw(KeyPairType::User, seed.into()).expect("any 32 bytes are a seed")
    }
}

impl FromStr for WorkerToken {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        let text = text.trim_start_matches('\u{feff}').trim().to_ascii_lowercase();
        let parsed = || match text.split('.').collect::<Vec<_>>()[..] {
            [secret, org, worker] if secret.starts_with("rvw_") => {
                Some(Self::new(secret, Address { org: org.parse().ok()?, worker: worker.parse().ok()? }))
            }
            _ => None,
        };
        parsed().ok_or_else(|| {
            Failure::invalid("this is not a worker's token, which looks like rvw_SECRET.org_ID.worker_ID")
                .hint("`rivetd worker register NAME` makes one.")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_saved_by_an_editor_gives_the_same_key() {
        let [clean, saved, other] =
            ["rvw_abc.org_1.worker_2", "\u{feff} rvw_abc.org_1.worker_2\r\n", "rvw_abd.org_1.worker_2"]
                .map(|text| text.parse::<WorkerToken>().unwrap().nats_user());
        assert_eq!(clean, saved);
        assert_ne!(clean["nkey"], other["nkey"]);
        assert_eq!(clean["permissions"]["publish"], json!(["rivetd.up.org_1.worker_2.>"]));
    }

    #[test]
    fn what_is_not_a_token_is_refused_without_being_quoted() {
        for text in ["", "rvp_hunter2", "rvw_hunter2", "rvw_hunter2.org_1.*", "rvw_hunter2.org_1.worker_2.x"]
        {
            assert!(!text.parse::<WorkerToken>().err().unwrap().message.contains("hunter2"));
        }
    }
}
