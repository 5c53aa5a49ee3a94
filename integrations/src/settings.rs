//! What the settings of all outside services share: each entry has one organisation, and can come from the
//! environment.

use crate::SecretSource;

pub fn default_org() -> String {
    "default".into()
}

/// Whether an entry's `org` names the organisation that has this id and name.
pub fn serves(entry: &str, org: [&str; 2]) -> bool {
    org.iter().any(|key| key.to_lowercase() == entry.trim().to_lowercase())
}

/// The variables that start with a prefix.
pub struct Environment(pub &'static str);

impl Environment {
    pub fn value(&self, key: &str) -> Option<String> {
        let value = std::env::var(format!("{}_{key}", self.0)).ok()?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// In `KEY`, or in the file that `KEY_FILE` names.
    pub fn secret(&self, key: &str) -> Option<SecretSource> {
        match self.value(&format!("{key}_FILE")) {
            Some(file) => Some(SecretSource::File { file: file.into() }),
            None => self.value(key).map(|_| SecretSource::Variable { env: format!("{}_{key}", self.0) }),
        }
    }
}
