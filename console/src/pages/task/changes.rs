//! What a task has changed, a page of files at a time.

use axum::response::Response;
use commands::{
    Result,
    history::{self, TurnDiff},
    pull_requests, tasks,
};
use domain::checkout::{Changes, Extent, FileChange};
use maud::{Markup, html};

use super::{Viewed, diff};
use crate::{
    parts::{badge, counted, empty, hidden, problem},
    visit::{Visit, address, go_to},
};

const FILES_PER_PAGE: usize = 25;
const DIFF_BYTES: usize = 1 << 20;
/// Of one file among others, and of one file alone.
const LINES: (usize, usize) = (400, 20_000);

/// With `turn`, what that turn changed. With `path`, one file.
pub async fn show(visit: Visit) -> Result<Response> {
    let viewed = Viewed::load(&visit).await?;
    let content = files(&visit, &viewed).await.unwrap_or_else(|failure| problem(&failure));
    viewed.page(&visit, false, content).await
}

async fn files(visit: &Visit, viewed: &Viewed) -> Result<Markup> {
    let (caller, turn) = (visit.caller(), visit.optional("turn")?);
    let paths: Vec<String> = visit.all("path").map(Into::into).collect();
    let (alone, skip) = (!paths.is_empty(), visit.optional("skip")?.unwrap_or_default());
    let extent = Extent { skip, max_files: FILES_PER_PAGE, diff_bytes: Some(DIFF_BYTES) };
    let Changes { files, total_files, .. } = match turn {
        Some(_) => {
            history::turn_diff(caller, viewed.id, TurnDiff { turn, alone: true, paths, extent }).await?
        }
        None => tasks::changes(caller, viewed.id, paths, extent).await?,
    };
    if files.is_empty() {
        return Ok(empty("No changes", html! { "Files that the agent edits, adds or deletes appear here." }));
    }
    let (added, deleted) =
        files.iter().fold((0, 0), |sum, file| (sum.0 + file.additions, sum.1 + file.deletions));
    let (next, paged) = (skip + files.len(), files.len() < total_files);
    let pager = html! {
        p.pager {
            span.grow {
                @if let Some(turn) = turn { "Turn " (turn) " changed " }
                strong { (counted(total_files, "file")) } " "
                @if paged { span.muted { "· showing " (skip + 1) " to " (next) ": " } }
                (lines(added, deleted))
            }
            @if alone { a.button href=(visit.link(&["turn"], "path", "")) { "All files" } }
            @if skip > 0 { a.button href=(visit.link(&["turn"], "skip", skip.saturating_sub(FILES_PER_PAGE))) { "Previous" } }
            @if !alone && next < total_files { a.button href=(visit.link(&["turn"], "skip", next)) { "Next" } }
        }
    };
    Ok(html! {
        (pager)
        @for change in &files { (file(visit, change, turn.is_none(), alone)) }
        @if paged { (pager) }
    })
}

fn lines(added: u64, deleted: u64) -> Markup {
    html! { span.plus { "+" (added) } " " span.minus { "−" (deleted) } }
}

fn file(visit: &Visit, file: &FileChange, current: bool, alone: bool) -> Markup {
    let (table, cut) =
        diff::render(file.diff.as_deref().unwrap_or_default(), if alone { LINES.1 } else { LINES.0 });
    // A patch for which the page had no room is absent, or lacks its last line break.
    let cut = cut || !file.diff.as_ref().is_some_and(|patch| patch.ends_with('\n'));
    let names = || [&file.path].into_iter().chain(&file.old_path).map(|name| ("path", name.as_str()));
    let discard = html! {
        @for (field, name) in names() { (hidden(field, name)) }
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
                        @else if cut { a href=(address(&visit.path, names().chain([("turn", visit.get("turn"))]))) { "Show the whole diff" } }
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
