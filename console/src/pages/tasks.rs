//! The list of tasks, search, and the form for a new one.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::Response;
use commands::{
    Caller, Result,
    admin::repos,
    history::{self, SearchQuery},
    tasks::{self, NewTask, TaskQuery, TaskSummary},
    workers::{self, Routing},
};
use domain::{Name, RepoId, task::Status};
use maud::{Markup, html};
use strum::VariantArray;

use crate::{
    layout::page,
    live,
    parts::{ago, badge, checkbox, empty, field, request_id, select, select_any, sentence},
    visit::{Visit, go_to},
};

pub type RepoNames = BTreeMap<RepoId, String>;

pub async fn repo_names(caller: &Caller) -> Result<RepoNames> {
    Ok(repos::usable(caller).await?.into_iter().map(|(id, repo)| (id, repo.settings.name)).collect())
}

/// A choice among the agents that are ready on a worker of the caller's.
pub async fn provider_choice(caller: &Caller, chosen: Option<Name>, otherwise: &str) -> Result<Markup> {
    let usable = workers::list(caller).await?.workers.into_iter().filter(|worker| worker.usable);
    let names: BTreeSet<Name> = usable.flat_map(|worker| worker.providers).chain(chosen).collect();
    let chosen = chosen.as_ref().map_or("", Name::as_str);
    Ok(field("Agent", select_any("provider", chosen, otherwise, names.iter().map(|name| (name, name)))))
}

pub async fn list(visit: Visit) -> Result<Response> {
    let caller = visit.caller();
    let query = TaskQuery {
        repo: visit.optional("repo")?,
        status: visit.optional("status")?,
        include_archived: visit.is_set("archived"),
        limit: Some(50),
        cursor: visit.optional("cursor")?,
    };
    let narrowed = query.repo.is_some() || query.status.is_some() || query.cursor.is_some();
    let (repos, mut list) = (repo_names(caller).await?, tasks::list_tasks(caller, query).await?);
    let waiting = if narrowed { vec![] } else { live::waiting(caller).await? };
    list.tasks.retain(|task| waiting.iter().all(|other| other.worktree_id != task.worktree_id));
    let statuses =
        Status::VARIANTS.iter().map(|status| (status, sentence(&status.to_string().replace('_', " "))));

    let content = html! {
        .heading {
            h1 { "Tasks" }
            button #notify type="button" hidden { "Notify me when a task needs me" }
            a.button.primary href="/new" { "New task" }
        }
        .filters {
            (search_box(""))
            form.filters data-auto {
                (field("Repository", select_any("repo", visit.get("repo"), "All repositories", &repos)))
                (field("Status", select_any("status", visit.get("status"), "Any status", statuses)))
                (checkbox("archived", "yes", visit.is_set("archived"), html! { "Archived too" }))
                noscript { button { "Filter" } }
            }
        }
        #tasks data-live="list" data-region {
            @if !waiting.is_empty() { h2 { "Needs a person" } .attention { (rows(&waiting, &repos)) } }
            @if !list.tasks.is_empty() {
                @if !waiting.is_empty() { h2 { "Other tasks" } }
                (rows(&list.tasks, &repos))
            } @else if narrowed {
                (empty("No task matches", html! { a href="/" { "Clear the filters" } " to see them all." }))
            } @else if repos.is_empty() {
                (no_repository(caller))
            } @else if waiting.is_empty() {
                (empty("No tasks yet", html! {
                    a href="/new" { "Start one" } ", or " a href="/settings/tokens" { "make a token" } " so that an MCP client can."
                }))
            }
            @if let Some(cursor) = list.next_cursor {
                p { a.button href=(visit.link(&["repo", "status", "archived"], "cursor", cursor)) { "Older tasks" } }
            }
        }
    };
    page(&visit, "Tasks", content).await
}

