//! A task's transcript, what waits for a person, and the box to answer in.

use axum::response::Response;
use commands::{Result, history};
use domain::{task::Status, transcript::Transcript};
use maud::{Markup, html};

use super::{Viewed, transcript};
use crate::{
    pages::tasks::provider_choice,
    parts::{field, hidden, request_id, select},
    visit::Visit,
};

/// `from` is the first entry to show. Without it, the page shows the end.
pub async fn show(visit: Visit) -> Result<Response> {
    let (viewed, caller) = (Viewed::load(&visit).await?, visit.caller());
    let (task, home) = (&viewed.task, &viewed.home);
    let (last, _) = caller.state::<Transcript>(viewed.id).await?;
    let after = visit
        .optional::<u64>("from")?
        .map_or(last.saturating_sub(transcript::PAGE), |from| from.saturating_sub(1).min(last));
    let entries = history::entries_until(caller, viewed.id, after, last, transcript::PAGE).await?;
    let shown = entries.last().map_or(after, |entry| entry.seq);
    let at_end = shown == last;
    let closed = task.summary.archived || task.summary.status == Status::AwaitingApproval;
    let provider = provider_choice(caller, None, "The task's own").await?;

    let content = html! {
        @if after > 0 {
            p.pager {
                a.button href={ (home) "?from=" (after.saturating_sub(transcript::PAGE) + 1) } { "Earlier entries" }
                a href={ (home) "?from=1" } { "From the start" }
            }
        }
        #entries data-more[!at_end] data-follow[at_end] aria-live="polite" { (transcript::blocks(&entries, &task.chats)) }
        @if !at_end {
            p.pager { a.button href={ (home) "?from=" (shown + 1) } { "Later entries" } a href=(home) { "To the end" } }
        }
        #asking data-region {
            (waiting(&visit, &viewed))
            @if matches!(task.summary.status, Status::Queued | Status::Preparing | Status::Running) {
                p.working role="status" { @if task.summary.status == Status::Queued { "Waiting for a free slot" } @else { "The agent is at work" } }
            }
        }
        // Hidden rather than left out, so that it keeps what was typed and can appear without a reload.
        #composer data-hidden-as-served hidden[closed] {
            (visit.form(home, "card stack composer", composer(&visit, &viewed)))
            details {
                summary { "Start another conversation in this worktree" }
                (visit.form(home, "card stack", html! {
                    (request_id())
                    (field("Prompt", html! { textarea name="prompt" rows="3" required {} }))
                    .actions { (provider) button name="do" value="chat" { "Start" } }
                }))
            }
        }
    };
    viewed.page(&visit, true, content).await
}

fn composer(visit: &Visit, viewed: &Viewed) -> Markup {
    let chats = &viewed.task.chats;
    let newest = chats.last().map_or("", |chat| chat.chat_id.as_str());
    html! {
        (request_id())
        textarea name="text" rows="2" required aria-label="Message" placeholder="Steer the agent, or ask for more. Ctrl+Enter sends." {}
        .actions {
            @if chats.len() > 1 {
                (field("To", select("chat", visit.text("chat").unwrap_or(newest), chats.iter().map(|chat| (chat.chat_id, &chat.title)))))
            } @else { (hidden("chat", newest)) }
            button.primary name="do" value="send" { "Send" }
        }
    }
}

fn waiting(visit: &Visit, Viewed { task, home, .. }: &Viewed) -> Markup {
    html! {
        @if task.summary.status == Status::AwaitingApproval {
            (visit.form(home, "notice warn stack", html! {
                strong { "This task waits for your approval" }
                p { "It came from outside. Read the whole prompt above: the agent will be told exactly that." }
                .actions { button.primary name="do" value="approve" { "Approve" } button name="do" value="reject" { "Reject" } }
            }))
        }
        @for chat in &task.chats {
            @for prompt in &chat.pending_prompts {
                (visit.form(home, "notice warn stack", html! {
                    (hidden("chat", chat.chat_id)) (hidden("prompt", prompt.id))
                    strong { "The agent asks for permission" }
                    pre { (prompt.text) }
                    .actions {
                        button.primary name="do" value="allow" { "Allow" }
                        button name="do" value="always" { "Always in this task" }
                        button name="do" value="deny" { "Deny" }
                    }
                }))
            }
        }
    }
}
