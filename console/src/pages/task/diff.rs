//! One file's unified diff as a table with line numbers.

use maud::{Markup, html};

#[derive(Debug, PartialEq)]
struct Line<'a> {
    class: &'static str,
    old: Option<u64>,
    new: Option<u64>,
    text: &'a str,
}

/// The first `most` lines, and whether there are more.
pub fn render(diff: &str, most: usize) -> (Markup, bool) {
    let mut lines = lines(diff);
    let table = html! {
        table.diff { tbody {
            @for Line { class, old, new, text } in lines.by_ref().take(most) {
                tr class=(class) { @for number in [old, new] { td { @if let Some(number) = number { (number) } } } td { (text) } }
            }
        } }
    };
    (table, lines.next().is_some())
}

fn lines(diff: &str) -> impl Iterator<Item = Line<'_>> {
    // `None` until the first hunk. Of the header, only a change of mode is not shown elsewhere.
    let mut next: Option<(u64, u64)> = None;
    diff.lines().filter_map(move |text| {
        let note = Line { class: "hunk", old: None, new: None, text };
        if let Some(ranges) = text.strip_prefix("@@ -") {
            let mut starts = ranges.split(" +").map(|range| range.split([',', ' ']).next()?.parse().ok());
            next = starts.next().flatten().zip(starts.next().flatten());
            return Some(note);
        }
        let Some((old, new)) = &mut next else {
            return text.contains(" mode 1").then_some(note).filter(|_| !text.ends_with("file mode 100644"));
        };
        let take = |number: &mut u64| Some(std::mem::replace(number, *number + 1));
        Some(match text.chars().next() {
            Some('+') => Line { class: "add", new: take(new), ..note },
            Some('-') => Line { class: "delete", old: take(old), ..note },
            Some(' ') | None => Line { class: "same", old: take(old), new: take(new), text },
            _ => note,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_numbered_on_both_sides() {
        let diff = "diff --git a/f b/f\nnew mode 100755\n--- a/f\n+++ b/f\n@@ -7,2 +9 @@ fn a +1\n same\n--- gone\n+new\n\\ No newline\n";
        let seen: Vec<_> = lines(diff).map(|line| (line.class, line.old, line.new)).collect();
        let note = ("hunk", None, None);
        assert_eq!(
            seen,
            [
                note,
                note,
                ("same", Some(7), Some(9)),
                ("delete", Some(8), None),
                ("add", None, Some(10)),
                note
            ]
        );
    }
}
