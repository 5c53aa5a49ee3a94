//! The pages of one task, and the heading that they share.

pub mod actions;
pub mod changes;
pub mod conversation;
mod diff;
pub mod discussion;
pub mod history;
pub mod publish;
pub mod pull_request;
mod transcript;

use axum::response::Response;
use commands::{
    Result,
    tasks::{self, TaskSummary, TaskView},
};
use domain::{TaskId, repo::Repo, task::Status};
use maud::{Markup, html};

use crate::{
    layout,
    parts::{ago, badge, number, outside, tabs},
    visit::Visit,
};

/// The task that the address names, as the caller may see it.
struct Viewed {
    id: TaskId,
    task: TaskView,
    /// Its first page, to which the other tabs' names are added.
    home: String,
}

pub fn title(task: &TaskSummary) -> &str {
    if task.erased.is_some() { "Erased task" } else { &task.title }
}

impl Viewed {
    async fn load(visit: &Visit) -> Result<Self> {
        let id = visit.parse("task")?;
        Ok(Self { id, task: tasks::get_task(visit.caller(), id).await?, home: format!("/tasks/{id}") })
    }

    fn at(&self, tab: &str) -> String {
        format!("{}/{tab}", self.home)
    }

    /// A `live` page fetches itself again when the task changes, and replaces its regions.
    async fn page(&self, visit: &Visit, live: bool, content: Markup) -> Result<Response> {
        let (task, summary) = (&self.task, &self.task.summary);
        let repo = visit.caller().get::<Repo>(summary.repo_id).await?.settings.name;
        let others = [
            ("changes", "Changes"),
            ("pull-request", "Pull request"),
            ("discussion", "Discussion"),
            ("history", "History"),
        ];
        let links = [(self.home.clone(), "Conversation")]
            .into_iter()
            .chain(others.map(|(tab, label)| (self.at(tab), label)));
        let tokens = task.usage.input_tokens.saturating_add(task.usage.output_tokens);
        let content = html! {
            #task data-region data-live=[live.then_some(self.id)] {
                .heading { h1 { (title(summary)) } (self.buttons(visit)) }
                p.facts {
                    (badge(summary.status))
                    @if summary.archived { (badge("archived")) }
                    span { (repo) }
                    span { code { (summary.branch) } @if let Some(base) = &task.base_branch { " from " code { (base) } } }
                    @if let Some(source) = &task.source { span { (outside(&source.heading.url, &source.heading.identifier)) } }
                    @if let Some(fork) = &summary.forked_from { a href={ "/tasks/" (fork.worktree_id) } { "Forked at turn " (fork.turn) } }
                    @if tokens > 0 { span { (number(tokens as i64)) " tokens" } }
                    @if let Some(cost) = task.usage.cost_usd { span { (format!("${cost:.2}")) } }
                    span { "Created " (ago(summary.created_at)) }
                }
                @if task.worker_online == Some(false) {
                    .notice.warn.heading {
                        span.grow { "Its worker is offline. The task goes on when the worker returns." }
                        (visit.button(&self.home, "abandon", "Abandon the run", Some("End this task's runs without waiting for its worker?")))
                    }
                }
            }
            (tabs("Task", &visit.path, links))
            (content)
        };
        layout::page(visit, title(summary), content).await
    }

    fn buttons(&self, visit: &Visit) -> Markup {
        let summary = &self.task.summary;
        let button = |action, label| visit.button(&self.home, action, label, None);
        match summary.status {
            _ if summary.erased.is_some() => html! {},
            _ if summary.archived => button("restore", "Restore"),
            Status::AwaitingApproval => html! {},
            status if status.is_final() => button("archive", "Archive"),
            _ => button("cancel", "Cancel"),
        }
    }
}
