//! What is done with a task's checkpoints, and clearing away what the worker keeps of a task.

use std::{fs, path::Path, time::Duration};

use domain::{
    Code, Failure, Sha,
    bus::GetOrders,
    checkout::{Changes, Checkout},
    upkeep::{DiffCheckpoint, EraseTask, FreeCheckout, Freed, MakeCheckout, Origin},
};

use crate::{
    Worker,
    chat::Chat,
    disk::{self, At},
    git,
    repository::tracking,
    run::READY,
    worker::internal,
    worktree::{self, Worktree, relative},
};

const SERVER_PATIENCE: Duration = Duration::from_secs(30);
/// Of a task's folder, an erasure leaves these, and what was set aside from the checkout.
const OUTLASTS_ERASURE: [&str; 3] = ["work", "lock", "included"];
/// In a worktree's git folder: commit messages and branch names.
const GIT_WORDS: [&str; 6] =
    ["logs", "COMMIT_EDITMSG", "MERGE_MSG", "SQUASH_MSG", "FETCH_HEAD", "TAG_EDITMSG"];

impl Worker {
    pub(crate) async fn diff_checkpoint(&self, request: &DiffCheckpoint) -> Result<Changes, Failure> {
        let (worktree, checkpoint) = (self.worktree(&request.checkout), request.checkpoint);
        let paths = request.paths.iter().map(|path| relative(path)).collect::<Result<Vec<_>, _>>()?;
        require(&worktree, checkpoint).await?;
        let from = match request.since {
            Some(earlier) => earlier,
            None => base_then(&worktree, &request.checkout, checkpoint).await?,
        };
        worktree.changes_between([from, checkpoint], &paths, request.extent).await
    }

    pub(crate) async fn make_checkout(&self, request: &MakeCheckout) -> Result<(), Failure> {
        let worktree = self.worktree(&request.checkout);
        let _lock = worktree.lock().await?;
        if let Some(origin) = request.origin {
            self.fork_checkout(&worktree, origin).await?;
        }
        if worktree.is_lost() {
            disk::remove(&worktree.home.join(READY))?;
            worktree.recover(request.checkout.base).await?;
        }
        Ok(())
    }

    /// Makes a fork's first checkout, and does nothing later. The caller holds its lock.
    pub(crate) async fn fork_checkout(&self, worktree: &Worktree, origin: Origin) -> Result<(), Failure> {
        if worktree.exists() || worktree.last_checkpoint().await?.is_some() {
            return Ok(());
        }
        require(worktree, origin.checkpoint).await?;
        // An agent may have committed one of these secret files, and the fork must hide it too.
        if let Some(list) = disk::read(&worktree::home(&self.config.dir, origin.task).join("included"))? {
            disk::write(&worktree.home.join("included"), list)?;
        }
        let repository = &worktree.repository;
        let head = repository.git("rev-parse").arg(format!("{}^1", origin.checkpoint)).sha().await?;
        worktree.create(head, Some(origin.checkpoint)).await?;
        let keep =
            repository.git("update-ref").args([&worktree.checkpoint_ref(), origin.checkpoint.as_str()]);
        keep.run().await.map(drop)
    }

    pub(crate) async fn free_checkout(&self, request: &FreeCheckout) -> Result<Freed, Failure> {
        let worktree = self.worktree(&request.checkout);
        let kept = |reason: &str| Ok(Freed::Kept { reason: reason.into() });
        let _lock = worktree.lock().await?;
        // Asked under the lock, which a run that starts after a restore has to wait for.
        let orders = self.link.call_once(GetOrders { task: worktree.task }, SERVER_PATIENCE).await?;
        if orders.chats.iter().any(|chat| chat.due) {
            return kept("it was restored meanwhile");
        }
        for chat in Chat::all(&self.config.dir, worktree.task) {
            chat.stop().await?;
        }
        if !worktree.is_lost() {
            if !request.force
                && let Some(more) = beyond_a_checkpoint(&worktree).await?
            {
                return kept(&format!("{more}, which a checkpoint cannot hold"));
            }
            worktree.checkpoint().await?;
        }
        disk::remove(&worktree.home.join(READY))?;
        // Moved first, so that a half-deleted folder is never taken for the checkout.
        let bin = worktree.home.join("freed");
        remove_tree(&bin).await?;
        if worktree.exists() {
            fs::rename(worktree.path(), &bin).at(&bin)?;
        }
        for folder in [bin, worktree.home.join("scratch")] {
            remove_tree(&folder).await?;
        }
        Ok(Freed::Gone { checkpoint: worktree.last_checkpoint().await? })
    }

    pub(crate) async fn erase(&self, request: &EraseTask) -> Result<(), Failure> {
        let worktree = Worktree::at(&self.config.dir, request.repo, request.task, &request.branch);
        let _lock = worktree.lock().await?;
        for chat in Chat::all(&self.config.dir, request.task) {
            chat.stop().await?;
            if let Some(record) = chat.session().record() {
                let options =
                    self.options(record.provider.parse()?, &worktree, false).map_err(|failure| {
                        let why =
                            "it must be configured until its own copy of the conversation has been deleted";
                        Failure { message: format!("{}; {why}", failure.message), ..failure }
                    })?;
                chat.session().delete(&options).await.map_err(internal)?;
            }
        }
        for entry in fs::read_dir(&worktree.home).at(&worktree.home)? {
            let entry = entry.at(&worktree.home)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if !OUTLASTS_ERASURE.contains(&&*name) && !name.starts_with("aside-") {
                remove_tree(&entry.path()).await?;
            }
        }
        if worktree.repository.exists() {
            rename_branch(&worktree).await?;
        }
        GIT_WORDS.iter().try_for_each(|name| disk::remove(&worktree.git_dir().join(name)))
    }

