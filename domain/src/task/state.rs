//! What a task's events fold into.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Event, Outcome, PromptId, Usage};
use crate::{
    Aggregate, ChatId, MessageId, Name, RepoId, RunId, Sha, TaskId, Time, UserId, WorkerId, upkeep::Origin,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub repo: RepoId,
    pub creator: UserId,
    pub worker: WorkerId,
    pub pinned: bool,
    pub label: Option<Name>,
    pub approval: Approval,
    pub title: String,
    pub branch: String,
    pub base_branch: Option<String>,
    /// The commit that the worktree was made from, once there is one.
    pub base: Option<Sha>,
    /// A worker has claimed a run, so the task stays with it.
    pub started: bool,
    pub archived: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archived_at: Option<Time>,
    /// It is archived, and its worker has only its checkpoints.
    pub freed: bool,
    pub erased: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Box<Fork>>,
    pub chats: Vec<Chat>,
    /// The conversation whose run ended last.
    pub last_ended: Option<ChatId>,
    /// How often all its conversations have come to a stop, and its status the last time.
    #[serde(default)]
    pub stops: u64,
    pub stopped_as: Option<Status>,
    pub usage: Usage,
    pub created_at: Time,
    pub updated_at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fork {
    pub origin: Origin,
    pub turn: u32,
    /// The conversation that goes on from that turn, whose first `entries` are copies.
    pub chat: ChatId,
    pub entries: u64,
    /// Its agent has been told what they say.
    pub briefed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Approval {
    Given,
    Awaited,
    Refused,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chat {
    pub id: ChatId,
    pub title: String,
    pub provider: Name,
    pub model: Option<String>,
    /// Messages that no agent has taken in yet, oldest first.
    pub inbox: Vec<MessageId>,
    /// A run is wanted. Messages that a failed run never delivered wait without one, until the next message.
    pub due: bool,
    pub run: Option<Run>,
    pub outcome: Option<Outcome>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub agent_started: bool,
    /// The length of the inbox when the run was claimed.
    claimed: usize,
    /// The length of the inbox when a cancel was asked for.
    pub cancelled: Option<usize>,
    pub prompts: Vec<Prompt>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Prompt {
    pub id: PromptId,
    pub answer: Option<Answer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub allow: bool,
    /// The same command gets the same answer for the rest of the task.
    pub always: bool,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Status {
    AwaitingApproval,
    Queued,
    Preparing,
    Running,
    AwaitingInput,
    Done,
    Limit,
    Failed,
    Cancelled,
}

impl Status {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Limit | Self::Failed | Self::Cancelled)
    }

    pub fn needs_a_person(self) -> bool {
        matches!(self, Self::AwaitingApproval | Self::AwaitingInput)
    }
}

impl From<Outcome> for Status {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done => Self::Done,
            Outcome::Limit => Self::Limit,
            Outcome::Failed => Self::Failed,
            Outcome::Cancelled => Self::Cancelled,
        }
    }
}

impl Task {
    pub const ABANDONED: &str = "the run was abandoned";
    pub const ERASED: &str = "(erased)";

    pub fn status(&self) -> Status {
        use Status::*;

        let any = |status| self.chats.iter().any(|chat| self.status_of(chat) == status);
        [AwaitingApproval, AwaitingInput, Running, Preparing, Queued]
            .into_iter()
            .find(|&status| any(status))
            .or_else(|| self.last().map(|chat| self.status_of(chat)))
            .unwrap_or(Queued)
    }

    pub fn status_of(&self, chat: &Chat) -> Status {
        match (&chat.run, chat.outcome) {
            (Some(_), _) if chat.open_prompts().next().is_some() => Status::AwaitingInput,
            (Some(run), _) if run.agent_started => Status::Running,
            (Some(_), _) => Status::Preparing,
            (None, Some(outcome)) if !chat.due => outcome.into(),
            _ if self.approval == Approval::Awaited => Status::AwaitingApproval,
            _ => Status::Queued,
        }
    }

    /// A conversation that the task does not have yet counts as queued.
    pub fn chat_status(&self, id: ChatId) -> Status {
        self.chat(id).map_or(Status::Queued, |chat| self.status_of(chat))
    }

    pub fn chat(&self, id: ChatId) -> Option<&Chat> {
        self.chats.iter().find(|chat| chat.id == id)
    }

    /// The conversation whose run ended last.
    pub fn last(&self) -> Option<&Chat> {
        self.chat(self.last_ended?)
    }

    fn change(&mut self, id: ChatId, change: impl FnOnce(&mut Chat)) {
        self.chats.iter_mut().find(|chat| chat.id == id).map(change);
    }

    fn change_run(&mut self, id: ChatId, change: impl FnOnce(&mut Run)) {
        self.change(id, |chat| _ = chat.run.as_mut().map(change));
    }

    fn end(&mut self, id: ChatId, outcome: Outcome, consumed: Option<MessageId>, reason: Option<&str>) {
        self.last_ended = Some(id);
        self.change(id, |chat| {
            let (claimed, cancelled) = match chat.run.take() {
                Some(run) => (run.claimed, run.cancelled.unwrap_or(0)),
                None => (0, chat.inbox.len()),
            };
            let consumed =
                chat.inbox.iter().position(|&id| Some(id) == consumed).map_or(0, |index| index + 1);
            let spent = consumed.max(cancelled);
            // A run that got nowhere is not repeated for the same messages, or it would fail for ever.
            chat.due = chat.inbox.len() > if spent > 0 { spent } else { claimed };
            chat.inbox.drain(..spent);
            (chat.outcome, chat.reason) = (Some(outcome), reason.map(Into::into));
        });
        if self.status().is_final() {
            (self.stops, self.stopped_as) = (self.stops + 1, Some(self.status()));
        }
    }
}

impl Chat {
    /// The prompts that wait for a person.
    pub fn open_prompts(&self) -> impl Iterator<Item = PromptId> {
        let runs = self.run.iter().filter(|run| run.cancelled.is_none());
        runs.flat_map(|run| &run.prompts).filter(|prompt| prompt.answer.is_none()).map(|prompt| prompt.id)
    }
}

impl Aggregate for Task {
    const CATEGORY: &'static str = "task";
    type Id = TaskId;
    type Event = Event;

    fn start(first: &Event, at: Time) -> Option<Self> {
        let Event::TaskCreated { repo, creator, worker, pinned, label, needs_approval, text } = first.clone()
        else {
            return None;
        };
        Some(Self {
            repo,
            creator,
            worker,
            pinned,
            label,
            approval: if needs_approval { Approval::Awaited } else { Approval::Given },
            title: text.title,
            branch: text.branch,
            base_branch: text.base_branch,
            base: None,
            started: false,
            archived: false,
            archived_at: None,
            freed: false,
            erased: false,
            fork: None,
            chats: vec![],
            last_ended: None,
            stops: 0,
            stopped_as: None,
            usage: Usage::default(),
            created_at: at,
            updated_at: at,
        })
    }

    fn apply(&mut self, event: &Event, at: Time) {
        use Event::*;

        self.updated_at = at;
        match *event {
            TaskCreated { .. } => {}
            TaskApproved {} => self.approval = Approval::Given,
            TaskRejected {} => self.approval = Approval::Refused,
            TaskMoved { worker } => self.worker = worker,
            ChatCreated { chat, provider, ref text } => self.chats.push(Chat {
                id: chat,
                title: text.title.clone(),
                provider,
                model: text.model.clone(),
                inbox: vec![],
                due: false,
                run: None,
                outcome: None,
                reason: None,
            }),
            MessageQueued { chat, message } => self.change(chat, |chat| {
                chat.inbox.push(message);
                chat.due = true;
            }),
            RunClaimed { chat, run } => {
                self.started = true;
                self.change(chat, |chat| {
                    let claimed = chat.inbox.len();
                    chat.run = Some(Run {
                        id: run,
                        agent_started: false,
                        claimed,
                        cancelled: None,
                        prompts: vec![],
                    });
                });
            }
            CheckoutPrepared { base, ref text } => {
                (self.base, self.base_branch) = (Some(base), Some(text.base_branch.clone()));
            }
            AgentStarted { chat } => self.change_run(chat, |run| run.agent_started = true),
            PromptOpened { chat, prompt } => {
                self.change_run(chat, |run| run.prompts.push(Prompt { id: prompt, answer: None }));
            }
            PromptAnswered { chat, prompt, allow, always } => self.change_run(chat, |run| {
                for open in run.prompts.iter_mut().filter(|open| open.id == prompt) {
                    open.answer = Some(Answer { allow, always });
                }
            }),
            PromptClosed { chat, prompt } => {
                self.change_run(chat, |run| run.prompts.retain(|open| open.id != prompt))
            }
            CancelRequested { chat } => self.change(chat, |chat| {
                if let Some(run) = &mut chat.run {
                    run.cancelled = Some(chat.inbox.len());
                }
            }),
            QueuedRunCancelled { chat } => self.end(chat, Outcome::Cancelled, None, None),
            RunEnded { chat, outcome, consumed, usage, ref text, .. } => {
                self.usage += usage;
                if let Some(fork) = self.fork.as_mut().filter(|fork| fork.chat == chat) {
                    fork.briefed |= consumed.is_some() && outcome != Outcome::Failed;
                }
                self.end(chat, outcome, consumed, text.reason.as_deref());
            }
            RunAbandoned { chat, .. } => self.end(chat, Outcome::Failed, None, Some(Self::ABANDONED)),
            TaskArchived {} => (self.archived, self.archived_at) = (true, Some(at)),
            TaskRestored {} => (self.archived, self.archived_at, self.freed) = (false, None, false),
            TaskForked { from, turn, checkpoint, chat, outcome, entries } => {
                let origin = Origin { task: from, checkpoint };
                self.fork = Some(Fork { origin, turn, chat, entries, briefed: false }.into());
                (self.started, self.last_ended) = (true, Some(chat));
                self.change(chat, |chat| chat.outcome = Some(outcome));
            }
            CheckoutFreed { .. } => self.freed = true,
            TaskErased {} => self.erased = true,
        }
    }

    fn erased(mut self, task: TaskId) -> Option<Self> {
        for chat in &mut self.chats {
            (chat.title, chat.model, chat.reason) = (Self::ERASED.into(), None, None);
        }
        let (title, branch) = (Self::ERASED.into(), super::branch_name(Self::ERASED, task));
        Some(Self { title, branch, base_branch: None, ..self })
    }

    fn conversation(event: &Event) -> Option<ChatId> {
        use Event::*;

        match *event {
            ChatCreated { chat, .. }
            | MessageQueued { chat, .. }
            | RunClaimed { chat, .. }
            | AgentStarted { chat }
            | PromptOpened { chat, .. }
            | PromptAnswered { chat, .. }
            | PromptClosed { chat, .. }
            | CancelRequested { chat }
            | QueuedRunCancelled { chat }
            | RunEnded { chat, .. }
            | RunAbandoned { chat, .. } => Some(chat),
            _ => None,
        }
    }

    fn unfinished(&self) -> bool {
        self.approval == Approval::Given && !self.status().is_final()
    }
}
