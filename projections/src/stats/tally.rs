//! What one task adds to the sums.
//!
//! Events name neither the repository nor the member, and erasing takes a model's name away. So each task keeps
//! its own shares, and every change to them is passed on to the sums as a difference.

use std::collections::BTreeMap;

use domain::{
    ChatId, Name, RepoId, TaskId, Time, UserId, pull_request,
    task::{self, Outcome, Usage},
};
use serde::{Deserialize, Serialize};
use store::{Changes, Event, Kind, Table, Value, View};

use super::{Daily, Measures, Slot, Turn, turn_key};

/// Agents report their own figures, and no report may make a database's sum overflow.
const MOST: u64 = 1 << 40;

#[derive(Serialize, Deserialize)]
pub(super) struct Tally {
    repo: RepoId,
    member: UserId,
    created_at: Time,
    /// The agent and model under which the task and its pull requests count: those of its first turn.
    lead: Option<Agent>,
    chats: BTreeMap<ChatId, Agent>,
    /// When each run that has not ended was claimed.
    running: BTreeMap<ChatId, Time>,
    turns: u32,
    worked: Shares,
    /// When each pull request was opened, and merged.
    pulls: Vec<(Time, Option<Time>)>,
}

type Agent = (Name, Option<String>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Shares(Vec<(Slot, Measures)>);

impl Shares {
    fn add(&mut self, slot: Slot, times: i64, more: &Measures) {
        let index = self.0.iter().position(|(other, _)| *other == slot).unwrap_or_else(|| {
            self.0.push((slot, Measures::default()));
            self.0.len() - 1
        });
        self.0[index].1.add(times, more);
    }
}

impl View for Tally {
    const TABLE: &'static Table = &Table {
        name: "task_stats",
        columns: &[
            ("repo", Kind::Text),
            ("member", Kind::Text),
            ("agent", Kind::Text),
            ("model", Kind::Text),
            ("created_ms", Kind::Int),
            ("turns", Kind::Int),
            ("opened_ms", Kind::Int),
            ("merged_ms", Kind::Int),
        ],
        indexes: &[],
    };

    fn columns(&self) -> Vec<Value> {
        let (agent, model) = self.lead.clone().unzip();
        let (opened, merged) = self.pulls.last().copied().unzip();
        let millis = |time: Option<Time>| time.map(|time| time.timestamp_millis()).into();
        vec![
            self.repo.as_str().into(),
            self.member.as_str().into(),
            agent.map(|agent| agent.to_string()).into(),
            model.flatten().into(),
            millis(Some(self.created_at)),
            self.turns.into(),
            millis(opened),
            millis(merged.flatten()),
        ]
    }
}

pub(crate) fn project_task(id: TaskId, event: task::Event, stored: &Event, changes: &mut Changes) {
    use task::Event::*;

    let (at, position) = (stored.time, stored.position);
    let (chat, outcome, usage, checkpoint, model) = match event {
        TaskCreated { repo, creator, .. } => {
            let (chats, running, worked, pulls) = Default::default();
            let tally = Tally {
                repo,
                member: creator,
                created_at: at,
                lead: None,
                chats,
                running,
                turns: 0,
                worked,
                pulls,
            };
            return changes.put(id.to_string(), tally);
        }
        ChatCreated { chat, provider, text } => {
            return change(id.as_str(), changes, move |tally, _| {
                tally.lead.get_or_insert((provider, text.model.clone()));
                tally.chats.insert(chat, (provider, text.model));
            });
        }
        RunClaimed { chat, .. } => {
            return change(id.as_str(), changes, move |tally, _| _ = tally.running.insert(chat, at));
        }
        RunEnded { chat, outcome, usage, checkpoint, text, .. } => {
            (chat, outcome, usage, checkpoint, text.model)
        }
        RunAbandoned { chat, .. } => (chat, Outcome::Failed, Usage::default(), None, None),
        _ => return,
    };
    change(id.as_str(), changes, move |tally, after| {
        let Some((agent, asked_for)) = tally.chats.get(&chat).cloned() else { return };
        tally.turns += 1;
        let turn = Turn {
            task: id,
            number: tally.turns,
            chat,
            agent,
            model: model.or(asked_for),
            outcome,
            usage,
            checkpoint,
            started_at: tally.running.remove(&chat).unwrap_or(at).min(at),
            ended_at: at,
            position,
        };
        if turn.number == 1 {
            tally.lead = Some((agent, turn.model.clone()));
        }
        tally.worked.add(Slot { day: at.date_naive(), agent, model: turn.model.clone() }, 1, &measure(&turn));
        after.put(turn_key(id.as_str(), turn.number), turn);
    });
}

