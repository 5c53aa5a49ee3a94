//! What a task has changed, a page of files at a time.

use axum::response::Response;
use commands::{
    Caller, Result,
    history::{self, TurnDiff},
    pull_requests, tasks,
};
use domain::{
    TaskId,
    checkout::{Changes, FileChange},
};
use maud::{Markup, html};

use super::{Viewed, diff};
use crate::{
    parts::{badge, counted, empty, hidden, problem},
    visit::{Visit, go_to},
};

const FILES_PER_PAGE: usize = 25;
/// Of one file among others, and of one file alone.
const LINES: (usize, usize) = (400, 20_000);

/// With `turn`, what that turn changed. With `path`, one file.
pub async fn show(visit: Visit) -> Result<Response> {
    let viewed = Viewed::load(&visit).await?;
    let content = files(&visit, &viewed).await.unwrap_or_else(|failure| problem(&failure));
    viewed.page(&visit, false, content).await
}

async fn ask(
    caller: &Caller,
    id: TaskId,
    turn: Option<u32>,
    paths: Vec<String>,
    include_diff: bool,
) -> Result<Changes> {
    match turn {
        Some(_) => history::turn_diff(caller, id, TurnDiff { turn, alone: true, paths, include_diff }).await,
        None => tasks::changes_in_full(caller, id, paths, include_diff).await,
    }
}

async fn files(visit: &Visit, viewed: &Viewed) -> Result<Markup> {
    let (caller, turn, only) = (visit.caller(), visit.optional("turn")?, visit.text("path"));
    let all = ask(caller, viewed.id, turn, vec![], false).await?;
    let skip = visit.optional::<usize>("skip")?.unwrap_or_default().min(all.files.len());
    let wanted = all
        .files
        .iter()
        .skip(skip)
        .filter(|file| only.is_none_or(|path| path == file.path))
        .take(FILES_PER_PAGE);
    let paths: Vec<_> = wanted.flat_map(|file| file.old_path.iter().chain([&file.path])).cloned().collect();
    if paths.is_empty() {
        return Ok(empty("No changes", html! { "Files that the agent edits, adds or deletes appear here." }));
    }
    let shown = ask(caller, viewed.id, turn, paths, true).await?.files;
    let (added, deleted) =
        all.files.iter().fold((0, 0), |sum, file| (sum.0 + file.additions, sum.1 + file.deletions));
    let next = skip + FILES_PER_PAGE;
    let pager = html! {
        p.pager {
            span.grow {
                @if let Some(turn) = turn { "Turn " (turn) " changed " }
                strong { (counted(all.total_files, "file")) } " " (lines(added, deleted))
                @if only.is_none() && all.files.len() > FILES_PER_PAGE { span.muted { " · showing " (skip + 1) " to " (next.min(all.files.len())) } }
            }
            @if only.is_some() { a.button href=(visit.link(&["turn"], "path", "")) { "All files" } }
            @if skip > 0 { a.button href=(visit.link(&["turn"], "skip", skip.saturating_sub(FILES_PER_PAGE))) { "Previous" } }
            @if only.is_none() && next < all.files.len() { a.button href=(visit.link(&["turn"], "skip", next)) { "Next" } }
        }
    };
    Ok(html! {
        (pager)
        @for change in &shown { (file(visit, change, turn.is_none(), only.is_some())) }
        @if all.files.len() > FILES_PER_PAGE { (pager) }
    })
}

fn lines(added: u64, deleted: u64) -> Markup {
    html! { span.plus { "+" (added) } " " span.minus { "−" (deleted) } }
}

fn file(visit: &Visit, file: &FileChange, current: bool, alone: bool) -> Markup {
    let (table, cut) =
        diff::render(file.diff.as_deref().unwrap_or_default(), if alone { LINES.1 } else { LINES.0 });
    let discard = html! {
        (hidden("path", &file.path))
        @if let Some(old) = &file.old_path { (hidden("path", old)) }
        button.danger data-confirm={ "Discard the uncommitted changes to " (file.path) "?" } { "Discard uncommitted changes" }
    };
    html! {
        details.card.file open {
            summary {
                code.grow { @if let Some(old) = &file.old_path { (old) " → " } (file.path) }
                @if file.uncommitted && current { (badge("uncommitted")) }
                (badge(file.status))
                @if !file.binary { span { (lines(file.additions, file.deletions)) } }
            }
            @if file.binary { p.muted { "A binary or very large file." } } @else { (table) }
            @if cut || (file.uncommitted && current) {
                footer.pager {
                    span.grow {
                        @if cut && alone { "The diff goes on. " code { "rivetd task diff" } " prints all of it." }
                        @else if cut { a href=(visit.link(&["turn"], "path", &file.path)) { "Show the whole diff" } }
                    }
                    @if file.uncommitted && current { (visit.form(&visit.path, "inline", discard)) }
                }
            }
        }
    }
}

pub async fn discard(visit: Visit) -> Result<Response> {
    let viewed = Viewed::load(&visit).await?;
    pull_requests::discard(visit.caller(), viewed.id, visit.all("path").map(Into::into).collect(), true)
        .await?;
    go_to(&viewed.at("changes"))
}
