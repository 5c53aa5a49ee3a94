//! Recording what a worker says about a run, under that run's fence.

use domain::{
    bus::{Fence, Item, Prepared, Report, Reported},
    repo::Repo,
    task::{Event, Refusal, Task},
    transcript::{self, Kind, Transcript},
};
use store::Priority;

use super::orders::own;
use crate::{Actor, Result, tasks::entries_for};

/// The state of a task holds each conversation's last reason, so that is cut; its entry has all of it.
const MAX_REASON: usize = 2000;

pub(super) async fn claim(actor: &Actor, fence: Fence) -> Result<()> {
    decide(actor, fence, |task| task.claim(fence.chat, fence.run)).await
}

pub(super) async fn prepared(actor: &Actor, Prepared { fence, base, base_branch }: &Prepared) -> Result<()> {
    let decide = |tx: crate::Tx| async move {
        let mut stream = tx.load::<Task>(fence.task).await?;
        let task = own(actor, fence.task, stream.get()?)?;
        task.run(fence.chat, fence.run)?;
        // A task that names no base has just asked the remote for its default.
        if task.base_branch.is_none() {
            let mut repo = tx.load::<Repo>(task.repo).await?;
            repo.emit(repo.get()?.note_default_branch(base_branch));
        }
        stream.emit(task.prepare(*base, base_branch));
        Ok(())
    };
    actor.transact(decide).await
}

pub(super) async fn started(actor: &Actor, fence: Fence) -> Result<()> {
    decide(actor, fence, |task| task.start_agent(fence.chat, fence.run)).await
}

async fn decide<I>(actor: &Actor, fence: Fence, decide: impl Fn(&Task) -> Result<I, Refusal>) -> Result<()>
where
    I: IntoIterator<Item = Event>,
{
    actor.decide(fence.task, |task| Ok(decide(own(actor, fence.task, task)?)?)).await.map(drop)
}

pub(super) async fn report(actor: &Actor, report: &Report) -> Result<Reported> {
    let Fence { task: id, chat, run } = report.fence;
    let only_output = report.items.iter().all(|item| matches!(item, Item::Output { .. }));
    let priority = if only_output { Priority::Output } else { Priority::Command };
    let decide = |tx: crate::Tx| async move {
        let mut task = tx.load::<Task>(id).await?;
        own(actor, id, task.get()?)?;
        let mut transcript = tx.load::<Transcript>(id).await?;
        let stored = transcript.get()?.progress(chat);
        if stored != report.after {
            return Ok(Reported::OutOfStep(stored));
        }

        let mut entries = vec![];
        for item in &report.items {
            let current = task.get()?;
            current.run(chat, run)?;
            match item {
                Item::Output { kind, text } => {
                    entries.extend(transcript::Event::output(chat, *kind, None, text))
                }
                &Item::PromptOpened { prompt, ref text } => {
                    let text = if text.is_empty() { "The agent asks for permission." } else { text };
                    entries.extend(transcript::Event::output(chat, Kind::Prompt, Some(prompt), text));
                    task.emit([Event::PromptOpened { chat, prompt }]);
                }
                &Item::PromptClosed { prompt } => _ = task.emit(current.close_prompt(chat, run, prompt)?),
                Item::End(end) => {
                    let mut events = current.end_run(chat, run, end.clone())?;
                    entries.extend(events.iter().flat_map(entries_for));
                    events.iter_mut().for_each(shorten_reason);
                    task.emit(events);
                }
            }
        }
        if let Some(transcript::Event::OutputRecorded { line, .. }) = entries.last_mut() {
            *line = Some(report.line);
        }
        transcript.emit(entries);
        Ok(Reported::Stored(transcript.get()?.progress(chat)))
    };
    actor.transact_at(priority, decide).await
}

fn shorten_reason(event: &mut Event) {
    if let Event::RunEnded { text, .. } = event
        && let Some(reason) = &mut text.reason
    {
        reason.truncate(reason.floor_char_boundary(MAX_REASON));
    }
}
