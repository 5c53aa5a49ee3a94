//! Starting tasks and conversations, once for each `clientRequestId`.

use domain::{
    Aggregate, ChatId, Name, RepoId, TaskId,
    quota::{self, Quota},
    receipt::{Receipt, Request},
    task::{ChatText, Event, Status, Task, TaskText, branch_name, title_of},
    token::Scope,
    transcript::{self, Transcript},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    Caller, OrFail, Result, Stream, Tx, input,
    linear::Link,
    mint,
    workers::{self, Routing},
};

#[derive(Clone, Debug, Serialize)]
pub struct NewTask {
    pub repo: RepoId,
    pub prompt: String,
    pub provider: Option<Name>,
    pub model: Option<String>,
    pub base_branch: Option<String>,
    pub routing: Routing,
    pub linear_issue: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NewChat {
    pub task: TaskId,
    pub prompt: String,
    pub title: Option<String>,
    pub provider: Option<Name>,
    pub model: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Created {
    pub worktree_id: TaskId,
    pub chat_id: ChatId,
    pub branch: String,
    /// Of the conversation.
    pub status: Status,
    /// The `clientRequestId` was seen before, and this is what it made then.
    pub replayed: bool,
    /// It came with other arguments then, and the new ones were ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments_differ: Option<bool>,
}

pub async fn create_task(caller: &Caller, request_id: Option<&str>, new: &NewTask) -> Result<Created> {
    input::text("prompt", &new.prompt)?;
    let base_branch = input::present(new.base_branch.as_deref());
    let checked = &NewTask {
        base_branch: base_branch.map(|name| input::branch("baseBranch", name)).transpose()?,
        model: input::optional_line("model", new.model.as_deref())?,
        ..new.clone()
    };
    // A failure counts only once there is no receipt, so that a retry gets its task while Linear is down.
    let link = &match &new.linear_issue {
        Some(issue) => {
            caller.require_scope(Scope::LinearRead)?;
            Link::find(caller, issue).await.map(Some)
        }
        None => Ok(None),
    };

    once(caller, "create_task", request_id, new, |tx| async move {
        caller.repo(new.repo).await?;
        begin(caller, &tx, checked, link.clone()?.as_ref()).await
    })
    .await
}

/// Starts the streams of a task whose arguments have been checked.
pub(crate) async fn begin(
    caller: &Caller,
    tx: &Tx,
    new: &NewTask,
    link: Option<&Link>,
) -> Result<(Stream<Task>, ChatId)> {
    let (id, chat, message) = (mint(), mint(), mint());
    count_creation(caller, tx, id).await?;
    let (worker, provider) =
        workers::place(caller, new.routing, new.provider.or(caller.member.provider)).await?;

    let asking = link.filter(|link| link.from_linear).map(|link| &link.heading);
    let title = match asking {
        Some(issue) => title_of(&format!("{}: {}", issue.identifier, issue.title)),
        None => title_of(&new.prompt),
    };
    let mut task = tx.create::<Task>(id);
    task.emit([Event::TaskCreated {
        repo: new.repo,
        creator: caller.user,
        worker,
        pinned: new.routing.worker_id.is_some(),
        label: new.routing.label,
        needs_approval: asking.is_some(),
        text: TaskText {
            branch: branch_name(&title, id),
            title: title.clone(),
            base_branch: new.base_branch.clone(),
        },
    }]);
    let model = new.model.clone().or_else(|| default_model(caller, provider));
    task.emit(Task::first_message(chat, provider, ChatText { title, model }, message));
    let introduced = link.inspect(|link| link.record(tx, id)).map(|link| link.heading.introduce(&new.prompt));
    let prompt = introduced.as_ref().unwrap_or(&new.prompt);
    tx.append::<Transcript>(id, transcript::Event::message(chat, message, prompt));
    Ok((task, chat))
}

pub async fn create_chat(caller: &Caller, request_id: Option<&str>, new: &NewChat) -> Result<Created> {
    input::text("prompt", &new.prompt)?;
    let title = &input::optional_line("title", new.title.as_deref())?;
    let model = &input::optional_line("model", new.model.as_deref())?;

    once(caller, "create_chat", request_id, new, |tx| async move {
        caller.task(new.task).await?;
        let mut task = tx.load::<Task>(new.task).await?;
        let current = task.get()?;
        workers::may_run(caller, current, new.provider).await?;
        let first = &current.chats[0];
        let provider = new.provider.unwrap_or(first.provider);
        let inherited =
            if provider == first.provider { first.model.clone() } else { default_model(caller, provider) };
        let title = title_of(title.as_ref().unwrap_or(&new.prompt));

        let (chat, message) = (mint(), mint());
        task.emit(task.get()?.create_chat(
            chat,
            provider,
            ChatText { title, model: model.clone().or(inherited) },
            message,
        )?);
        tx.append::<Transcript>(new.task, transcript::Event::message(chat, message, &new.prompt));
        Ok((task, chat))
    })
    .await
}

/// Runs `start` unless the request has a receipt, and writes one in the same append. The receipt comes first,
/// so a retry gets its answer even when the quota is spent or the worker has gone.
pub(crate) async fn once<F: Future<Output = Result<(Stream<Task>, ChatId)>>>(
    caller: &Caller,
    action: &str,
    request_id: Option<&str>,
    arguments: &impl Serialize,
    start: impl Fn(Tx) -> F,
) -> Result<Created> {
    let request_id = request_id.map(|id| input::line("clientRequestId", id)).transpose()?;
    let request = request_id.map(|id| Request::new(caller.user, action, &id, arguments));
    let start = &start;
    caller
        .transact(|tx| async move {
            if let Some(request) = request
                && let Some(receipt) = tx.load::<Receipt>(request.key).await?.state
            {
                let original = Created::new(receipt.task, &caller.task(receipt.task).await?, receipt.chat);
                let arguments_differ = (receipt.arguments != request.arguments).then_some(true);
                return Ok(Created { replayed: true, arguments_differ, ..original });
            }
            let (task, chat) = start(tx.clone()).await?;
            if let Some(request) = request {
                tx.append::<Receipt>(request.key, [request.accept(task.id, chat)]);
            }
            Ok(Created::new(task.id, task.get()?, chat))
        })
        .await
}

/// The hourly limit covers a member's tokens, not what they start in person.
pub(crate) async fn count_creation(caller: &Caller, tx: &Tx, task: TaskId) -> Result<()> {
    if caller.token.is_none() {
        return Ok(());
    }
    let limit = caller.app.settings.limits.task_creations_per_hour.get();
    let mut quota = tx.load::<Quota>(caller.user).await?;
    let mut nth_back = None;
    if let Some(before) = quota.revision.checked_sub(limit.into()) {
        let events =
            caller.app.store.read_stream(caller.org.as_str(), &Quota::stream(caller.user), before, 1).await;
        nth_back = events.or_fail()?.first().map(|event| event.time);
    }
    quota.emit([quota::count(task, limit, nth_back, tx.now())?]);
    Ok(())
}

/// A member's default model belongs to their default agent.
fn default_model(caller: &Caller, provider: Name) -> Option<String> {
    caller.member.model.clone().filter(|_| caller.member.provider == Some(provider))
}

impl Created {
    fn new(id: TaskId, task: &Task, chat: ChatId) -> Self {
        let (branch, status) = (task.branch.clone(), task.chat_status(chat));
        Self { worktree_id: id, chat_id: chat, branch, status, replayed: false, arguments_differ: None }
    }
}