    fn worktree(&self, checkout: &Checkout) -> Worktree {
        Worktree::at(&self.config.dir, checkout.repo, checkout.task, &checkout.branch)
    }
}

async fn require(worktree: &Worktree, checkpoint: Sha) -> Result<(), Failure> {
    let found =
        worktree.repository.git("rev-parse").args(["-q", "--verify", &format!("{checkpoint}^{{commit}}")]);
    if worktree.repository.exists() && found.maybe().await?.is_some() {
        return Ok(());
    }
    Err(Failure::new(Code::CheckoutNotReady, format!("the worker no longer has the checkpoint {checkpoint}")))
}

/// The last commit of the base branch that the task had taken in by then. Today's merge base will not do: once the
/// task is merged, that is its own head.
async fn base_then(worktree: &Worktree, checkout: &Checkout, checkpoint: Sha) -> Result<Sha, Failure> {
    let repository = &worktree.repository;
    let Some(tip) = repository.resolve(&tracking(&checkout.base_branch)).await? else {
        return Ok(checkout.base);
    };
    let list = |options: &[&str], end: String| {
        repository
            .git("rev-list")
            .arg("--first-parent")
            .args(options)
            .arg(format!("{}..{end}", checkout.base))
            .text()
    };
    let merges = list(&["--merges", "--parents"], format!("{checkpoint}^1")).await?;
    if merges.is_empty() {
        return Ok(checkout.base);
    }
    let line = list(&[], tip.to_string()).await?;
    let mut merged = merges.lines().filter_map(|commits| commits.split(' ').nth(2));
    merged.find(|commit| line.contains(commit)).map_or(Ok(checkout.base), str::parse)
}

async fn beyond_a_checkpoint(worktree: &Worktree) -> Result<Option<String>, Failure> {
    if let Some(operation) = worktree.unfinished() {
        return Ok(Some(format!("it has an unfinished git {operation}")));
    }
    let index = worktree.index_of(worktree.head().await?).await?;
    let options = ["-z", "--stage", "--others", "--exclude-standard"];
    let listed = worktree.git("ls-files").index(&index).args(options).run().await?;
    // git lists a submodule by its mode, and a repository that it does not track as a folder.
    let mut folders = git::fields(&listed).filter_map(|line| match line.strip_prefix(b"160000 ") {
        Some(rest) => rest.splitn(2, |&byte| byte == b'\t').nth(1),
        None => line.strip_suffix(b"/"),
    });
    let in_use = |folder: &&[u8]| {
        fs::read_dir(worktree.path().join(git::path(folder)))
            .is_ok_and(|mut entries| entries.next().is_some())
    };
    Ok(folders
        .find(in_use)
        .map(|folder| format!("it has a repository of its own in {}", String::from_utf8_lossy(folder))))
}

/// Gives the task's branch the name that `worktree` has for it. The old name is gone from the log by now, but it
/// ends in the same digits of the task's id.
async fn rename_branch(worktree: &Worktree) -> Result<(), Failure> {
    let (repository, new) = (&worktree.repository, worktree.branch_ref());
    let digits = worktree.branch.rsplit('-').next().unwrap_or_default();
    let _lock = repository.lock().await?;
    let list =
        repository.git("for-each-ref").args(["--format=%(refname)", &format!("refs/heads/rivetd*-{digits}")]);
    let names = list.text().await?;
    let head_file = worktree.git_dir().join("HEAD");
    let head = String::from_utf8_lossy(&disk::read(&head_file)?.unwrap_or_default()).into_owned();
    let checked_out = |name: &&str| head.trim_end().strip_prefix("ref: ") == Some(name);
    let candidates: Vec<_> = names.lines().filter(|name| *name != new).collect();
    // Among very many tasks, two may share those digits.
    let old = match candidates.iter().copied().find(checked_out) {
        Some(old) => old,
        None if candidates.len() == 1 && !used_elsewhere(worktree, candidates[0]) => candidates[0],
        None => return Ok(()),
    };
    repository.git("update-ref").args([&new, old]).run().await?;
    if checked_out(&old) {
        disk::write(&head_file, format!("ref: {new}\n"))?;
    }
    for name in [tracking(old.trim_start_matches("refs/heads/")), old.into()] {
        repository.git("update-ref").args(["-d", &name]).run().await?;
    }
    Ok(())
}

fn used_elsewhere(worktree: &Worktree, branch: &str) -> bool {
    let others =
        fs::read_dir(worktree.repository.git_dir().join("worktrees")).into_iter().flatten().flatten();
    let mut heads = others.filter_map(|other| fs::read_to_string(other.path().join("HEAD")).ok());
    heads.any(|head| head.trim_end().strip_prefix("ref: ") == Some(branch))
}

async fn remove_tree(path: &Path) -> Result<(), Failure> {
    let path = path.to_owned();
    disk::blocking(move || disk::remove(&path)).await
}
