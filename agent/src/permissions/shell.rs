//! Taking a shell command apart, with tree-sitter's Bash grammar, into the simple commands that it runs.

use tree_sitter::{Node, Parser};

/// Longer commands, and shells within shells past this depth, are not looked into.
const MAX_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 4;
/// How far behind a wrapper the wrapped program is sought.
const MAX_WRAPPER_WORDS: usize = 16;

/// Programs that run their arguments as another command.
const WRAPPERS: [&str; 22] = [
    "builtin", "busybox", "chroot", "command", "coproc", "doas", "env", "exec", "find", "flock", "ionice",
    "nice", "nohup", "setsid", "stdbuf", "strace", "sudo", "taskset", "time", "timeout", "watch", "xargs",
];
const SHELLS: [&str; 6] = ["ash", "bash", "dash", "ksh", "sh", "zsh"];
/// Syntax that does nothing beyond running the commands within it.
const PLAIN: [&str; 20] = [
    "program",
    "list",
    "pipeline",
    "subshell",
    "compound_statement",
    "negated_command",
    "redirected_statement",
    "command",
    "command_name",
    "command_substitution",
    "process_substitution",
    "concatenation",
    "word",
    "number",
    "string",
    "string_content",
    "raw_string",
    "simple_expansion",
    "variable_name",
    "special_variable_name",
];

/// A word without its quotes, or `None` if the shell expands it.
pub type Word = Option<String>;

#[derive(Debug, Default)]
pub struct Script {
    /// The simple commands that are written in it.
    pub commands: Vec<Vec<Word>>,
    /// Those that they in turn seem to run, as with `sudo X` or `sh -c 'X'`.
    wrapped: Vec<Vec<Word>>,
    /// Whether `commands` is all that it does: no assignment, loop, function or redirection to a file.
    pub plain: bool,
    /// Whether it may run a command that is not listed.
    pub opaque: bool,
}

pub fn parse(source: &str) -> Script {
    parse_at(source, 0)
}

pub fn program_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn parse_at(source: &str, depth: usize) -> Script {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits the library");
    let tree =
        (source.len() <= MAX_BYTES && depth <= MAX_DEPTH).then(|| parser.parse(source, None)).flatten();
    let Some(tree) = tree else { return Script { opaque: true, ..Script::default() } };

    let opaque = tree.root_node().has_error() || splits_differently(source);
    let mut script = Script { plain: true, opaque, ..Script::default() };
    let mut pending = vec![tree.root_node()];
    while let Some(node) = pending.pop() {
        script.visit(node, source);
        pending.extend(node.named_children(&mut node.walk()));
    }
    script.plain &= !script.opaque;
    for command in script.commands.clone() {
        script.unwrap(&command, depth);
    }
    script
}

/// The grammar takes more for white space than Bash does.
fn splits_differently(source: &str) -> bool {
    let odd = |c: char| (c.is_control() || c.is_whitespace()) && !matches!(c, ' ' | '\t' | '\n');
    let joins_words = |(at, _)| !source[..at].ends_with([' ', '\t']);
    source.contains(odd) || source.match_indices("\\\n").any(joins_words)
}

impl Script {
    pub fn runs(&self) -> impl Iterator<Item = &[Word]> {
        self.commands.iter().chain(&self.wrapped).map(Vec::as_slice)
    }

