//! The arguments of `rivetd task`.

use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use domain::{
    ChatId, Failure, Name, TaskId,
    task::{PromptId, Status},
};
use strum::VariantArray;

/// Start tasks, follow them and answer them
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  rivetd task run 'Fix the failing test' --wait")]
pub enum Command {
    Run(Run),
    Fork(super::fork::Args),
    /// List tasks, newest first
    #[command(after_help = "Example:\n  rivetd task list --status awaiting_input")]
    List {
        /// Only this repository's
        #[arg(long)]
        repo: Option<String>,
        /// Only those with this status
        #[arg(long, ignore_case = true, value_parser = status())]
        status: Option<Status>,
        /// Archived ones too
        #[arg(long, alias = "include-archived")]
        archived: bool,
        /// How many, up to 100 [default: 25]
        #[arg(long)]
        limit: Option<u64>,
        /// Only those older than this task
        #[arg(long, value_name = "ID")]
        cursor: Option<TaskId>,
    },
    /// Show a task's status, conversations and open prompts
    #[command(after_help = "Example:\n  rivetd task show wt_06b3...")]
    Show {
        id: Target,
    },
    /// Print a transcript, and follow it until the task stops
    #[command(after_help = "Example:\n  rivetd task tail wt_06b3...")]
    Tail {
        /// A task, or one of its conversations
        id: Target,
        /// Skip the entries up to this one
        #[arg(long, default_value_t = 0, value_name = "SEQ")]
        after_seq: u64,
        /// Print what is there and stop
        #[arg(long)]
        no_follow: bool,
    },
    /// Steer an agent, or resume one that has stopped
    #[command(after_help = "Example:\n  rivetd task send wt_06b3... 'Add a test for that'")]
    Send {
        /// A conversation, or a task for its newest one
        id: Target,
        /// The message, or - to read it from stdin
        text: String,
        /// Print the transcript until the turn ends, and fail unless it ends as done
        #[arg(long, short, alias = "follow")]
        wait: bool,
        /// Send it as this member [default: the owner]
        #[arg(long, value_name = "EMAIL")]
        user: Option<String>,
    },
    /// Stop an agent and keep its work
    #[command(after_help = "Example:\n  rivetd task cancel wt_06b3...")]
    Cancel {
        /// A conversation, or a task for all of them
        id: Target,
    },
    /// Answer an agent's request for permission
    #[command(after_help = "Example:\n  rivetd task answer chat_06b3... 1f3a-1 --allow")]
    #[command(group = clap::ArgGroup::new("verdict").required(true))]
    Answer {
        #[arg(value_name = "CHAT_ID")]
        chat: ChatId,
        #[arg(value_name = "PROMPT_ID")]
        prompt: PromptId,
        /// Let it go ahead
        #[arg(long, group = "verdict")]
        allow: bool,
        /// Tell the agent that it may not
        #[arg(long, group = "verdict")]
        deny: bool,
        /// The same answer to the same command, for the rest of this task
        #[arg(long)]
        always: bool,
        /// Answer as this member [default: the owner]
        #[arg(long, value_name = "EMAIL")]
        user: Option<String>,
    },
    /// Print what a task has changed
    #[command(after_help = "Example:\n  rivetd task diff wt_06b3... src")]
    Diff {
        id: Target,
        /// Only these files or folders
        paths: Vec<String>,
        /// Only the files and their line counts
        #[arg(long)]
        stat: bool,
    },
    Pr(super::publish::Pr),
    Sync(super::publish::Sync),
    Merge(super::merge::Merge),
    /// Take a finished task out of the list, keeping all its files
    #[command(after_help = "Example:\n  rivetd task archive wt_06b3...")]
    Archive {
        id: Target,
    },
    /// Bring an archived task back
    #[command(after_help = "Example:\n  rivetd task restore wt_06b3...")]
    Restore {
        id: Target,
    },
    /// Let a task that waits for approval run
    #[command(after_help = "Example:\n  rivetd task approve wt_06b3...")]
    Approve {
        id: Target,
        /// Turn it down instead
        #[arg(long)]
        reject: bool,
        /// Decide as this member [default: the owner]
        #[arg(long, value_name = "EMAIL")]
        user: Option<String>,
    },
    /// Add to a task's team discussion, which its agents do not see
    #[command(after_help = "Example:\n  rivetd task comment wt_06b3... 'I will review this tomorrow'")]
    Comment {
        id: Target,
        /// The comment, or - to read it from stdin
        text: String,
        /// Write it as this member [default: the owner]
        #[arg(long, value_name = "EMAIL")]
        user: Option<String>,
    },
    /// Print a task's team discussion, with the comments on its Linear issue
    #[command(after_help = "Example:\n  rivetd task discussion wt_06b3...")]
    Discussion {
        id: Target,
        /// Older comments, as the page before says
        #[arg(long)]
        cursor: Option<String>,
    },
    /// End a task's runs when its worker is gone for good
    #[command(after_help = "Example:\n  rivetd task abandon wt_06b3...")]
    Abandon {
        id: Target,
    },
}

/// Start a task
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rivetd task run 'Fix the failing test' --repo shop --wait")]
pub struct Run {
    /// What the agent is to do, or - to read it from stdin
    pub prompt: String,
    /// Its name, id or path [default: the only one, or the one you are in]
    #[arg(long)]
    pub repo: Option<String>,
    /// The agent [default: yours, or else the worker's]
    #[arg(long)]
    pub provider: Option<Name>,
    /// The agent's model
    #[arg(long)]
    pub model: Option<String>,
    /// The branch to start from
    #[arg(long, value_name = "BRANCH")]
    pub base_branch: Option<String>,
    /// Run on this worker
    #[arg(long)]
    pub worker: Option<String>,
    /// Run on a worker with this label
    #[arg(long)]
    pub label: Option<Name>,
    /// Link it to this Linear issue, such as ENG-123
    #[arg(long, value_name = "ISSUE")]
    pub linear_issue: Option<String>,
    /// Start it as this member [default: the owner]
    #[arg(long, value_name = "EMAIL")]
    pub user: Option<String>,
    /// Repeating the command with the same id gives the same task
    #[arg(long, value_name = "ID")]
    pub request_id: Option<String>,
    /// Print the transcript until the turn ends, and fail unless it ends as done
    #[arg(long, short, alias = "follow")]
    pub wait: bool,
}

/// A task, named by its own id or by that of a conversation in it.
#[derive(Clone, Copy)]
pub enum Target {
    Task(TaskId),
    Chat(ChatId),
}

impl FromStr for Target {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self, Failure> {
        text.parse().map(Self::Chat).or_else(|_| text.parse().map(Self::Task))
    }
}

fn status() -> impl TypedValueParser<Value = Status> {
    PossibleValuesParser::new(Status::VARIANTS.iter().map(<&str>::from)).try_map(|name| name.parse())
}
