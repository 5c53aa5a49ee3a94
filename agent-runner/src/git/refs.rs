//! Reading a ref from its files, which is a hundred times quicker than asking git.

use std::{fs, path::Path};

use domain::Sha;

pub enum Found {
    Commit(Sha),
    Absent,
    /// It is symbolic, or stored in another way.
    AskGit,
}

/// `name` is a full name such as `refs/heads/x`. One that git would refuse is absent.
pub fn read(git_dir: &Path, name: &str) -> Found {
    let odd = |c: char| c.is_ascii_control() || " ~^:?*[\\".contains(c);
    if !name.starts_with("refs/") || name.contains("..") || name.contains("@{") || name.contains(odd) {
        return Found::Absent;
    }
    // In this order, because packing writes the list before it removes the loose files.
    if let Ok(loose) = fs::read_to_string(git_dir.join(name)) {
        return loose.parse().map_or(Found::AskGit, Found::Commit);
    }
    if git_dir.join("reftable").exists() {
        return Found::AskGit;
    }
    let packed = fs::read(git_dir.join("packed-refs")).unwrap_or_default();
    let Some(end) = memchr::memmem::find(&packed, format!(" {name}\n").as_bytes()) else {
        return Found::Absent;
    };
    let start = memchr::memrchr(b'\n', &packed[..end]).map_or(0, |newline| newline + 1);
    String::from_utf8_lossy(&packed[start..end]).parse().map_or(Found::AskGit, Found::Commit)
}
