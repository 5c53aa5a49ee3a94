//! What can go wrong, sorted by what the caller can do about it.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("stream {stream} is at revision {current}")]
    Conflict { stream: String, current: u64 },
    /// Worth trying again. An append whose connection broke during the commit may have been stored.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("this store needs a newer rivetd: {0}")]
    TooNew(String),
    /// The caller's input was refused, and nothing has changed.
    #[error("{0}")]
    Invalid(String),
    #[error("the store is damaged: {0}")]
    Corrupt(String),
    #[error("database error: {0}")]
    Database(String),
    #[error("{0}")]
    Io(String),
}

impl Error {
    pub(crate) fn closed() -> Error {
        Error::Unavailable("it has been closed".into())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error::Io(error.to_string())
    }
}