fn rows(tasks: &[TaskSummary], repos: &RepoNames) -> Markup {
    html! {
        ul.rows.card {
            @for task in tasks {
                li { a.row href={ "/tasks/" (task.worktree_id) } {
                    span.state { (badge(task.status)) }
                    span.grow {
                        strong { (super::task::title(task)) } @if task.archived { " " (badge("archived")) }
                        span.muted.line { (repos.get(&task.repo_id).map_or("removed repository", |name| name)) " · " (task.branch) }
                    }
                    span.muted { (ago(task.updated_at)) }
                } }
            }
        }
    }
}

fn no_repository(caller: &Caller) -> Markup {
    let advice = html! {
        @if caller.is_owner() {
            a href="/settings/repositories" { "Add one by its URL" } ", or on the server run " code { "rivetd repo add PATH" } "."
        } @else { "Ask an owner to add one, or to give you access." }
    };
    empty("There is no repository to work on", advice)
}

fn search_box(text: &str) -> Markup {
    html! {
        form.grow action="/search" role="search" {
            (field("Search", html! { input type="search" name="q" value=(text) placeholder="Search prompts and transcripts"; }))
        }
    }
}

pub async fn search(visit: Visit) -> Result<Response> {
    let Some(text) = visit.text("q") else { return go_to("/") };
    let query = SearchQuery {
        text: text.into(),
        repo: None,
        task: None,
        limit: Some(30),
        cursor: visit.optional("cursor")?,
    };
    let found = history::search(visit.caller(), query).await?;
    let content = html! {
        h1 { "Search" }
        .filters { (search_box(text)) }
        @if found.hits.is_empty() {
            (empty("Nothing was found", html! { "An entry must hold every word. Try fewer." }))
        } @else {
            ul.rows.card {
                @for hit in &found.hits {
                    li { a.row href={ "/tasks/" (hit.worktree_id) "?from=" (hit.seq.saturating_sub(3).max(1)) } {
                        span.state { (badge(hit.kind)) }
                        span.grow { strong { (hit.title) } span.muted.excerpt { (hit.excerpt) } }
                        span.muted { (ago(hit.at)) }
                    } }
                }
            }
        }
        @if let Some(cursor) = found.next_cursor { p { a.button href=(visit.link(&["q"], "cursor", cursor)) { "Older results" } } }
    };
    page(&visit, "Search", content).await
}

pub async fn form(visit: Visit) -> Result<Response> {
    let caller = visit.caller();
    let (repos, provider) = (repo_names(caller).await?, provider_choice(caller, None, "My default").await?);
    let workers =
        workers::list(caller).await?.workers.into_iter().filter(|worker| worker.usable && worker.online);
    let fields = html! {
        (request_id())
        (field("What should the agent do?", html! {
            textarea name="prompt" rows="9" required autofocus placeholder="The first line becomes the title." {}
        }))
        .columns {
            (field("Repository", select("repo", "", &repos)))
            (field("Start from", html! { input name="base" placeholder="The default branch"; }))
            (provider)
            (field("Model", html! { input name="model" placeholder="The agent's default"; }))
            (field("Worker", select_any("worker", "", "The least busy", workers.map(|worker| (worker.worker_id, worker.name)))))
            (field("Linear issue", html! { input name="issue" placeholder="Optional, such as ENG-123"; }))
        }
        .actions { button.primary { "Start the task" } }
    };
    let body =
        if repos.is_empty() { no_repository(caller) } else { visit.form("/new", "card stack", fields) };
    page(&visit, "New task", html! { h1 { "New task" } (body) }).await
}

pub async fn create(visit: Visit) -> Result<Response> {
    let new = NewTask {
        repo: visit.parse("repo")?,
        prompt: visit.get("prompt").into(),
        provider: visit.optional("provider")?,
        model: visit.optional("model")?,
        base_branch: visit.optional("base")?,
        routing: Routing { worker_id: visit.optional("worker")?, label: None },
        linear_issue: visit.optional("issue")?,
    };
    go_to(&format!(
        "/tasks/{}",
        tasks::create_task(visit.caller(), visit.text("request"), &new).await?.worktree_id
    ))
}
