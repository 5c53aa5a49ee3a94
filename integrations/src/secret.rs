//! Credentials from the configuration, which never show in a message or a log.

use std::{fmt, path::PathBuf};

use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;

#[derive(Clone, PartialEq, Deserialize)]
pub struct Secret(String);

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"a string, { env = "NAME" } or { file = "PATH" }"#)]
pub enum SecretSource {
    Given(Secret),
    Variable { env: String },
    File { file: PathBuf },
}

impl Secret {
    /// Pasted and saved secrets often come with a line end or a byte order mark.
    pub fn new(text: &str) -> Self {
        Self(text.trim_start_matches('\u{feff}').trim().into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether `signature` is the hexadecimal HMAC-SHA256 of `body`. It is compared in constant time.
    pub fn signed(&self, body: &[u8], signature: &str) -> bool {
        let mac = Hmac::<Sha256>::new_from_slice(self.0.as_bytes()).expect("HMAC takes a key of any length");
        hex::decode(signature.trim()).is_ok_and(|bytes| mac.chain_update(body).verify_slice(&bytes).is_ok())
    }

    /// For what a service says, in case it repeats what it was sent.
    pub fn redact(&self, text: &str) -> String {
        text.replace(&self.0, "[secret]")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl SecretSource {
    /// The error names the `key` and where its value was looked for.
    pub fn read(&self, key: &str) -> Result<Secret, String> {
        let text = match self {
            Self::Given(secret) => Ok(secret.0.clone()),
            Self::Variable { env } => std::env::var(env).map_err(|_| format!("{key}: ${env} is not set")),
            Self::File { file } => {
                std::fs::read_to_string(file).map_err(|error| format!("{key}: {}: {error}", file.display()))
            }
        };
        Some(Secret::new(&text?)).filter(|secret| !secret.0.is_empty()).ok_or(format!("{key} is empty"))
    }

    pub fn file(&self) -> Option<&PathBuf> {
        match self {
            Self::File { file } => Some(file),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_are_checked_as_rfc_4231_has_it() {
        let signature = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
        let secret = Secret::new("\u{feff}Jefe\r\n");
        assert!(secret.signed(b"what do ya want for nothing?", signature));
        assert!(!secret.signed(b"what do ya want for nothing!", signature));
        assert!(!secret.signed(b"what do ya want for nothing?", &signature[..8]));
        assert!(!secret.signed(b"", ""));
        assert!(!format!("{:?}", SecretSource::Given(secret)).contains("Jefe"));
    }
}
