//! What must hold of any input to the parsers. `scripts/fuzz` and the property tests below look for exceptions.

use futures::FutureExt;
use serde_json::Value;

use crate::lines::{self, Line, Lines};
use crate::permissions::Ruling;
use crate::session::Entry;
use crate::{Action, AgentEvent, Options, Permissions, Request, Rule, Settings, providers, wire};

/// A request that is understood means the same when it is passed on, and an event can be journalled.
pub fn rpc_lines(input: &[u8]) {
    for line in split(input) {
        if let Line::Text(text) = &line
            && let Ok(event) = lines::parse(text)
        {
            survives_the_journal(event);
        }
        if let Some(Ok(request)) = Request::from_line(line) {
            assert_eq!(serde_json::from_slice::<Request>(&wire::line(&request)).unwrap(), request);
        }
    }
}

/// Whatever an agent or a model sends, the events that are made of it can be journalled.
pub fn agent_stream(input: &[u8]) {
    let parse = |line| match line {
        Line::Text(text) => lines::parse(&text).ok(),
        Line::TooLong => None,
    };
    let values: Vec<Value> = split(input).filter_map(parse).collect();
    providers::fuzzing::events(&values, &options()).into_iter().for_each(survives_the_journal);
}

/// The first line is a rule, and the rest a command. Only a rule allows, and denying never allows more.
pub fn permission_rules(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Some((Ok(rule), command)) = text.split_once('\n').map(|(rule, rest)| (rule.parse::<Rule>(), rest))
    else {
        return;
    };
    let judge = |command: &str, allow: &[Rule], deny: &[Rule]| {
        let permissions = Permissions { allow: allow.into(), deny: deny.into(), allow_all: false };
        Action::Command(command.into()).judge(&Options { permissions, ..options() })
    };
    let rules = [rule];
    assert_eq!(judge(command, &[], &[]), Ruling::Ask);
    assert_ne!(judge(command, &rules, &rules), Ruling::Allow, "what a rule covers, it also forbids");
    assert!(matches!(judge(rules[0].as_str(), &rules, &rules), Ruling::Deny(_)));
}

fn survives_the_journal(event: AgentEvent) {
    let line = wire::line(&Entry { seq: 1, event: event.clone() });
    assert_eq!(memchr::memchr(b'\n', &line), Some(line.len() - 1));
    let read: Entry = serde_json::from_slice(&line).unwrap();
    assert_eq!((read.seq, std::mem::discriminant(&read.event)), (1, std::mem::discriminant(&event)));
}

fn split(input: &[u8]) -> impl Iterator<Item = Line> {
    let mut lines = Lines::with_limit(input, 2048);
    std::iter::from_fn(move || lines.next().now_or_never()?.unwrap())
}

fn options() -> Options {
    static OPTIONS: std::sync::LazyLock<Options> =
        std::sync::LazyLock::new(|| Options::new(&Settings::default(), "codex", "/").unwrap());
    OPTIONS.clone()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    /// The lines of a sample, each with one of its values replaced by one of the wrong type or size.
    fn mistyped(sample: &'static str) -> impl Strategy<Value = String> {
        let wrong =
            [json!(null), json!(u64::MAX), json!(-1.5), json!("\n"), json!([[]]), json!({}), json!(true)];
        let edits = prop::collection::vec(
            (any::<[Index; 6]>(), 1..6usize, select(wrong.to_vec())),
            sample.lines().count(),
        );
        edits.prop_map(move |edits| {
            let edit = |(line, (path, depth, wrong)): (&str, ([Index; 6], usize, Value))| {
                let mut value: Value = serde_json::from_str(line).unwrap();
                replace(&mut value, &path[..depth], wrong);
                format!("{value}\n")
            };
            sample.lines().zip(edits).map(edit).collect()
        })
    }

    fn replace(value: &mut Value, path: &[Index], wrong: Value) {
        let mut inner: Vec<_> = match value {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(fields) => fields.values_mut().collect(),
            _ => vec![],
        };
        match path {
            [step, rest @ ..] if !inner.is_empty() => {
                replace(inner.swap_remove(step.index(inner.len())), rest, wrong)
            }
            _ => *value = wrong,
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn rpc_lines_with_wrong_values(lines in mistyped(include_str!("../../fuzz/seeds/rpc_lines/session"))) {
            rpc_lines(lines.as_bytes());
        }

        #[test]
        fn agents_streams_with_wrong_values(lines in mistyped(include_str!("../../fuzz/seeds/agent_stream/all"))) {
            agent_stream(lines.as_bytes());
        }

        #[test]
        fn a_deny_rule_beats_the_same_allow_rule(input in r#"(ls|a|\*| ){1,4}\n(ls|a|[ ;|&$()'"\\\n]){0,8}"#) {
            permission_rules(input.as_bytes());
        }
    }
}
