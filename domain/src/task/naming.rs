//! Titles and branch names, made from a prompt.

use crate::TaskId;

/// The first line that says anything, cut to 80 characters.
pub fn title_of(prompt: &str) -> String {
    let line = prompt.lines().find(|line| line.chars().any(char::is_alphanumeric)).unwrap_or(prompt);
    let blank = |c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}';
    let words =
        line.trim_start_matches(|c| blank(c) || c == '#').split(blank).filter(|word| !word.is_empty());
    let mut characters = words.flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let mut title: String = characters.by_ref().take(80).collect();
    if characters.next().is_some() {
        title.pop();
        title.push('…');
    }
    title
}

/// `rivetd-fix-the-login-page-7k2m9a`. It has no slash, since a branch `x` rules out every `x/y`, and it
/// ends in random digits of the id, so the same prompt can come twice.
pub fn branch_name(title: &str, task: TaskId) -> String {
    let plain = deunicode::deunicode(title).to_lowercase().replace('\'', "");
    let mut name = String::from("rivetd");
    for word in plain.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        let word = &word[..word.len().min(24)];
        if name.len() + word.len() >= 48 {
            break;
        }
        name.extend(["-", word]);
    }
    let id = task.as_str();
    format!("{name}-{}", &id[id.len().saturating_sub(7)..id.len() - 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_readable_whatever_the_prompt() {
        let cases = [
            ("Fix the login page", "Fix the login page", "rivetd-fix-the-login-page-abcdef"),
            (
                "\u{feff}\r\n#  R\u{e9}pare  l'\u{e9}cran\r\nmore",
                "R\u{e9}pare l'\u{e9}cran",
                "rivetd-repare-lecran-abcdef",
            ),
            ("--force ../x.lock @{", "--force ../x.lock @{", "rivetd-force-x-lock-abcdef"),
            ("???", "???", "rivetd-abcdef"),
        ];
        for (prompt, title, branch) in cases {
            assert_eq!(title_of(prompt), title);
            assert_eq!(branch_name(title, "wt_000abcdef0".parse().unwrap()), branch);
        }
    }

    #[test]
    fn a_long_line_is_cut_between_characters() {
        assert_eq!(title_of(&"\u{e9}".repeat(200)), format!("{}…", "\u{e9}".repeat(79)));
    }
}
