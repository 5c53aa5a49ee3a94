//! `rivetd history`

use std::{collections::HashMap, io::Write};

use anyhow::Result;
use chrono::Local;
use commands::{
    Caller,
    admin::{members, tokens},
    history::{self, AsOf, EventView, Filter, Moment, Page, TurnDiff, TurnView},
};
use domain::{Failure, TaskId, Time, TokenId, checkout::Extent};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    out::{Out, joined},
    task::{Printer, Target, display},
};
use crate::context::Context;

const PAGE: u64 = 500;
/// Of the organisation's whole log, when nothing narrows it.
const RECENT: u64 = 100;
const FILTERS: [&str; 8] = ["member", "token", "kinds", "since", "until", "refused", "output", "limit"];

/// Show who did what: a task's timeline, or without ID the organisation's, newest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rivetd history wt_06b3...
  rivetd history --token tok_06b3... --since 2d
  rivetd history wt_06b3... --as-of '2027-01-31 14:05'
  rivetd history wt_06b3... --diff --turn 2")]
pub struct Args {
    /// A task, or one of its conversations
    id: Option<Target>,
    /// Only what this member or their tokens did
    #[arg(long, alias = "user", value_name = "EMAIL")]
    member: Option<String>,
    /// Only what this token did: its id, its name, or the token itself (- reads it from stdin)
    #[arg(long)]
    token: Option<String>,
    /// Only events of these types
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    kinds: Vec<String>,
    /// From this local time, date, or so long ago (2h)
    #[arg(long, value_name = "TIME", value_parser = |text: &str| history::time(text, &Local, false))]
    since: Option<Time>,
    /// Up to this one
    #[arg(long, value_name = "TIME", value_parser = |text: &str| history::time(text, &Local, true))]
    until: Option<Time>,
    /// Only calls that were refused
    #[arg(long)]
    refused: bool,
    /// Agents' output too
    #[arg(long)]
    output: bool,
    /// At most so many events [default: all, or 100 when nothing narrows them]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Go on beyond this position
    #[arg(long, value_name = "POSITION")]
    cursor: Option<u64>,
    /// Show the task as it was then
    #[arg(long, requires = "id", conflicts_with_all = FILTERS, value_name = "POSITION_OR_TIME")]
    #[arg(value_parser = |text: &str| Moment::parse(text, &Local))]
    as_of: Option<Moment>,
    /// Show the task's diff at the end of a turn: the last, or the last by --as-of
    #[arg(long, requires = "id", conflicts_with_all = FILTERS)]
    diff: bool,
    /// The turn for --diff
    #[arg(long, requires = "diff", conflicts_with = "as_of", value_name = "N")]
    turn: Option<u32>,
    /// With --diff: only what that turn changed
    #[arg(long, requires = "diff")]
    alone: bool,
    /// With --diff: only list the files
    #[arg(long, requires = "diff")]
    stat: bool,
    /// With --diff: only this file or folder
    #[arg(long = "path", requires = "diff", value_name = "PATH")]
    paths: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let (caller, out) = (&context.operator(None).await?, context.out);
    let task = match args.id {
        Some(id) => Some(id.task(caller).await?.0),
        None => None,
    };
    match (task, args.as_of) {
        (Some(id), _) if args.diff => diff(caller, id, args, out).await,
        (Some(id), Some(moment)) => as_of(caller, id, moment, out).await,
        _ => events(caller, task, args, out).await,
    }
}

async fn events(caller: &Caller, task: Option<TaskId>, args: Args, out: Out) -> Result<()> {
    let Args { kinds, since, until, refused, output, mut cursor, .. } = args;
    let mut filter = Filter { task, kinds, since, until, refused, output, ..Filter::default() };
    if let Some(member) = &args.member {
        filter.user = Some(members::resolve_past(caller, member).await?);
    }
    if let Some(token) = args.token {
        filter.token = Some(tokens::resolve(caller, &super::or_stdin(token)?).await?);
    }
    let narrowed =
        task.is_some() || filter.user.is_some() || filter.token.is_some() || since.is_some() || refused;
    let mut left = args.limit.unwrap_or(if narrowed || !filter.kinds.is_empty() { u64::MAX } else { RECENT });
    let turns = match task {
        Some(id) => history::turns(caller, id, None, usize::MAX).await?,
        None => vec![],
    };

    let mut list = List::new(out, "events");
    // A cause is nearly always a recent event.
    let mut seen = HashMap::new();
    loop {
        let page = Page { newest_first: task.is_none(), cursor, limit: Some(left.min(PAGE)) };
        let timeline = history::timeline(caller, &filter, page).await?;
        if seen.len() > 20 * PAGE as usize {
            seen.clear();
        }
        seen.extend(timeline.events.iter().map(|event| (event.id, event.position)));
        for event in &timeline.events {
            list.push(event, || line(event, task.is_none(), &seen, &turns))?;
        }
        (cursor, left) = (timeline.next_cursor, left - timeline.events.len() as u64);
        if cursor.is_none() || left == 0 {
            break;
        }
    }
    let more = cursor.map(|cursor| format!("For more, add: --cursor {cursor}\n"));
    let ending = more.unwrap_or_else(|| if list.count == 0 { "No events.\n" } else { "" }.into());
    list.finish(json!({ "worktreeId": task, "nextCursor": cursor, "turns": task.map(|_| &turns) }), &ending)
}

