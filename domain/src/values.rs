//! Small checked values that may stand in the hashed part of an event, since they hold no free text.

use sha2::{Digest as _, Sha256};

pub type Time = chrono::DateTime<chrono::Utc>;

/// Declares a short, copyable, lower-case word. Parsing ignores letter case and surrounding space.
macro_rules! word {
    ($(#[$doc:meta])* $name:ident, $size:literal, $pattern:expr, $expected:expr, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(arrayvec::ArrayString<$size>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Failure;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let valid: fn(&str) -> bool = $valid;
                let mut word = arrayvec::ArrayString::from(text.trim()).unwrap_or_default();
                word.make_ascii_lowercase();
                if valid(&word) {
                    return Ok(Self(word));
                }
                let shown = &text[..text.floor_char_boundary(80)];
                Err($crate::Failure::invalid(format!("expected {}, not {shown:?}", $expected)))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::values::Parser(std::marker::PhantomData))
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "pattern": ($pattern) })
            }
        }
    };
}
pub(crate) use word;

/// Reads a word where it lies. Every row and event has several, and none needs a `String`.
pub(crate) struct Parser<T>(pub std::marker::PhantomData<T>);

impl<T: std::str::FromStr<Err = crate::Failure>> serde::de::Visitor<'_> for Parser<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Ids are random, so a branch for each character would often be mispredicted.
#[inline]
pub(crate) fn made_of(word: &str, marks: &str) -> bool {
    let fits =
        |byte: u8| marks.bytes().fold(byte.is_ascii_alphanumeric(), |fits, mark| fits | (mark == byte));
    word.bytes().fold(!word.is_empty(), |all, byte| all & fits(byte))
}

fn hexadecimal(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

word! {
    /// What an operator calls a provider, a label or a tool.
    Name, 48, "^[0-9a-z._:=-]+$", "a name of up to 48 letters, digits and . _ : = -",
    |word| made_of(word, "._:=-")
}

word! {
    /// A git object id.
    Sha, 64, "^[0-9a-f]+$", "a full commit id of 40 or 64 hexadecimal digits",
    |word| matches!(word.len(), 40 | 64) && hexadecimal(word)
}

word! {
    /// A SHA-256.
    Digest, 64, "^[0-9a-f]{64}$", "64 hexadecimal digits",
    |word| word.len() == 64 && hexadecimal(word)
}

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        hex::encode(Sha256::digest(bytes)).parse().expect("a SHA-256 has 64 digits")
    }

    /// The digest of a value's JSON, in which the parts of a tuple cannot run together.
    pub fn of_json(value: &impl serde::Serialize) -> Self {
        Self::of(serde_json::to_vec(value).expect("plain data serialises"))
    }
}
