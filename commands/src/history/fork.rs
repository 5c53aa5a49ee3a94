//! Starting a new task from a finished turn of another.

use domain::{
    Aggregate, ChatId, Failure, MessageId, Name, TaskId,
    task::{ChatText, CheckoutText, Event, Task, TaskText, branch_name, title_of},
    transcript::{self, Kind, Transcript},
    upkeep::DiffCheckpoint,
};
use projections::{past::Past, stats::Turn};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    ends::Ends,
    turns::{checkpointed, kept_checkout},
};
use crate::{
    Actor, Caller, OrFail, Result, Stream, Tx,
    fit::json_len,
    input, mint,
    tasks::{self, Created},
    workers::{self, Routing},
};

/// Of a longer conversation, the fork's transcript gets the start and the end.
const MAX_COPIED: usize = 16 << 20;
/// What an entry counts for, besides its text.
const ENTRY_WEIGHT: usize = 1024;
/// The most that its agent is told, in bytes of JSON.
const MAX_RECAP: usize = 150_000;
const BATCH: usize = 256;

#[derive(Clone, Debug, Serialize)]
pub struct NewFork {
    pub task: TaskId,
    /// The default is the last that has a checkpoint.
    pub turn: Option<u32>,
    /// Without one, no agent starts until a message is sent.
    pub prompt: Option<String>,
    pub provider: Option<Name>,
    pub model: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForkedFrom {
    pub worktree_id: TaskId,
    pub turn: u32,
}

impl From<&domain::task::Fork> for ForkedFrom {
    fn from(fork: &domain::task::Fork) -> Self {
        Self { worktree_id: fork.origin.task, turn: fork.turn }
    }
}

pub async fn fork_task(caller: &Caller, request_id: Option<&str>, new: &NewFork) -> Result<Created> {
    let created = tasks::once(caller, "fork_task", request_id, new, |tx| start(caller, tx, new)).await?;
    // So that its files can be read at once. Should this fail, its first run makes the checkout.
    let (id, task) = (created.worktree_id, caller.task(created.worktree_id).await?);
    if !task.archived
        && task.fork.as_ref().is_some_and(|fork| !fork.briefed)
        && let Err(failure) = super::bring_back(caller, id, &task).await
    {
        tracing::warn!(task = %id, %failure, "the fork has no checkout yet");
    }
    Ok(created)
}

async fn start(caller: &Caller, tx: Tx, new: &NewFork) -> Result<(Stream<Task>, ChatId)> {
    caller.task(new.task).await?;
    // Loaded, so that an erasure of the original either comes first or knows of this copy.
    let original = tx.load::<Task>(new.task).await?.into_state()?;
    original.approved()?;
    let repo = caller.repo(original.repo).await?;
    let prompt = input::present(new.prompt.as_deref());
    prompt.map(|prompt| input::text("prompt", prompt)).transpose()?;
    let (turn, checkpoint) = checkpointed(caller, new.task, new.turn).await?;

    let (id, chat) = (mint(), mint());
    tasks::count_creation(caller, &tx, id).await?;
    // Only that worker has the checkpoint.
    let routing = Routing { worker_id: Some(original.worker), label: None };
    let (worker, provider) = workers::place(caller, routing, new.provider.or(Some(turn.agent))).await?;
    let checkout = kept_checkout(new.task, &original)?;
    let base = checkout.base;
    let probe = DiffCheckpoint {
        checkout,
        checkpoint,
        since: Some(checkpoint),
        paths: vec![],
        extent: Default::default(),
    };
    caller.ask(worker, probe).await?;
    let base_branch = (original.base_branch.clone().filter(|name| !name.is_empty()))
        .or(repo.settings.default_branch)
        .ok_or_else(|| {
            Failure::invalid("the task's base branch was erased, and its repository has no default")
        })?;

    let inherited =
        original.chat(turn.chat).and_then(|chat| chat.model.clone()).filter(|_| provider == turn.agent);
    let model = input::optional_line("model", new.model.as_deref())?.or(inherited);
    let title = title_of(prompt.unwrap_or(&original.title));
    let entries = conversation(caller, &turn, chat).await?;
    let text = TaskText { branch: branch_name(&title, id), title: title.clone(), base_branch: None };
    let (repo, creator) = (original.repo, caller.user);
    let mut task = tx.create::<Task>(id);
    task.emit([
        Event::TaskCreated { repo, creator, worker, pinned: true, label: None, needs_approval: false, text },
        Event::ChatCreated { chat, provider, text: ChatText { title, model } },
        Event::TaskForked {
            from: new.task,
            turn: turn.number,
            checkpoint,
            chat,
            outcome: turn.outcome,
            entries: entries.len() as u64,
        },
        Event::CheckoutPrepared { base, text: CheckoutText { base_branch } },
    ]);
    tx.append::<Transcript>(id, entries);
    let note = format!("Forked from turn {} of {}.", turn.number, new.task);
    tx.append::<Transcript>(id, transcript::Event::output(chat, Kind::Info, None, &note));
    if let Some(prompt) = prompt {
        let message = mint();
        task.emit(task.get()?.send(chat, message)?);
        tx.append::<Transcript>(id, transcript::Event::message(chat, message, prompt));
    }
    Ok((task, chat))
}

/// The entries of the turn's conversation up to its outcome, as entries of `into`.
async fn conversation(actor: &Actor, turn: &Turn, into: ChatId) -> Result<Vec<transcript::Event>> {
    use transcript::Event::{MessageContinued, MessageSent};

    let store = &actor.app.store;
    let then = Past::read(store, actor.org, turn.task, turn.position).await.or_fail()?.state::<Task>()?;
    // Sent while the turn was ending, and left for the next.
    let unread = then.as_ref().and_then(|task| task.chat(turn.chat)).map_or(&[][..], |chat| &chat.inbox);
    let (mut kept, mut after, mut leapt) = (Ends::new(MAX_COPIED), 0, false);
    'read: loop {
        if kept.has_its_first() && !std::mem::replace(&mut leapt, true) {
            kept.pass_over(leap(actor, turn, &mut after).await?);
        }
        let read = projections::transcript::read(store, actor.org, turn.task, Some(turn.chat), after, BATCH);
        let events = read.await.or_fail()?;
        for stored in &events {
            after = stored.revision;
            match projections::decode(stored) {
                Ok(MessageSent { message, .. } | MessageContinued { message, .. })
                    if unread.contains(&message) => {}
                _ => {
                    let tasks::Entry { kind, text, .. } = tasks::Entry::new(stored)?;
                    if !text.is_empty() {
                        kept.push(ENTRY_WEIGHT + text.len(), (kind, text));
                    }
                    // The entry is appended together with the event that ends the turn, and after it.
                    if kind == Kind::Outcome && stored.position > turn.position {
                        break 'read;
                    }
                }
            }
        }
        if events.len() < BATCH {
            break;
        }
    }
    let entries = kept.finish(|count| (Kind::Info, format!("{count} entries are left out of this copy.")));
    let entry =
        |(kind, text)| transcript::Event::OutputRecorded { chat: into, kind, prompt: None, line: None, text };
    Ok(entries.map(entry).collect())
}

