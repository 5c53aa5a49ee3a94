//! Transcript entries, grouped into what a reader sees as one message.

use commands::tasks::{ChatView, Entry};
use domain::transcript::Kind;
use maud::{Markup, html};

use crate::{
    markdown,
    parts::{ago, badge},
};

pub const PAGE: u64 = 200;
/// A live page fetches its last block again to extend it, so a block must be shorter than a page.
const BLOCK: usize = PAGE as usize - 1;

pub fn blocks(entries: &[Entry], chats: &[ChatView]) -> Markup {
    let together = |one: &Entry, next: &Entry| {
        let is_log = matches!(one.kind, Kind::Tool | Kind::Info);
        one.voice() == next.voice() && (is_log || one.open_end().is_some())
    };
    let blocks = entries.chunk_by(together).flat_map(|run| run.chunks(BLOCK));
    html! { @for entries in blocks { (block(entries, chats)) } }
}

fn block(entries: &[Entry], chats: &[ChatView]) -> Markup {
    let first = &entries[0];
    let chat = chats.iter().find(|chat| chat.chat_id == first.chat_id);
    let text = || entries.iter().map(|entry| entry.text.as_str()).collect::<String>();
    let header = |who: &str| {
        html! { header { strong { (who) } @if let Some(chat) = chat.filter(|_| chats.len() > 1) { span { (chat.title) } } (ago(first.at)) } }
    };
    html! {
        article.entry.(first.kind) data-seq=(first.seq) {
            @match first.kind {
                // As written, not as Markdown, which could hide part of it from someone who is to approve it.
                Kind::User => { (header("Prompt")) p.verbatim { (text()) } }
                Kind::Assistant => { (header(chat.map_or("Agent", |chat| chat.provider.as_str()))) (markdown::render(&text())) }
                Kind::Tool => details {
                    summary { span.line { "Tools · " (first.text.lines().next().unwrap_or_default()) @if entries.len() > 2 { ", and more" } } }
                    @for entry in entries { pre { (entry.text) } }
                }
                Kind::Prompt => p.verbatim { "Asked for permission · " (text()) }
                Kind::Info => @for entry in entries { p.verbatim { (entry.text) } }
                Kind::Error => p.notice.bad.verbatim { (text()) }
                Kind::Outcome => {
                    @let text = text();
                    @let (outcome, reason) = text.split_once(": ").unwrap_or((&text, ""));
                    p.verbatim { (badge(outcome)) " " (reason) }
                }
            }
        }
    }
}
