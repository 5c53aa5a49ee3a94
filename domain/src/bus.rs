//! What a worker asks of the server.
//!
//! The server never sends commands. It wakes a worker with a task's id, and the worker fetches [`Orders`]: the
//! state that the task should be in. So a wake-up may be lost or repeated, and every call here can be retried.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    ChatId, MessageId, Name, RepoId, RunId, Sha, TaskId,
    task::{Answer, Ending, Outcome, PromptId, Usage},
    transcript::{Kind, Progress},
};

/// How often a worker sends a [`Heartbeat`].
pub const HEARTBEAT_SECONDS: u64 = 2;

/// A request of the set `Call`, with the type of its reply. Replies cross the bus as JSON values.
pub trait Request<Call>: Into<Call> + Send {
    type Reply: Serialize + DeserializeOwned + Send;
}

/// Declares an enum with a variant for each request.
macro_rules! calls {
    ($(#[$doc:meta])* $call:ident { $($request:ident -> $reply:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        pub enum $call { $($request(Box<$request>),)* }

        $(impl From<$request> for $call {
            fn from(request: $request) -> Self {
                Self::$request(Box::new(request))
            }
        }

        impl $crate::bus::Request<$call> for $request {
            type Reply = $reply;
        })*
    };
}
pub(crate) use calls;

calls! {
    /// From a worker to the server. A failure with the code `unavailable` is to be retried; `unauthenticated`
    /// means that the worker is revoked; any other means that its orders are out of date.
    ServerCall {
        Heartbeat -> (),
        GetAgenda -> Vec<TaskId>,
        GetOrders -> Orders,
        GetMessage -> String,
        GetRemote -> Remote,
        Claim -> (),
        Prepared -> (),
        Started -> (),
        Report -> Reported,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Installed and logged in. Without a `default_provider`, the first is the worker's default.
    pub providers: Vec<Name>,
    /// The one that its operator chose, ready or not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_provider: Option<Name>,
    pub max_runs: u32,
    /// Runs that hold a slot or wait for one.
    pub runs: u32,
    /// Whether agents' commands are confined.
    pub confined: bool,
    /// The last heartbeat of a worker that is shutting down.
    pub leaving: bool,
}

/// The worker's tasks that have a run, claimed or wanted, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetAgenda {}

/// Fails with `not_found` if the task is not this worker's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetOrders {
    pub task: TaskId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Orders {
    pub task: TaskId,
    pub repo: RepoOrders,
    pub branch: String,
    /// Absent for the remote's default branch.
    pub base_branch: Option<String>,
    /// The commit that the checkout was made from, once the worker has reported [`Prepared`].
    pub base: Option<Sha>,
    pub archived: bool,
    /// For a fork, where its first checkout comes from.
    pub origin: Option<crate::upkeep::Origin>,
    pub chats: Vec<ChatOrders>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RepoOrders {
    pub id: RepoId,
    pub setup: Option<String>,
    /// Whether confined commands may use the network.
    pub network: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChatOrders {
    pub chat: ChatId,
    pub provider: Name,
    pub model: Option<String>,
    /// A run is claimed or waits to be. Otherwise no agent may be at work in this conversation.
    pub due: bool,
    pub run: Option<RunId>,
    /// Stop the run, and deliver nothing more to it.
    pub cancel: bool,
    /// To be delivered in this order. They stay listed until a run's [`End`] names them as consumed.
    pub messages: Vec<MessageId>,
    /// The prompts that the server knows to be open, each with a person's answer once there is one.
    pub prompts: Vec<(PromptId, Option<Answer>)>,
    pub progress: Progress,
}

/// The text of a message. It is fetched alone because a hundred of them would not fit one reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetMessage {
    pub task: TaskId,
    pub message: MessageId,
}

/// Where the task's repository is, with fresh credentials.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetRemote {
    pub task: TaskId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remote {
    /// A URL without credentials, or an absolute path.
    pub source: String,
    pub credentials: Option<Credentials>,
}

/// For HTTP basic authentication. They are never stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// Names one run. The worker mints `run` when it claims.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fence {
    pub task: TaskId,
    pub chat: ChatId,
    pub run: RunId,
}

/// Takes a wanted run, once the worker has a slot for it. The status becomes `preparing`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim(pub Fence);

/// The worktree exists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepared {
    pub fence: Fence,
    pub base: Sha,
    pub base_branch: String,
}

/// The agent has its first message. The status becomes `running`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Started(pub Fence);

/// Output, stored whole or not at all. Keep one under 512 KB as JSON, so that it fits any bus.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub fence: Fence,
    /// What the worker takes to be stored. If it is wrong, nothing is.
    pub after: Progress,
    /// The last line of the session's journal that the items account for.
    pub line: u64,
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Item {
    /// Of any length: the server splits it.
    Output {
        kind: Kind,
        text: String,
    },
    PromptOpened {
        prompt: PromptId,
        text: String,
    },
    PromptClosed {
        prompt: PromptId,
    },
    /// The last item of a run. Its processes are gone. The server writes the `outcome` entry.
    End(End),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub outcome: Outcome,
    pub consumed: Option<MessageId>,
    pub usage: Usage,
    pub checkpoint: Option<Sha>,
    pub text: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reported {
    Stored(Progress),
    /// The server has this much instead, for example because only the reply was lost. Go on from there.
    OutOfStep(Progress),
}