    fn visit(&mut self, node: Node, source: &str) {
        let text = &source[node.byte_range()];
        match node.kind() {
            "command" => {
                let mut cursor = node.walk();
                let parts = node.child_by_field_name("name").into_iter();
                let parts: Vec<_> =
                    parts.chain(node.children_by_field_name("argument", &mut cursor)).collect();
                // Words that the grammar separates must be separate for Bash too, and on one line.
                self.opaque |= parts.windows(2).any(|pair| {
                    let gap = source[pair[0].end_byte()..pair[1].start_byte()].replace("\\\n", "");
                    gap.is_empty() || gap.contains(['\n', '\\'])
                });
                let words: Vec<Word> = parts.iter().map(|part| word(&source[part.byte_range()])).collect();
                self.opaque |= !matches!(words.first(), Some(Some(_)));
                self.commands.push(words);
            }
            "file_redirect" => {
                // The grammar counts arguments that follow a redirection as more of its targets.
                self.opaque |= node.children_by_field_name("destination", &mut node.walk()).count() > 1;
                let target = text.trim_start_matches(|c: char| c.is_ascii_digit());
                let discards = target.trim_start_matches(['&', '<', '>']).trim_start() == "/dev/null";
                self.plain &= discards || matches!(target, ">&1" | ">&2");
            }
            "file_descriptor" => {}
            "comment" => {
                self.opaque |=
                    !source[..node.start_byte()].chars().next_back().is_none_or(char::is_whitespace)
            }
            "heredoc_redirect" => {
                self.plain = false;
                let start =
                    node.named_children(&mut node.walk()).find(|child| child.kind() == "heredoc_start");
                let quoted =
                    start.is_some_and(|start| source[start.byte_range()].contains(['\'', '"', '\\']));
                self.opaque |= !quoted && (text.contains('`') || text.contains("$("));
                self.opaque |= node.child_by_field_name("argument").is_some();
            }
            // Between backquotes, Bash reads backslashes and further backquotes in a pass of its own.
            "command_substitution" if text.starts_with('`') => {
                self.opaque |= text.contains('\\') || text.matches('`').count() != 2;
            }
            "word" | "regex" | "extglob_pattern" => {
                self.opaque |= text.contains(['`', '\n']) || text.contains("$(");
                self.plain &= node.kind() == "word";
            }
            kind => self.plain &= PLAIN.contains(&kind),
        }
    }

    /// Adds what a wrapper, a shell or `eval` would run.
    fn unwrap(&mut self, command: &[Word], depth: usize) {
        fn name(run: &[Word]) -> &str {
            run.first().and_then(Option::as_deref).map_or("", program_name)
        }
        let reach = if WRAPPERS.contains(&name(command)) { MAX_WRAPPER_WORDS } else { 1 };
        for start in 0..command.len().min(reach) {
            let run = &command[start..];
            if start > 0 {
                self.opaque |= run[0].is_none() && start == 1;
                self.wrapped.push(run.to_vec());
            }
            let args = &run[1..];
            let is_option = |word: &Word| word.as_ref().is_some_and(|word| word.starts_with('-'));
            let takes_script =
                |word: &Word| is_option(word) && word.as_ref().is_some_and(|w| w.contains('c'));
            let inner = match name(run) {
                "eval" => args.iter().cloned().collect::<Option<Vec<_>>>().map(|words| words.join(" ")),
                "trap" => args.iter().find(|arg| !is_option(arg)).cloned().unwrap_or(Some(String::new())),
                shell if SHELLS.contains(&shell) => match args.iter().position(takes_script) {
                    Some(at) => args[at..].iter().find(|arg| !is_option(arg)).cloned().flatten(),
                    None if args == [Some("--version".into())] => continue,
                    // A script on standard input.
                    None if args.iter().all(is_option) => None,
                    None => continue,
                },
                _ => continue,
            };
            let inner = inner.map(|inner| parse_at(&inner, depth + 1));
            self.opaque |= inner.as_ref().is_none_or(|inner| inner.opaque);
            self.wrapped
                .extend(inner.into_iter().flat_map(|inner| inner.commands.into_iter().chain(inner.wrapped)));
            // The remaining words were that shell's.
            break;
        }
    }
}

fn word(source: &str) -> Word {
    let mut quote = None;
    let mut chars = source.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => drop(chars.next()),
            (None, '\'' | '"') => quote = Some(c),
            (_, '$' | '`') | (None, '*' | '?' | '[' | '(' | '<' | '>') => return None,
            (None, '{') if !chars.as_str().starts_with('}') => return None,
            _ => {}
        }
    }
    let [word] = <[String; 1]>::try_from(shlex::split(source)?).ok()?;
    Some(word)
}
