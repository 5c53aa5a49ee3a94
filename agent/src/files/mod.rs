//! The sandbox through which the built-in agent's tools reach files.
//!
//! Invariant: nothing outside the root, and nothing in a `.git`, is read or written, whatever links lie on the way.

mod instructions;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions};
use parking_lot::RwLock;

use crate::permissions::{outside_git, resolve};

/// The largest file that is read from the disk.
pub const MAX_FILE_BYTES: u64 = 8 << 20;

/// A program that owns some of the text, such as an editor with unsaved buffers.
///
/// `None` means "not mine", and the disk answers. Paths are absolute, start with the root as it was given, and
/// have already been checked against the sandbox. Methods are called off the async runtime, and may block.
pub trait FileHost: Send + Sync {
    /// The text that the user sees.
    fn read(&self, path: &Path) -> Option<String>;

    /// Takes new text. A host that does must also save it to the disk, where the agent's builds look for it.
    fn write(&self, path: &Path, content: &str) -> Option<Result<(), FileError>>;

    /// What the user is looking at. The model is offered the `EditorInfo` tool only while this answers.
    fn editor_info(&self) -> Option<String> {
        None
    }
}

/// Why a file could not be read or written. The model is told.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    #[error("it is outside the working directory, or behind a link that leads nowhere")]
    OutsideRoot,
    #[error("it is inside .git")]
    InsideGit,
    #[error("it is not a regular file")]
    NotAFile,
    #[error("it is larger than {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    /// A host's own reason.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A directory, and optionally a [`FileHost`] in front of it. Clones share both, so a host keeps one to steer a
/// running agent.
///
/// ```
/// use rivetd_agent::files::{FileError, Files};
///
/// let project = tempfile::tempdir()?;
/// let files = Files::new(project.path());
/// files.write("src/a.txt", b"hello")?;
/// assert_eq!(files.read("src/a.txt")?, b"hello");
/// assert!(matches!(files.read("../a.txt"), Err(FileError::OutsideRoot)));
/// # Ok::<(), FileError>(())
/// ```
#[derive(Clone)]
pub struct Files(Arc<RwLock<View>>);

#[derive(Clone)]
struct View {
    root: PathBuf,
    host: Option<Arc<dyn FileHost>>,
}

impl Files {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self(Arc::new(RwLock::new(View { root: absolute(root.into()), host: None })))
    }

    /// Puts a host in front of the disk, from the next tool call on.
    pub fn set_host(&self, host: Arc<dyn FileHost>) {
        self.0.write().host = Some(host);
    }

    /// Moves the sandbox, and the directory in which commands run, from the next tool call on.
    pub fn set_root(&self, root: impl Into<PathBuf>) {
        self.0.write().root = absolute(root.into());
    }

    pub fn root(&self) -> PathBuf {
        self.0.read().root.clone()
    }

    /// The host's answer to [`FileHost::editor_info`].
    pub fn editor_info(&self) -> Option<String> {
        self.view().host?.editor_info()
    }

    /// The one name of a file in the sandbox: absolute, with `..` and the links below the root resolved.
    pub fn locate(&self, path: impl AsRef<Path>) -> Result<PathBuf, FileError> {
        let view = self.view();
        Ok(view.root.join(view.relative(path.as_ref())?))
    }

    /// The host's text, or else the disk's bytes. A relative path starts at the root.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>, FileError> {
        let view = self.view();
        let path = view.relative(path.as_ref())?;
        if let Some(text) = view.host.as_ref().and_then(|host| host.read(&view.root.join(&path))) {
            return Ok(text.into());
        }
        let dir = view.open()?;
        // Before opening, which would wait for ever on a named pipe.
        let size = regular(&dir, &path)?.len();
        if size > MAX_FILE_BYTES {
            return Err(FileError::TooLarge);
        }
        let mut content = Vec::with_capacity(size as usize);
        dir.open(&path)?.read_to_end(&mut content)?;
        Ok(content)
    }

    /// Hands the text to the host, or else replaces the file in one step, keeping its mode.
    pub fn write(&self, path: impl AsRef<Path>, content: &[u8]) -> Result<(), FileError> {
        let view = self.view();
        let path = view.relative(path.as_ref())?;
        if let (Some(host), Ok(text)) = (&view.host, str::from_utf8(content))
            && let Some(result) = host.write(&view.root.join(&path), text)
        {
            return result;
        }
        let dir = view.open()?;
        let permissions = match regular(&dir, &path) {
            Ok(metadata) => Some(metadata.permissions()),
            Err(error) if error.is_not_found() => None,
            Err(error) => return Err(error),
        };
        if let Some(parent) = path.parent() {
            dir.create_dir_all(parent)?;
        }
        let draft = path.with_file_name(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
        let mut file = dir.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
        let written = permissions
            .map_or(Ok(()), |permissions| file.set_permissions(permissions))
            .and_then(|()| file.write_all(content))
            .and_then(|()| dir.rename(&draft, &dir, &path));
        Ok(written.inspect_err(|_| drop(dir.remove_file(&draft)))?)
    }

    /// The files at or under a path that git does not ignore, in order, relative to the root.
    pub fn walk(&self, path: impl AsRef<Path>) -> Result<impl Iterator<Item = PathBuf>, FileError> {
        let view = self.view();
        let start = view.root.join(view.relative(path.as_ref())?);
        start.metadata()?;
        let walk = ignore::WalkBuilder::new(start)
            .hidden(false)
            .ignore(false)
            .filter_entry(|entry| outside_git(entry.file_name().as_ref()))
            .sort_by_file_name(Ord::cmp)
            .build();
        let files = walk.flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        Ok(files.filter_map(move |entry| Some(entry.path().strip_prefix(&view.root).ok()?.to_owned())))
    }

    /// A copy, so that a host may call back into `Files`, and one operation sees one root.
    fn view(&self) -> View {
        self.0.read().clone()
    }
}

impl View {
    fn relative(&self, path: &Path) -> Result<PathBuf, FileError> {
        let root = self.root.canonicalize()?;
        let resolved = resolve(&root.join(path)).ok_or(FileError::OutsideRoot)?;
        let relative = resolved.strip_prefix(&root).map_err(|_| FileError::OutsideRoot)?;
        if outside_git(relative) { Ok(relative.to_owned()) } else { Err(FileError::InsideGit) }
    }

    /// A handle that cannot be left, even if a link appears after `relative` has looked.
    fn open(&self) -> io::Result<Dir> {
        Dir::open_ambient_dir(&self.root, cap_std::ambient_authority())
    }
}

impl FileError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::NotFound)
    }
}

fn regular(dir: &Dir, path: &Path) -> Result<cap_std::fs::Metadata, FileError> {
    let metadata = dir.metadata(Path::new(".").join(path))?;
    if metadata.is_file() { Ok(metadata) } else { Err(FileError::NotAFile) }
}

fn absolute(path: PathBuf) -> PathBuf {
    std::path::absolute(&path).unwrap_or(path)
}
