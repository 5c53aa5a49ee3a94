//! Tasks as text for people.

use commands::{
    discussion::{CommentView, DiscussionView},
    tasks::{TaskList, TaskSummary, TaskView},
};
use domain::{
    ChatId,
    checkout::Changes,
    pull_request::{CheckState, PullRequest},
    task::PromptId,
};

use crate::cli::out::{Out, local, table};

pub fn summary(task: &TaskSummary) -> String {
    format!("{} is {}: {}", task.worktree_id, state(task), task.title)
}

fn state(task: &TaskSummary) -> String {
    format!("{}{}", task.status, if task.archived { ", archived" } else { "" })
}

pub fn list(list: &TaskList) -> String {
    let row = |task: &TaskSummary| {
        [task.worktree_id.to_string(), state(task), local(task.created_at), task.title.clone()]
    };
    let more = list.next_cursor.map(|cursor| format!("\nFor older ones, add: --cursor {cursor}"));
    table("tasks", ["ID", "STATUS", "CREATED", "TITLE"], list.tasks.iter().map(row))
        + &more.unwrap_or_default()
}

pub fn task(task: &TaskView, pull: Option<&PullRequest>, program: &str) -> String {
    let base = task.base_branch.as_ref().map(|base| format!(", from {base}")).unwrap_or_default();
    let offline = if task.worker_online == Some(false) { " (offline)" } else { "" };
    let cost = task.usage.cost_usd.map(|cost| format!(", ${cost:.4}")).unwrap_or_default();
    let mut lines = vec![
        summary(&task.summary),
        format!("Branch:  {}{base}", task.summary.branch),
        format!("Worker:  {}{offline}", task.worker_id),
        format!("Created: {}", local(task.summary.created_at)),
        format!("Tokens:  {} in, {} out{cost}", task.usage.input_tokens, task.usage.output_tokens),
    ];
    let issue = task.source.as_ref().map(|source| &source.heading);
    lines.extend(issue.map(|issue| format!("Issue:   {} {}", issue.identifier, issue.url)));
    lines.extend(pull.map(|pull| format!("Pull:    {}", pull_request(pull))));
    lines.extend(task.error.as_ref().map(|error| format!("Error:   {error}")));
    for chat in &task.chats {
        lines.push(format!("\n{} ({}) is {}: {}", chat.chat_id, chat.provider, chat.status, chat.title));
        for prompt in &chat.pending_prompts {
            lines.push(format!(
                "It asks: {}\n{}",
                prompt.text,
                how_to_answer(program, chat.chat_id, prompt.id)
            ));
        }
    }
    lines.join("\n")
}

/// With what its failed checks said.
pub fn pull_request(pull: &PullRequest) -> String {
    let PullRequest { number, state, head, verdict, url, .. } = pull;
    let mut lines = vec![format!("#{number} is {state} at {head} (checks: {verdict}), {url}")];
    for check in pull.checks.values().filter(|check| check.state == CheckState::Failure) {
        lines.push(format!("  Failed: {} {}", check.name, check.url.as_deref().unwrap_or_default()));
        lines.extend(check.output.iter().flat_map(|output| output.lines()).map(|line| format!("    {line}")));
    }
    lines.join("\n")
}

pub fn discussion(DiscussionView { comments, next_cursor, warning }: &DiscussionView) -> String {
    if let Some(warning) = warning {
        eprintln!("The issue's newest comments may be missing: {}", warning.escape_debug());
    }
    let older = next_cursor.as_ref().map(|cursor| format!("For older ones, add: --cursor {cursor}\n"));
    let parts = Vec::from_iter(older.into_iter().chain(comments.iter().map(comment)));
    if parts.is_empty() { "No comments.".into() } else { parts.join("\n") }
}

/// Indented, so that its text cannot pass for another comment.
pub fn comment(comment: &CommentView) -> String {
    let place = match comment.delivery {
        _ if comment.from_linear => " (in Linear)".into(),
        Some(delivery) => format!(" (to Linear: {delivery})"),
        None => String::new(),
    };
    let text: String = comment.text.lines().map(|line| format!("  {line}\n")).collect();
    format!("{} {}{place}\n{text}", local(comment.at), comment.author.replace('\n', " "))
}

pub fn how_to_answer(program: &str, chat: ChatId, prompt: PromptId) -> String {
    format!("Answer with: {program} task answer {chat} {prompt} --allow (or --deny)")
}

pub fn changes(out: Out, changes: &Changes, stat: bool) -> anyhow::Result<()> {
    if changes.truncated && !out.json {
        eprintln!(
            "Some of the changes to {} files are left out. Name paths to see them.",
            changes.total_files
        );
    }
    if !stat {
        if changes.total_files == 0 && !out.json {
            eprintln!("No changes.");
        }
        return out.show_exactly(changes, || {
            changes.files.iter().filter_map(|file| file.diff.as_deref()).collect()
        });
    }
    let rows = changes.files.iter().map(|file| {
        let lines =
            if file.binary { "binary".into() } else { format!("+{} -{}", file.additions, file.deletions) };
        let from = file.old_path.as_ref().map(|old| format!("{old} -> ")).unwrap_or_default();
        [file.status.to_string(), lines, from + &file.path]
    });
    out.show(changes, || table("changes", ["STATUS", "LINES", "FILE"], rows))
}
