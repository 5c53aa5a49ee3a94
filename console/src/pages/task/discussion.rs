//! What members say to each other about a task.

use axum::response::Response;
use commands::{Result, discussion};
use domain::discussion::Delivery;
use maud::html;

use super::Viewed;
use crate::{
    markdown,
    parts::{ago, badge, empty},
    visit::{Visit, go_to},
};

pub async fn show(visit: Visit) -> Result<Response> {
    let viewed = Viewed::load(&visit).await?;
    let said = discussion::list(visit.caller(), viewed.id, visit.text("cursor")).await?;
    let content = html! {
        #comments data-region {
            @if let Some(warning) = &said.warning { p.notice.warn { (warning) } }
            @if said.comments.is_empty() {
                (empty("No comments yet", html! { "Write to your team here. The agent does not see any of it." }))
            }
            @for comment in &said.comments {
                article.entry.user {
                    header {
                        strong { (comment.author) }
                        @if comment.from_linear { (badge("from Linear")) }
                        @if comment.delivery == Some(Delivery::Failed) { (badge("not delivered to the issue")) }
                        (ago(comment.at))
                    }
                    (markdown::render(&comment.text))
                }
            }
            @if let Some(cursor) = &said.next_cursor { p { a.button href=(visit.link(&[], "cursor", cursor)) { "More comments" } } }
        }
        (visit.form(&visit.path, "card stack composer", html! {
            textarea name="text" rows="3" required aria-label="Comment" placeholder="A comment, in Markdown" {}
            .actions {
                @if let Some(source) = &viewed.task.source { span.muted.grow { "It is also posted to " (source.heading.identifier) "." } }
                button.primary { "Comment" }
            }
        }))
    };
    viewed.page(&visit, true, content).await
}

pub async fn post(visit: Visit) -> Result<Response> {
    let viewed = Viewed::load(&visit).await?;
    discussion::post(visit.caller(), viewed.id, visit.get("text")).await?;
    go_to(&viewed.at("discussion"))
}
