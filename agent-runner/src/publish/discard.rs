//! Putting named files back as the last commit has them.

use std::{collections::BTreeSet, path::Path};

use domain::{Code, Failure, publish::Discard};

use super::{Publisher, head_moved, listed, trees::obstacle};
use crate::worktree::{Snapshot, relative};

impl Publisher {
    pub(super) async fn discard(&self, step: &Discard) -> Result<Vec<String>, Failure> {
        let paths = step.paths.iter().map(|path| relative(path)).collect::<Result<Vec<_>, _>>()?;
        let named = BTreeSet::from_iter(paths.iter().map(|path| path.as_path()));
        let _lock = self.worktree.lock().await?;
        self.require_at_rest()?;
        let Snapshot { head, tree, files } = self.worktree.snapshot(&paths).await?;
        if head != step.head {
            return Err(head_moved(head));
        }
        if let Some(inner) = files.keys().map(Path::new).find(|path| !named.contains(path)) {
            let message = format!("paths names a folder, which also holds changes to {inner:?}");
            return Err(Failure::invalid(message).hint("Name each file whose changes are to be discarded."));
        }
        // Each file is as it was when this was asked for, or else an attempt that was cut short has put it back.
        let asked = step.tree.unwrap_or(head);
        if self.differences(asked, tree).await?.iter().any(|change| files.contains_key(&change.path)) {
            return Err(Failure::new(
                Code::StalePreparation,
                "the files changed before they could be discarded",
            ));
        }
        let changes = self.differences(tree, head).await?;
        if let Some(path) = obstacle(&self.worktree.path(), &changes) {
            return Err(Failure::invalid(format!("{path:?} is in the way, and paths does not name it")));
        }
        self.apply(&changes).await?;
        self.worktree.git("reset").args(["-q", head.as_str()]).paths(&paths).run().await?;
        self.worktree.fill_lfs_files().await?;
        // Or a lost checkout would come back with what was discarded.
        self.worktree.checkpoint().await?;
        Ok(listed(self.differences(asked, head).await?.iter().map(|change| &change.path)))
    }
}
