//! Markdown from agents and people, made inert: HTML stays text, nothing is loaded, and links lead only to
//! web pages.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, Event, Options, Parser, Tag, TagEnd};

use crate::parts::is_web;

pub fn render(text: &str) -> Markup {
    // For each link or image that is open, whether it became a link.
    let mut open = vec![];
    let events =
        Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).filter_map(|event| {
            Some(match event {
                Event::Html(html) | Event::InlineHtml(html) => Event::Text(html),
                Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
                Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
                Event::SoftBreak => Event::HardBreak,
                // Alignment would be an inline style, which the content security policy forbids.
                Event::Start(Tag::Table(columns)) => {
                    Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))
                }
                Event::Start(
                    Tag::Link { link_type, dest_url, title, id }
                    | Tag::Image { link_type, dest_url, title, id },
                ) => {
                    let linked = is_web(&dest_url) && !open.contains(&true);
                    open.push(linked);
                    linked.then_some(Event::Start(Tag::Link { link_type, dest_url, title, id }))?
                }
                Event::End(TagEnd::Link | TagEnd::Image) => {
                    open.pop()?.then_some(Event::End(TagEnd::Link))?
                }
                other => other,
            })
        });
    let mut markup = String::new();
    pulldown_cmark::html::push_html(&mut markup, events);
    html! { .markdown { (PreEscaped(markup)) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_it_runs_or_loads() {
        let cases = [
            ("**a** `<b>`", "<strong>a</strong> <code>&lt;b&gt;</code>"),
            ("<script>alert(1)</script>", "&lt;script&gt;alert(1)&lt;/script&gt;"),
            ("a <img src=x onerror=y>", "a &lt;img src=x onerror=y&gt;"),
            (
                "[a](JavaScript:alert(1)) [b](java&#9;script:x) [c](data:text/html,x) [d](/sign-out)",
                "a b c d",
            ),
            ("![cat](https://example.com/cat.png)", r#"<a href="https://example.com/cat.png">cat</a>"#),
            (
                "[![a](https://example.com/a)](https://example.com/b)",
                r#"<a href="https://example.com/b">a</a>"#,
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(render(text).0, format!("<div class=\"markdown\"><p>{expected}</p>\n</div>"));
        }
    }
}
