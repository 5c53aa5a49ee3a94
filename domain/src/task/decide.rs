//! What people and workers may do to a task.

use super::{Answer, Approval, Chat, ChatText, CheckoutText, Event, PromptId, Run, Task};
use crate::{ChatId, Code, MessageId, Name, Refuses, RunId, Sha, WorkerId, bus::End};

pub const MAX_CHATS: usize = 100;
pub const MAX_WAITING_MESSAGES: usize = 100;

type Decision = Result<Vec<Event>, Refusal>;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("this task is archived")]
    Archived,
    #[error("this task has been erased, so it stays archived")]
    Erased,
    #[error("this task waits for a member's approval")]
    AwaitingApproval,
    #[error("this task was rejected")]
    Rejected,
    #[error("this task does not wait for approval")]
    NotAwaitingApproval,
    #[error("an agent is still at work in this task")]
    Running,
    #[error("this task has no checkout yet")]
    NoCheckout,
    #[error("conversation {0} was not found")]
    NoSuchChat(ChatId),
    #[error("prompt {0} is not waiting for an answer")]
    NoSuchPrompt(PromptId),
    #[error("a task has at most {MAX_CHATS} conversations")]
    TooManyChats,
    #[error("{MAX_WAITING_MESSAGES} messages already wait for this agent")]
    InboxFull,
    #[error("this is not the conversation's current run")]
    Fenced,
}

impl Refuses for Refusal {
    fn code(&self) -> Code {
        match self {
            Self::Archived | Self::Erased => Code::WorktreeArchived,
            Self::AwaitingApproval => Code::AwaitingApproval,
            Self::Running | Self::InboxFull => Code::TaskRunning,
            Self::NoCheckout => Code::CheckoutNotReady,
            Self::NoSuchChat(_) | Self::NoSuchPrompt(_) => Code::NotFound,
            Self::Rejected | Self::NotAwaitingApproval | Self::TooManyChats => Code::InvalidArgument,
            Self::Fenced => Code::RevisionConflict,
        }
    }

    fn hint(&self) -> Option<&'static str> {
        Some(match self {
            Self::Archived => "Restore it first.",
            Self::Erased => "A fork of it has its files.",
            Self::AwaitingApproval => "A member can approve it in the console or with `rivetd task approve`.",
            Self::Running | Self::InboxFull => "Wait until the turn ends, or cancel it.",
            Self::NoCheckout => "Its status says whether it is still queued or why it failed.",
            Self::Rejected | Self::TooManyChats => "Create a new task.",
            Self::NotAwaitingApproval | Self::NoSuchChat(_) | Self::NoSuchPrompt(_) | Self::Fenced => {
                return None;
            }
        })
    }
}

/// What people ask for.
impl Task {
    pub fn create_chat(&self, chat: ChatId, provider: Name, text: ChatText, message: MessageId) -> Decision {
        self.open_for_work()?;
        if self.chats.len() >= MAX_CHATS {
            return Err(Refusal::TooManyChats);
        }
        Ok(Self::first_message(chat, provider, text, message).into())
    }

    pub fn first_message(chat: ChatId, provider: Name, text: ChatText, message: MessageId) -> [Event; 2] {
        [Event::ChatCreated { chat, provider, text }, Event::MessageQueued { chat, message }]
    }

    pub fn send(&self, chat: ChatId, message: MessageId) -> Decision {
        self.open_for_work()?;
        let current = self.existing(chat)?;
        if current.due && current.inbox.len() >= MAX_WAITING_MESSAGES {
            return Err(Refusal::InboxFull);
        }
        Ok(vec![Event::MessageQueued { chat, message }])
    }

    pub fn cancel(&self, chat: ChatId) -> Decision {
        let current = self.existing(chat)?;
        match &current.run {
            _ if self.approval == Approval::Awaited => Err(Refusal::AwaitingApproval),
            Some(run) if run.cancelled == Some(current.inbox.len()) => Ok(vec![]),
            Some(_) => Ok(vec![Event::CancelRequested { chat }]),
            None if current.due => Ok(vec![Event::QueuedRunCancelled { chat }]),
            None => Ok(vec![]),
        }
    }

    pub fn answer(&self, chat: ChatId, prompt: PromptId, Answer { allow, always }: Answer) -> Decision {
        if !self.existing(chat)?.open_prompts().any(|open| open == prompt) {
            return Err(Refusal::NoSuchPrompt(prompt));
        }
        Ok(vec![Event::PromptAnswered { chat, prompt, allow, always }])
    }

