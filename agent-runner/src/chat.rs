//! What the worker keeps about a conversation, so that it can carry on after a crash.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use agent::{process::Family, session::Session};
use domain::{ChatId, Digest, Failure, MessageId, TaskId, task::PromptId};
use serde::{Deserialize, Serialize};

use crate::{disk, worker::internal, worktree};

#[derive(Clone, PartialEq)]
pub struct Chat {
    dir: PathBuf,
    task_dir: PathBuf,
    marker: PathBuf,
}

/// The content of the marker, which is there while the agent may be at work.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Activity {
    /// The last message that was given to the session, and the last that it has acknowledged.
    pub sent: Option<MessageId>,
    pub accepted: Option<MessageId>,
    /// The mark of the setup command's processes, while it runs.
    pub setup: Option<u64>,
    /// What each open prompt asks for.
    pub asked: BTreeMap<PromptId, Digest>,
}

impl Chat {
    pub fn at(worker_dir: &Path, task: TaskId, chat: ChatId) -> Self {
        let task_dir = worktree::home(worker_dir, task);
        let marker = worker_dir.join("active").join(format!("{task}.{chat}"));
        Self { dir: task_dir.join("chats").join(chat.as_str()), task_dir, marker }
    }

    /// The task's conversations that have run on this worker.
    pub fn all(worker_dir: &Path, task: TaskId) -> Vec<Self> {
        let chats = names(&worktree::home(worker_dir, task).join("chats"));
        chats.filter_map(|chat| Some(Self::at(worker_dir, task, chat.parse().ok()?))).collect()
    }

    /// The conversations whose agents may be at work.
    pub fn active(worker_dir: &Path) -> Vec<(TaskId, ChatId)> {
        let ids = |name: String| {
            name.split_once('.').and_then(|(task, chat)| task.parse().ok().zip(chat.parse().ok()))
        };
        names(&worker_dir.join("active")).filter_map(ids).collect()
    }

    pub fn session(&self) -> Session {
        Session::at(self.dir.join("session"))
    }

    pub fn is_active(&self) -> bool {
        self.marker.exists()
    }

    /// Returns once the session and all its processes are gone.
    pub async fn stop(&self) -> Result<(), Failure> {
        if let Some(mark) = self.activity().setup {
            Family::end_orphans(mark).await;
        }
        self.session().stop().await.map_err(internal)?;
        self.mark_idle()
    }

    pub(crate) fn activity(&self) -> Activity {
        disk::load(&self.marker).ok().flatten().unwrap_or_default()
    }

    pub(crate) fn mark_active(&self, activity: &Activity) -> Result<(), Failure> {
        disk::save(&self.marker, activity)
    }

    pub(crate) fn mark_idle(&self) -> Result<(), Failure> {
        disk::remove(&self.marker)
    }

    /// How far the server's record of the output reached when the journal began. That is not 0 if an earlier journal
    /// was lost, or the task was imported.
    pub(crate) fn origin(&self, stored: u64) -> Result<u64, Failure> {
        let file = self.dir.join("origin");
        if self.session().dir().exists() {
            return Ok(disk::load(&file)?.unwrap_or(0));
        }
        disk::make_dir(&self.dir)?;
        if stored == 0 { disk::remove(&file) } else { disk::save(&file, &stored) }.map(|()| stored)
    }

    /// The answer that a person gave to this command for the rest of the task.
    pub(crate) fn standing_answer(&self, command: Digest) -> Option<bool> {
        disk::load(&self.task_dir.join("always").join(command.as_str())).ok().flatten()
    }

    pub(crate) fn set_standing_answer(&self, command: Digest, allow: bool) -> Result<(), Failure> {
        let answers = self.task_dir.join("always");
        disk::make_dir(&answers)?;
        disk::save(&answers.join(command.as_str()), &allow)
    }
}

fn names(dir: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok())
}
