//! A task's draft, its branch, and its pull request with checks and reviews.

use axum::response::Response;
use commands::{
    Result,
    pull_requests::{self, DraftView, PullRequestView, Workspace},
};
use domain::{publish::GitState, pull_request::State};
use maud::{Markup, html};

use super::{Viewed, publish::Wording};
use crate::{
    markdown,
    parts::{badge, checkbox, counted, field, hidden, outside, problem, request_id, select, short},
    visit::Visit,
};

/// Text in the form that is not the saved draft, and why.
pub(super) struct Unsaved {
    pub wording: Wording,
    pub notice: Markup,
    /// The saved draft that the notice speaks of.
    pub over: DraftView,
}

pub async fn show(visit: Visit) -> Result<Response> {
    render(&visit, &Viewed::load(&visit).await?, None).await
}

pub(super) async fn render(visit: &Visit, viewed: &Viewed, unsaved: Option<Unsaved>) -> Result<Response> {
    let workspace = pull_requests::workspace(visit.caller(), viewed.id).await?;
    let open = workspace.pull_request.as_ref().filter(|pull| pull.state == State::Open);
    let here = viewed.at("pull-request");
    let form = match &unsaved {
        Some(Unsaved { wording, notice, over }) => {
            html! { (notice) (draft(wording, over, &workspace, open)) }
        }
        None => {
            let saved = Wording::of(&workspace.draft);
            let adopted = open.filter(|_| workspace.draft.revision == 0).map(|pull| saved.as_in(pull));
            draft(&adopted.unwrap_or(saved), &workspace.draft, &workspace, open)
        }
    };
    let content = html! {
        .split.wide-first {
            section data-unsaved[unsaved.is_some()] { h2 { "Draft" } (visit.form(&here, "card stack", form)) }
            section {
                #pull data-region {
                    @for warning in &workspace.warnings { (problem(warning)) }
                    @if let Some(failure) = &workspace.last_action_error { (problem(failure)) }
                    @if let Some(action) = &workspace.running_action { p.working { "Running " (action) } }
                    @if let Some(pull) = &workspace.pull_request { (status(pull, &workspace, &viewed.home)) }
                }
                // Outside the live regions: it must keep naming the head that was on the page when it was opened.
                @if let Some(pull) = open { (visit.form(&viewed.at("merge"), "card stack", merge(pull))) }
                #branch data-region { @if let Some(git) = &workspace.git { h2 { "Branch" } (visit.form(&here, "card stack", branch(git))) } }
            }
        }
    };
    viewed.page(visit, true, content).await
}

fn draft(
    typed: &Wording,
    saved: &DraftView,
    workspace: &Workspace,
    open: Option<&PullRequestView>,
) -> Markup {
    let unpublished = workspace.git.as_ref().is_some_and(|git| git.uncommitted > 0 || git.unpushed > 0);
    html! {
        (request_id()) (hidden("revision", saved.revision))
        // What the editor started from, so that changes to different fields can be put together.
        (hidden("before", serde_json::json!(Wording::of(saved))))
        (field("Title", html! { input name="title" value=(typed.title); }))
        // A parser drops the first line break of a textarea.
        (field("Description", html! { textarea name="body" rows="10" { "\n" (typed.body) } }))
        (field("Commit message", html! { textarea name="message" rows="3" placeholder="The title, if left empty" { "\n" (typed.message) } }))
        .columns {
            (field("Base branch", html! { input name="base" value=(typed.base); }))
            (checkbox("is_draft", "yes", typed.is_draft, html! { "Not ready for review" }))
        }
        @if let Some(differences) = open.map(|pull| typed.as_in(pull).unlike(typed)).filter(|all| !all.is_empty()) {
            .notice.warn.stack {
                strong { "Updating the pull request replaces what it says now" }
                @for (name, text) in differences { div { (name) ":" pre { (text) } } }
            }
        }
        .actions {
            button name="do" value="save" { "Save" }
            button name="do" value="generate" { "Have the agent write it" }
            span.grow {}
            @if let Some(pull) = open {
                (hidden("metadata", pull.metadata_revision))
                button name="do" value="update" { "Update the pull request" }
                @if unpublished { button.primary name="do" value="commit-push" { "Commit and push" } }
            } @else {
                button name="do" value="commit" { "Commit" }
                button.primary name="do" value="create" { "Open a pull request" }
            }
        }
    }
}

fn status(pull: &PullRequestView, workspace: &Workspace, home: &str) -> Markup {
    // One that lives in rivetd is this very page.
    let url = if pull.url.ends_with(home) { "" } else { &pull.url };
    html! {
        h2 { (outside(url, format_args!("Pull request {}", pull.number))) }
        .card.stack {
            strong { (pull.title) }
            p.facts {
                @if pull.merging { (badge("merging")) } @else { (badge(pull.state)) }
                @if pull.is_draft { (badge("draft")) }
                span { (short(pull.head_sha)) " into " code { (pull.base_branch) } }
                @if let Some(sha) = pull.merge_sha { span { "as " (short(sha)) } }
            }
            @if let Some(error) = &pull.merge_error { p.notice.bad { (error) } }
            h3 { "Checks" }
            @if workspace.checks.is_empty() { p.muted { "None has reported." } }
            @for check in &workspace.checks {
                div {
                    p.facts { (badge(check.state)) span { (outside(check.url.as_deref().unwrap_or_default(), &check.name)) } }
                    @if let Some(output) = check.output.as_ref().filter(|output| !output.is_empty()) { details { summary { "Output" } pre { (output) } } }
                }
            }
            @if !workspace.reviews.is_empty() { h3 { "Reviews" } }
            @for review in &workspace.reviews {
                div { p.facts { (badge(review.state)) span { (review.reviewer) } } (markdown::render(&review.body)) }
            }
        }
    }
}

fn merge(pull: &PullRequestView) -> Markup {
    let methods = [("squash", "Squash"), ("merge", "Merge commit"), ("rebase", "Rebase")];
    html! {
        (hidden("head", pull.head_sha))
        p { "Merges " (short(pull.head_sha)) " and nothing newer." }
        .actions {
            (field("Method", select("method", "", methods)))
            button.primary name="do" value="merge" { "Merge" }
            button.danger name="do" value="anyway" data-confirm="Merge without passing checks, or with work unpublished? The log will say that you did." { "Merge anyway" }
        }
    }
}

fn branch(git: &GitState) -> Markup {
    html! {
        (request_id())
        p.facts {
            (short(git.head_sha))
            span { (git.ahead) " ahead, " (git.behind) " behind" }
            span { (counted(git.uncommitted, "uncommitted file")) }
            span { (counted(git.unpushed as usize, "unpushed commit")) }
        }
        @if git.syncing {
            .notice.warn {
                "A sync stopped at conflicts. Ask the agent to resolve them, then continue."
                ul { @for path in &git.conflicts { li { code { (path) } } } }
            }
        }
        .actions {
            @if git.syncing {
                button.primary name="do" value="continue-sync" { "Continue the sync" }
                button name="do" value="abort-sync" { "Abort it" }
            } @else {
                button name="do" value="sync-base" { "Sync with the base" }
                @if git.remote_head_sha.is_some() { button name="do" value="sync-upstream" { "Take others' commits" } }
                @if git.unpushed > 0 { button name="do" value="push" { "Push" } }
            }
        }
    }
}
