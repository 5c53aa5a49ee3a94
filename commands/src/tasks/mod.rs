//! Use cases for tasks and their conversations.

mod checkout;
mod control;
mod create;
mod feed;
mod output;
mod read;
mod watchers;

pub use checkout::{FilePage, changes, checkout_of, list_changes, read_file};
pub use control::{ChatState, abandon, answer, approve, archive, cancel, restore, send_message};
pub use create::{Created, NewChat, NewTask, create_chat, create_task};
pub use feed::{Changed, Feed};
pub use output::{Entry, MAX_WAIT, Output, OutputQuery, Source, last_seq, output};
pub use read::{
    ChatView, PromptView, TaskList, TaskQuery, TaskSummary, TaskView, UsageView, get_task, list_tasks,
};
pub use watchers::{WatchState, unwatch, watch};
pub(crate) use {
    control::{change, entries_for},
    create::{begin, count_creation, once},
    output::words,
    watchers::Waker,
};
