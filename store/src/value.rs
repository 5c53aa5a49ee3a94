//! The values of columns and parameters.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Int(i64),
    /// Only from raw queries, such as an average.
    Real(f64),
    Text(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int,
    Text,
}

impl Value {
    pub fn as_int(&self) -> Option<i64> {
        if let Value::Int(int) = self { Some(*int) } else { None }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = self { Some(text) } else { None }
    }

    pub(crate) fn fitted(self) -> Value {
        match self {
            Value::Text(text) => Value::Text(fit_owned(text)),
            other => other,
        }
    }
}

/// Makes any text fit a column. PostgreSQL refuses NUL and long index entries, so such a text becomes
/// its start and its digest. Parameters get the same treatment, so equality still finds it.
pub(crate) fn fit(text: &str) -> Cow<'_, str> {
    if text.len() <= 512 && !text.contains('\0') {
        return Cow::Borrowed(text);
    }
    let start = text[..text.floor_char_boundary(440)].replace('\0', " ");
    Cow::Owned(format!("{start}…{}", hex::encode(Sha256::digest(text))))
}

pub(crate) fn fit_owned(text: String) -> String {
    match fit(&text) {
        Cow::Borrowed(_) => text,
        Cow::Owned(fitted) => fitted,
    }
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Value {
            /// Saturates, so that the largest number still works as "no limit".
            fn from(int: $integer) -> Value {
                Value::Int(i64::try_from(int).unwrap_or(i64::MAX))
            }
        }
    )*};
}
from_integers!(bool, i32, u32, i64, u64, usize);

impl From<&str> for Value {
    fn from(text: &str) -> Value {
        Value::Text(text.into())
    }
}

impl From<&String> for Value {
    fn from(text: &String) -> Value {
        Value::Text(text.clone())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Value {
        Value::Text(text)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::Null, Into::into)
    }
}

/// Sorted, and each once.
pub(crate) fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}
