//! The worker's own files: errors that name them, atomic writes, and locks that hold between processes.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
    time::Duration,
};

use domain::{Code, Failure};
use serde::{Serialize, de::DeserializeOwned};

pub trait At<T> {
    /// Says which file an error is about.
    fn at(self, path: &Path) -> Result<T, Failure>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Failure> {
        self.map_err(|error| {
            let message = format!("{}: {error}", path.display());
            match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                    Failure::new(Code::Unavailable, message).hint("Free some space on the worker's disk.")
                }
                _ => Failure::new(Code::Internal, message),
            }
        })
    }
}

/// An exclusive lock, which ends with this value or with the process.
pub struct Lock(File);

impl Lock {
    pub fn try_take(path: &Path) -> Result<Option<Self>, Failure> {
        let file = File::options().create(true).append(true).mode(0o600).open(path).at(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at(path),
        }
    }

    /// Polls, because a thread that blocks on a lock cannot be cancelled.
    pub async fn take(path: &Path) -> Result<Self, Failure> {
        let mut pause = Duration::from_millis(1);
        loop {
            if let Some(lock) = Self::try_take(path)? {
                return Ok(lock);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being started still shares the descriptor.
        _ = self.0.unlock();
    }
}

/// Makes a folder and its parents, for the owner alone.
pub fn make_dir(path: &Path) -> Result<(), Failure> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)
}

/// Replaces a file whole or not at all.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path)).at(path)?;
    draft.write_all(content.as_ref()).at(path)?;
    draft.persist(path).map(drop).map_err(io::Error::from).at(path)
}

/// A file's content, or `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>, Failure> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        content => content.map(Some).at(path),
    }
}

/// A small JSON file. One that a power cut left damaged counts as absent.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Failure> {
    Ok(read(path)?.and_then(|json| serde_json::from_slice(&json).ok()))
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<(), Failure> {
    write(path, serde_json::to_vec(value).map_err(io::Error::from).at(path)?)
}

/// Removes whatever is there. A link is removed, never followed.
pub fn remove(path: &Path) -> Result<(), Failure> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path)
            .or_else(|_| {
                open_up(path);
                fs::remove_dir_all(path)
            })
            .at(path),
        _ => fs::remove_file(path).at(path),
    }
}

/// Tools such as Go's leave folders that not even their owner may write to.
fn open_up(folder: &Path) {
    if fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir()) {
        _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
        fs::read_dir(folder).into_iter().flatten().flatten().for_each(|entry| open_up(&entry.path()));
    }
}

/// Runs work on files whose number or size we do not control.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down and is about to drop the caller.
        Err(_) => std::future::pending().await,
    }
}
