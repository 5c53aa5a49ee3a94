//! Teams, their states and people by name. They are remembered for a while, so that most calls need one request.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use domain::{Code, Failure, TaskId};
use parking_lot::Mutex;
use serde_json::json;
use uuid::Uuid;

use super::{
    Linear, Team,
    filter::{person, same},
    model::{Named, TEAM},
    reads::about,
};

const KEPT_FOR: Duration = Duration::from_secs(300);
const COMMENTS_KEPT_FOR: Duration = Duration::from_secs(10);
const MOST_NAMED: usize = 100;

#[derive(Default)]
pub(super) struct Directory {
    teams: tokio::sync::Mutex<Option<(Instant, Vec<Team>)>>,
    people: Mutex<HashMap<String, (Instant, Uuid)>>,
    discussions: Mutex<HashMap<TaskId, Instant>>,
}

impl Linear {
    /// By its key, name or id.
    pub async fn team(&self, wanted: &str) -> Result<Uuid, Failure> {
        self.among_teams(|teams| {
            let found = teams.iter().find(|team| same(&team.key, wanted));
            let found = found.or_else(|| teams.iter().find(|team| is(&team.name, Some(team.id), wanted)));
            let keys = || teams.iter().map(|team| team.key.as_str());
            found.map(|team| team.id).ok_or_else(|| unknown(Code::NotFound, "team", wanted, keys()))
        })
        .await
    }

    /// The states with this name or id, in one team or in all.
    pub async fn states(&self, team: Option<Uuid>, wanted: &str) -> Result<Vec<Uuid>, Failure> {
        self.among_teams(|teams| {
            states_of(teams.iter().filter(|each| team.is_none_or(|id| id == each.id)), wanted)
        })
        .await
    }

    /// The state with this name in the team that the issue is in now.
    pub async fn state_for(&self, issue: &str, wanted: &str) -> Result<Uuid, Failure> {
        let document = ["query IssueTeam($id: String!) { issue(id: $id) { team { ...Team } } }", TEAM];
        let team: Team =
            self.ask(&document, json!({ "id": issue }), "/issue/team").await.map_err(about(issue))?;
        Ok(states_of([&team].into_iter(), wanted)?[0])
    }

    /// By their id, email address or name.
    pub async fn person(&self, wanted: &str) -> Result<Uuid, Failure> {
        let known = {
            let mut people = self.directory.people.lock();
            people.retain(|_, (at, _)| at.elapsed() < KEPT_FOR);
            people.get(wanted).map(|&(_, id)| id)
        };
        if let Some(id) = Uuid::try_parse(wanted).ok().or(known) {
            return Ok(id);
        }
        let document =
            ["query People($filter: UserFilter) { users(first: 2, filter: $filter) { nodes { id name } } }"];
        match self.ask::<Vec<Named>>(&document, json!({ "filter": person(wanted) }), "/users/nodes").await?[..]
        {
            [Named { id: Some(id), .. }] => {
                self.directory.people.lock().insert(wanted.into(), (Instant::now(), id));
                Ok(id)
            }
            [] => Err(Failure::not_found(format_args!("the Linear account {wanted:?}"))),
            _ => Err(Failure::invalid(format!("several people are called {wanted:?}; use an email address"))),
        }
    }

    /// Whether a task's discussion is due a look at the issue, which it is then taken to have had.
    pub fn take_turn(&self, task: TaskId) -> bool {
        let mut discussions = self.directory.discussions.lock();
        discussions.retain(|_, at| at.elapsed() < COMMENTS_KEPT_FOR);
        let due = !discussions.contains_key(&task);
        discussions.entry(task).or_insert_with(Instant::now);
        due
    }

    /// What is not among the teams as remembered may be new, so it is looked for again in fresh ones.
    async fn among_teams<T>(&self, find: impl Fn(&[Team]) -> Result<T, Failure>) -> Result<T, Failure> {
        let asked = Instant::now();
        let mut kept = self.directory.teams.lock().await;
        if let Some((at, teams)) = kept.as_ref().filter(|(at, _)| at.elapsed() < KEPT_FOR) {
            let found = find(teams);
            if found.is_ok() || *at > asked {
                return found;
            }
        }
        let (mut teams, mut cursor) = self.teams(None).await?.take_while(|_| true);
        while cursor.is_some() {
            let more;
            (more, cursor) = self.teams(cursor.as_deref()).await?.take_while(|_| true);
            teams.extend(more);
        }
        find(&kept.insert((Instant::now(), teams)).1)
    }
}

/// Never empty.
fn states_of<'a>(teams: impl Iterator<Item = &'a Team> + Clone, wanted: &str) -> Result<Vec<Uuid>, Failure> {
    let states = teams.flat_map(|team| &team.states);
    let found = states.clone().filter(|state| is(&state.name, state.id, wanted));
    let ids = Some(Vec::from_iter(found.filter_map(|state| state.id))).filter(|ids| !ids.is_empty());
    ids.ok_or_else(|| {
        unknown(Code::InvalidArgument, "state", wanted, states.map(|state| state.name.as_str()))
    })
}

fn is(name: &str, id: Option<Uuid>, wanted: &str) -> bool {
    Uuid::try_parse(wanted).map_or_else(|_| same(name, wanted), |wanted| Some(wanted) == id)
}

fn unknown<'a>(code: Code, what: &str, wanted: &str, names: impl Iterator<Item = &'a str>) -> Failure {
    let mut valid = vec![];
    for name in names {
        if valid.len() < MOST_NAMED && !valid.contains(&name) {
            valid.push(name);
        }
    }
    Failure::new(code, format!("there is no {what} {wanted:?}; the {what}s are: {}", valid.join(", ")))
}