fn line(event: &EventView, with_stream: bool, seen: &HashMap<Uuid, u64>, turns: &[TurnView]) -> String {
    let mut words = vec![format!("{:>7}  {}  {:<20}", event.position, stamp(event.at), event.kind)];
    words.extend(with_stream.then(|| event.stream.clone()).filter(|_| !event.data.contains_key("calls")));
    words.push(format!("by {}", event.actor));
    let token = |id: TokenId| format!("with token {} ({id})", event.token_name.as_deref().unwrap_or("?"));
    words.extend(event.token_id.map(token));
    words.extend(event.tool.map(|tool| format!("using {tool}")));
    words.extend((event.user_id.is_some() && event.token_id.is_none()).then(|| format!("via {}", event.via)));
    let cause =
        |id| seen.get(&id).map_or(format!("because of {id}"), |position| format!("because of {position}"));
    words.extend(event.cause.map(cause));
    if let Ok(index) = turns.binary_search_by_key(&event.position, |turn| turn.position) {
        words.push(format!("[turn {}: {}]", turns[index].turn, turns[index].outcome));
    }
    words.extend(event.text.as_ref().map(|text| format!("\"{text}\"")));
    let calls = event.data.get("calls").and_then(Value::as_array).into_iter().flatten().map(|call| {
        let named = ["task", "chat", "repo"].iter().filter_map(|key| call[key].as_str());
        let result = call["code"].as_str().map_or("ok".into(), |code| format!("refused: {code}"));
        let tool = call["tool"].as_str().unwrap_or("a request");
        format!("{:9}{} x {tool}({}) {result}\n", "", call["count"], joined(named))
    });
    words.join(" ") + "\n" + &calls.collect::<String>()
}

async fn as_of(caller: &Caller, id: TaskId, moment: Moment, out: Out) -> Result<()> {
    let mut then = history::as_of(caller, id, moment, Some(u64::MAX)).await?;
    then.entries.clear();
    if !out.json {
        out.stream(&describe(&then))?;
    }
    let (mut list, mut printer) = (List::new(out, "entries"), Printer::default());
    for after in (0..then.last_seq).step_by(PAGE as usize) {
        for entry in history::entries_until(caller, id, after, then.last_seq, PAGE).await? {
            list.push(&entry, || printer.text(&entry))?;
        }
    }
    let mut rest = json!(then);
    rest["entries"] = Value::Null;
    list.finish(rest, printer.end_line())
}

fn describe(then: &AsOf) -> String {
    let mut lines = vec![format!("At position {}, last changed {}:", then.position, stamp(then.at))];
    lines.push(display::summary(&then.task));
    lines.extend(
        then.chats.iter().map(|chat| format!("{} ({}) is {}", chat.chat_id, chat.provider, chat.status)),
    );
    if let Some(draft) = &then.draft {
        lines.push(format!("\nDraft, revision {}: {}\n{}", draft.revision, draft.title, draft.body));
    }
    if let Some(pull) = &then.pull_request {
        lines.push(format!(
            "\nPull request {} is {} at {}: {}",
            pull.number, pull.state, pull.head_sha, pull.title
        ));
        lines.extend(pull.checks.iter().map(|check| format!("Check {}: {}", check.name, check.state)));
        lines.extend(
            pull.reviews.iter().map(|review| format!("Review by {}: {}", review.reviewer, review.state)),
        );
    }
    lines.join("\n") + "\n\n"
}

async fn diff(caller: &Caller, id: TaskId, args: Args, out: Out) -> Result<()> {
    let Args { mut turn, alone, stat, paths, .. } = args;
    if let Some(moment) = args.as_of {
        let position = history::as_of(caller, id, moment, Some(u64::MAX)).await?.position;
        let last = history::turns(caller, id, Some(position), 1).await?.pop();
        turn = Some(last.ok_or_else(|| Failure::invalid("no turn had ended by then"))?.turn);
    }
    let changes =
        history::turn_diff(caller, id, TurnDiff { turn, alone, paths, extent: Extent::whole(!stat) }).await?;
    display::changes(out, &changes, stat)
}

fn stamp(time: Time) -> impl std::fmt::Display {
    time.with_timezone(&Local).format("%Y-%m-%d %H:%M:%S")
}

/// Prints a list as it comes, so that one of any length takes no memory.
struct List {
    out: Out,
    name: &'static str,
    count: u64,
}

impl List {
    fn new(out: Out, name: &'static str) -> Self {
        Self { out, name, count: 0 }
    }

    /// Not printed before there is a result, so that a refusal is the only JSON value.
    fn opening(&self) -> String {
        format!(r#"{{"{}":["#, self.name)
    }

    fn push(&mut self, item: &impl serde::Serialize, for_people: impl FnOnce() -> String) -> Result<()> {
        self.count += 1;
        if !self.out.json {
            return self.out.stream(&for_people());
        }
        let start = if self.count > 1 { ",".into() } else { self.opening() };
        Ok(write!(std::io::stdout(), "{start}{}", serde_json::to_string(item)?)?)
    }

    /// `rest` has the object's other fields.
    fn finish(self, rest: Value, for_people: &str) -> Result<()> {
        if !self.out.json {
            return self.out.stream(for_people);
        }
        let fields = rest.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let fields: String = fields.map(|(name, value)| format!(r#","{name}":{value}"#)).collect();
        let start = if self.count == 0 { self.opening() } else { String::new() };
        Ok(writeln!(std::io::stdout(), "{start}]{fields}}}")?)
    }
}