pub(crate) fn project_pull(task: &str, stored: &Event, changes: &mut Changes) {
    let at = stored.time;
    match crate::decode(stored) {
        Ok(pull_request::Event::PullRequestOpened { .. }) => {
            change(task, changes, move |tally, _| tally.pulls.push((at, None)));
        }
        Ok(pull_request::Event::PullRequestMerged { .. }) => change(task, changes, move |tally, _| {
            tally.pulls.last_mut().map(|(opened, merged)| merged.get_or_insert(at.max(*opened)));
        }),
        _ => {}
    }
}

/// A model's name is free text. Its figures stay, under no model.
pub(crate) fn erase(task: &str, changes: &mut Changes) {
    let key = task.to_owned();
    change(task, changes, move |tally, after| {
        tally.lead.iter_mut().chain(tally.chats.values_mut()).for_each(|(_, model)| *model = None);
        for (slot, measures) in std::mem::take(&mut tally.worked).0 {
            tally.worked.add(Slot { model: None, ..slot }, 1, &measures);
        }
        for number in 1..=tally.turns {
            after.update(turn_key(&key, number), |row: &mut Option<Turn>| {
                row.iter_mut().for_each(|turn| turn.model = None);
            });
        }
    });
}

fn change(task: &str, changes: &mut Changes, edit: impl FnOnce(&mut Tally, &mut Changes) + Send + 'static) {
    changes.update_and(task.into(), |row: &mut Option<Tally>, after| {
        let Some(tally) = row else { return };
        let before = tally.shares();
        edit(tally, after);
        let mut difference = tally.shares();
        before.0.into_iter().for_each(|(slot, measures)| difference.add(slot, -1, &measures));

        let (repo, member, nothing) = (tally.repo, tally.member, Measures::default());
        for (slot, more) in difference.0.into_iter().filter(|(_, more)| *more != nothing) {
            let model = slot.model.as_ref().map(|model| format!(":{model}")).unwrap_or_default();
            let key = format!("{}:{repo}:{member}:{}/{model}", slot.day, slot.agent);
            after.update(key, move |row: &mut Option<Daily>| {
                row.get_or_insert(Daily { repo, member, slot, measures: nothing }).measures.add(1, &more);
                row.take_if(|daily| daily.measures == nothing);
            });
        }
    });
}

impl Tally {
    fn shares(&self) -> Shares {
        let mut shares = self.worked.clone();
        let Some((agent, model)) = &self.lead else { return shares };
        let mut add = |at: Time, measures| {
            shares.add(Slot { day: at.date_naive(), agent: *agent, model: model.clone() }, 1, &measures);
        };
        add(self.created_at, Measures { tasks: 1, ..Measures::default() });
        // A merge counts on the day of its pull request, so that no period has a merge rate above 1.
        for &(opened, merged) in &self.pulls {
            let merge_ms = merged.map_or(0, |merged| (merged - opened).num_milliseconds());
            let merged = merged.is_some().into();
            add(opened, Measures { pull_requests: 1, merged, merge_ms, ..Measures::default() });
        }
        shares
    }
}

fn measure(Turn { outcome, usage, started_at, ended_at, .. }: &Turn) -> Measures {
    let (ended_as, count) = (|wanted| (*outcome == wanted).into(), |count: u64| count.min(MOST) as i64);
    Measures {
        turns: 1,
        done: ended_as(Outcome::Done),
        limited: ended_as(Outcome::Limit),
        failed: ended_as(Outcome::Failed),
        cancelled: ended_as(Outcome::Cancelled),
        input_tokens: count(usage.input_tokens),
        output_tokens: count(usage.output_tokens),
        cost_micros: usage.cost_micros.map_or(0, count),
        costed_turns: usage.cost_micros.is_some().into(),
        tool_calls: count(usage.tool_calls),
        duration_ms: (*ended_at - *started_at).num_milliseconds(),
        ..Measures::default()
    }
}
