//! A session's unix socket, which is its lease: an address that answers is never bound again.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::Pid;
use tokio::net::{UnixListener, UnixStream};

/// The longest path that fits a socket address on every system.
const MAX_PATH: usize = 100;

/// Removes the socket when dropped.
pub struct Lease {
    pub listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl Lease {
    pub async fn bind(path: &Path) -> io::Result<Self> {
        let address = Address::of(path)?;
        address.lock().await?;
        let listener = UnixListener::bind(&address.short)?;
        std::fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(Self { listener, path: path.into(), inode: path.metadata()?.ino() })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.path.metadata().is_ok_and(|now| now.ino() == self.inode) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

/// Connects, or removes a socket with nobody behind it.
pub async fn connect(path: &Path) -> Option<UnixStream> {
    let address = Address::of(path).ok()?;
    let mut locked = false;
    for _ in 0..500 {
        match UnixStream::connect(&address.short).await {
            Ok(stream) => return Some(stream),
            // Under the lock no session is between `bind` and `listen`, or about to replace this socket.
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && !locked => {
                address.lock().await.ok()?;
                locked = true;
            }
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                let _ = std::fs::remove_file(path);
                break;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                tokio::time::sleep(Duration::from_millis(10)).await
            }
            Err(_) => break,
        }
    }
    None
}

/// The process that listens.
pub fn peer(stream: &UnixStream) -> Option<Pid> {
    Pid::from_raw(stream.peer_cred().ok()?.pid()?)
}

/// A name for a socket that fits an address, however deep its directory lies.
struct Address {
    dir: File,
    short: PathBuf,
}

impl Address {
    fn of(path: &Path) -> io::Result<Self> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let dir = File::open(parent)?;
        let by_descriptor = || Path::new(&format!("/proc/self/fd/{}", dir.as_raw_fd())).join(name);
        let short = if path.as_os_str().len() <= MAX_PATH { path.into() } else { by_descriptor() };
        Ok(Self { dir, short })
    }

    /// Locks the directory until this is dropped.
    async fn lock(&self) -> io::Result<()> {
        loop {
            match self.dir.try_lock() {
                Err(std::fs::TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(1)).await,
                locked => return Ok(locked?),
            }
        }
    }
}