    pub fn approve(&self, approved: bool) -> Decision {
        match (self.approval, approved) {
            (Approval::Awaited, true) => Ok(vec![Event::TaskApproved {}]),
            (Approval::Awaited, false) => Ok(self.stop_all().chain([Event::TaskRejected {}]).collect()),
            (Approval::Given, true) | (Approval::Refused, false) => Ok(vec![]),
            (Approval::Refused, true) => Err(Refusal::Rejected),
            (Approval::Given, false) => Err(Refusal::NotAwaitingApproval),
        }
    }

    /// Ends every run and empties the queue without the worker's word.
    pub fn abandon(&self) -> Decision {
        if self.approval == Approval::Awaited {
            return Err(Refusal::AwaitingApproval);
        }
        Ok(self.stop_all().collect())
    }

    pub fn archive(&self) -> Decision {
        match self.approval {
            _ if self.archived => Ok(vec![]),
            Approval::Awaited => Err(Refusal::AwaitingApproval),
            _ if !self.status().is_final() => Err(Refusal::Running),
            _ => Ok(vec![Event::TaskArchived {}]),
        }
    }

    pub fn erase(&self) -> Decision {
        Ok(self.archive()?.into_iter().chain((!self.erased).then_some(Event::TaskErased {})).collect())
    }

    pub fn restore(&self) -> Decision {
        if self.erased {
            return Err(Refusal::Erased);
        }
        Ok(self.archived.then_some(Event::TaskRestored {}).into_iter().collect())
    }

    pub fn open_for_work(&self) -> Result<(), Refusal> {
        match self.archived {
            true if self.erased => Err(Refusal::Erased),
            true => Err(Refusal::Archived),
            false => self.approved(),
        }
    }

    pub fn approved(&self) -> Result<(), Refusal> {
        match self.approval {
            Approval::Given => Ok(()),
            Approval::Awaited => Err(Refusal::AwaitingApproval),
            Approval::Refused => Err(Refusal::Rejected),
        }
    }

    /// The base commit and branch of a checkout that can be looked at.
    pub fn checkout(&self) -> Result<(Sha, &str), Refusal> {
        self.open_for_work()?;
        self.base.zip(self.base_branch.as_deref()).ok_or(Refusal::NoCheckout)
    }

    fn stop_all(&self) -> impl Iterator<Item = Event> {
        self.chats.iter().filter(|chat| chat.due).flat_map(|chat| match &chat.run {
            Some(run) => vec![
                Event::CancelRequested { chat: chat.id },
                Event::RunAbandoned { chat: chat.id, run: run.id },
            ],
            None => vec![Event::QueuedRunCancelled { chat: chat.id }],
        })
    }

    fn existing(&self, chat: ChatId) -> Result<&Chat, Refusal> {
        self.chat(chat).ok_or(Refusal::NoSuchChat(chat))
    }
}

/// What the task's worker reports, and where the task is placed.
impl Task {
    pub fn move_to(&self, worker: WorkerId) -> Option<Event> {
        (!self.started && !self.pinned && worker != self.worker).then_some(Event::TaskMoved { worker })
    }

    pub fn claim(&self, chat: ChatId, run: RunId) -> Decision {
        self.open_for_work()?;
        let current = self.existing(chat)?;
        match &current.run {
            // A retry after a lost reply.
            Some(claimed) if claimed.id == run => Ok(vec![]),
            None if current.due => Ok(vec![Event::RunClaimed { chat, run }]),
            _ => Err(Refusal::Fenced),
        }
    }

    pub fn start_agent(&self, chat: ChatId, run: RunId) -> Decision {
        let started = self.run(chat, run)?.agent_started;
        Ok((!started).then_some(Event::AgentStarted { chat }).into_iter().collect())
    }

    pub fn prepare(&self, base: Sha, base_branch: &str) -> Option<Event> {
        let text = CheckoutText { base_branch: base_branch.into() };
        self.base.is_none().then_some(Event::CheckoutPrepared { base, text })
    }

    pub fn close_prompt(&self, chat: ChatId, run: RunId, prompt: PromptId) -> Decision {
        let open = self.run(chat, run)?.prompts.iter().any(|open| open.id == prompt);
        Ok(open.then_some(Event::PromptClosed { chat, prompt }).into_iter().collect())
    }

    pub fn end_run(&self, chat: ChatId, run: RunId, end: End) -> Decision {
        self.run(chat, run)?;
        let End { outcome, consumed, usage, checkpoint, text } = end;
        let provider = self.existing(chat)?.provider;
        Ok(vec![Event::RunEnded { chat, run, provider, outcome, consumed, usage, checkpoint, text }])
    }

    /// The conversation's run, if `run` is its fence.
    pub fn run(&self, chat: ChatId, run: RunId) -> Result<&Run, Refusal> {
        self.existing(chat)?.run.as_ref().filter(|current| current.id == run).ok_or(Refusal::Fenced)
    }
}
