//! What a project tells its agents.

use std::path::Path;

use super::Files;

const MAX_BYTES: usize = 32 << 10;

impl Files {
    /// The files of these names in the root and above it, up to the top of its repository, outermost first.
    /// Empty if there are none.
    pub(crate) fn instructions(&self, names: &[&str]) -> String {
        let root = self.root();
        let top = root.ancestors().position(|dir| dir.join(".git").exists()).unwrap_or(0);
        let dirs: Vec<&Path> = root.ancestors().take(top + 1).collect();
        let repository = Files::new(dirs[top]);
        let mut all = String::new();
        for dir in dirs.into_iter().rev() {
            let files = if dir == root { self } else { &repository };
            for path in names.iter().map(|name| dir.join(name)) {
                let Ok(content) = files.read(&path) else { continue };
                let text = String::from_utf8_lossy(&content[..content.len().min(MAX_BYTES)]);
                let text = text.trim_start_matches('\u{feff}').trim();
                // One name is often a link to another.
                if !all.contains(&format!(":\n\n{text}\n\n")) {
                    all += &format!("The project's instructions, from {}:\n\n{text}\n\n", path.display());
                }
            }
        }
        all
    }
}