/// Moves `after` past the entries that are too far from the turn's end to be copied, and says how many they are.
async fn leap(actor: &Actor, turn: &Turn, after: &mut u64) -> Result<usize> {
    let (store, stream) = (&actor.app.store, Transcript::stream(turn.task));
    let end = projections::audit::last_of(store, actor.org, &stream, |entry| entry.position <= turn.position);
    let end = end.await.or_fail()?.map_or(0, |entry| entry.revision);
    let span = end.saturating_sub(*after) as usize;
    let stretches = projections::transcript::stretches(store, actor.org, turn.task, turn.chat, *after, span);
    let stretches =
        Vec::from_iter(stretches.await.or_fail()?.map(|seqs| *seqs.start()..end.min(*seqs.end()) + 1));
    let seqs = || stretches.iter().cloned().flatten();
    let passed = seqs().count().saturating_sub(MAX_COPIED / ENTRY_WEIGHT);
    *after = passed.checked_sub(1).and_then(|last| seqs().nth(last)).unwrap_or(*after);
    Ok(passed)
}

/// A fork's agent is told the conversation so far along with its first message, which works with any agent.
pub(crate) async fn with_recap(
    actor: &Actor,
    id: TaskId,
    task: &Task,
    message: MessageId,
    text: String,
) -> Result<String> {
    let is_first = |chat| task.chat(chat).is_some_and(|chat| chat.inbox.first() == Some(&message));
    let Some(fork) =
        task.fork.as_ref().filter(|fork| !fork.briefed && fork.entries > 0 && is_first(fork.chat))
    else {
        return Ok(text);
    };
    let (mut kept, mut open, stream) = (Ends::new(MAX_RECAP), None, Transcript::stream(id));
    for after in (0..fork.entries).step_by(BATCH) {
        let limit = BATCH.min((fork.entries - after) as usize);
        for event in actor.app.store.read_stream(actor.org.as_str(), &stream, after, limit).await.or_fail()? {
            let entry = tasks::Entry::new(&event)?;
            let goes_on = std::mem::replace(&mut open, entry.open_end()) == Some(entry.voice());
            let label = if goes_on { String::new() } else { format!("\n[{}] ", entry.kind) };
            // Indented, so that no line of it can pass for the start of another entry.
            let piece = label + &entry.text.replace('\n', "\n  ");
            kept.push(json_len(&piece), piece);
        }
    }
    let recap: String = kept.finish(|count| format!("\n[{count} entries are left out]\n  ")).collect();
    Ok(format!(
        "This continues the conversation below. The files are as it left them, so do none of it again.\n\n\
         <conversation>{recap}\n</conversation>\n\n{text}"
    ))
}
