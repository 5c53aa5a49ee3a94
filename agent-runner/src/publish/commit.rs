//! Committing what was captured, whatever the files say by now.

use domain::{Failure, Sha, publish::Commit};

use super::{
    Publisher, head_moved,
    trees::{new_sides, set_entries},
};

impl Publisher {
    pub(super) async fn commit(&self, step: &Commit) -> Result<Sha, Failure> {
        let _lock = self.worktree.lock().await?;
        let commit = self.make_commit(step.tree, &[step.head], &step.message, &step.author).await?;
        let head = self.worktree.head().await?;
        if head == step.head {
            self.require_at_rest()?;
            self.move_branch(head, commit).await?;
        } else if !self.repository().is_ancestor(commit, head).await? {
            return Err(head_moved(head));
        } else if head != commit || self.require_no_agent().is_err() {
            return Ok(commit);
        }
        // Or the agent's git would show the commit as undone. Whatever else it has staged stays staged.
        let changes = self.differences(step.head, commit).await?;
        set_entries(self.worktree.git("update-index"), new_sides(&changes)).await?;
        // A lost checkout comes back from the last checkpoint only if that follows the branch.
        self.worktree.checkpoint().await?;
        Ok(commit)
    }
}
