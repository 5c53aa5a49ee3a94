//! What holds for any history, on both databases.

use std::collections::{BTreeMap, HashMap};

use commands::{
    App,
    history::{self, Dimension, Filter, Moment, Page, StatsQuery},
};
use domain::{TaskId, Time, discussion::Discussion, draft::Draft, pull_request::PullRequest, task::Task};
use rand::RngExt;
use serde_json::{Value, json};
use store::Location;
use testkit::postgres::Database;

use super::world::{World, open};

async fn for_any_history(check: impl AsyncFn(World)) {
    let (folder, database) = (tempfile::tempdir().unwrap(), Database::create());
    let sqlite = (Location::Sqlite(folder.path().join("rivetd.db")), 0..4);
    let postgres = database.as_ref().map(|database| (Location::Postgres(database.url()), 4..6));
    for (location, seeds) in [sqlite].into_iter().chain(postgres) {
        let app: App = open(location).await;
        for seed in seeds {
            println!("seed {seed}");
            check(World::new(&app, seed).await).await;
        }
        assert_eq!(
            app.store.rebuild(|_, _| ()).await.unwrap().changed,
            [""; 0],
            "a replay gives the same views"
        );
        app.close().await;
    }
}

/// Erases one of the tasks that have stopped.
async fn erase_one(world: &World) -> Option<TaskId> {
    for &id in &world.tasks {
        if history::erase(&world.owner, &[id]).await.is_ok() {
            return Some(id);
        }
    }
    None
}

#[tokio::test]
async fn the_state_as_of_a_position_or_a_time_is_what_was_live_then() {
    for_any_history(async |mut world| {
        let (owner, mut moments) = (world.owner.clone(), vec![]);
        let live = async |id| {
            let task: Task = owner.get(id).await.unwrap();
            let (draft, pull) =
                (owner.find::<Draft>(id).await.unwrap(), owner.find::<PullRequest>(id).await.unwrap());
            let query = commands::tasks::OutputQuery {
                source: commands::tasks::Source::Task(id),
                after_seq: 0,
                limit: Some(500),
                wait: Default::default(),
            };
            let entries = commands::tasks::output(&owner, query).await.unwrap().entries;
            json!([
                commands::tasks::TaskSummary::new(id, &task),
                task.chats.iter().map(|chat| task.status_of(chat)).collect::<Vec<_>>(),
                commands::tasks::UsageView::from(task.usage),
                draft.map(history::DraftThen::from),
                pull.map(history::PullRequestThen::from),
                owner.find::<Discussion>(id).await.unwrap(),
                entries[entries.len().saturating_sub(50)..],
            ])
        };
        for _ in 0..120 {
            world.step().await;
            let id = world.pick(&world.tasks.clone());
            let position = owner.app.store.checkpoint(owner.org.as_str()).await.unwrap().position;
            let moment = world.pick(&[Moment::Position(position), Moment::Time(world.now)]);
            moments.push((id, moment, live(id).await));
        }
        if let Some(erased) = erase_one(&world).await {
            moments.retain(|(id, ..)| *id != erased);
            let now = live(erased).await;
            assert!(!now.to_string().contains("words"), "{now}");
            moments.push((erased, Moment::Position(u64::MAX), now));
        }
        for (id, moment, was) in moments {
            let then = history::as_of(&owner, id, moment, None).await.unwrap();
            let (chats, discussion) =
                (then.chats.iter().map(|chat| chat.status), then.others.get("discussion"));
            let chats: Vec<_> = chats.collect();
            let seen = json!([
                then.task,
                chats,
                then.usage,
                then.draft,
                then.pull_request,
                discussion,
                then.entries
            ]);
            assert_eq!(seen, was, "{moment:?}");
        }
    })
    .await;
}

fn time(event: &Value) -> Time {
    event["time"].as_str().unwrap().parse().unwrap()
}

/// Sums by day, repository, member, agent and model, from nothing but the lines of an export.
fn count(export: &[Value]) -> BTreeMap<[String; 5], BTreeMap<&'static str, i64>> {
    let mut sums: BTreeMap<_, BTreeMap<_, i64>> = BTreeMap::new();
    for created in export.iter().filter(|event| event["type"] == "TaskCreated") {
        let id = created["stream"].as_str().unwrap().trim_start_matches("task");
        let events: Vec<_> =
            export.iter().filter(|event| event["stream"].as_str().unwrap().ends_with(id)).collect();
        let of = |kind: &'static str| events.iter().copied().filter(move |event| event["type"] == kind);
        let agent = |event: &Value| {
            let chat = of("ChatCreated").find(|chat| chat["data"]["chat"] == event["data"]["chat"]).unwrap();
            let model = event["text"]["model"].as_str().or(chat["text"]["model"].as_str());
            [chat["data"]["provider"].to_string(), json!(model).to_string()]
        };
        let mut add = |at: &Value, [agent, model]: [String; 2], name, more: i64| {
            let [repo, member] = ["repo", "creator"].map(|field| created["data"][field].to_string());
            let key = [json!(time(at).date_naive()).to_string(), repo, member, agent, model];
            *sums.entry(key).or_default().entry(name).or_default() += more;
        };
        let is_turn = |event: &&Value| event["type"] == "RunEnded" || event["type"] == "RunAbandoned";
        let lead = agent(events.iter().copied().find(is_turn).or(of("ChatCreated").next()).unwrap());
        add(created, lead.clone(), "tasks", 1);
        for turn in events.iter().copied().filter(is_turn) {
            let (data, usage) = (&turn["data"], &turn["data"]["usage"]);
            let claimed = of("RunClaimed").find(|claim| claim["data"]["run"] == data["run"]).unwrap();
            let outcome = ["done", "limit", "cancelled"].into_iter().find(|name| data["outcome"] == *name);
            let number = |field: &str| usage[field].as_i64().unwrap_or(0);
            let measures = [
                ("turns", 1),
                (outcome.unwrap_or("failed"), 1),
                ("inputTokens", number("input_tokens")),
                ("outputTokens", number("output_tokens")),
                ("toolCalls", number("tool_calls")),
                ("micros", number("cost_micros")),
                ("costedTurns", usage["cost_micros"].is_number().into()),
                ("millis", (time(turn) - time(claimed)).num_milliseconds()),
            ];
            measures.into_iter().for_each(|(name, more)| add(turn, agent(turn), name, more));
        }
        of("PullRequestOpened").for_each(|opened| add(opened, lead.clone(), "pullRequests", 1));
        for merged in of("PullRequestMerged") {
            let opened = of("PullRequestOpened")
                .rfind(|opened| opened["position"].as_u64() < merged["position"].as_u64());
            let opened = opened.unwrap();
            add(opened, lead.clone(), "merged", 1);
            add(opened, lead.clone(), "mergeMillis", (time(merged) - time(opened)).num_milliseconds());
        }
    }
    sums
}

fn assert_figures<'a>(figures: &Value, parts: impl Iterator<Item = &'a BTreeMap<&'static str, i64>> + Clone) {
    let sum = |name: &str| parts.clone().filter_map(|part| part.get(name)).sum::<i64>();
    let ratio = |part, whole: i64| (whole > 0).then(|| sum(part) as f64 / whole as f64);
    let plain = "tasks turns done limit failed cancelled inputTokens outputTokens toolCalls costedTurns pullRequests merged";
    plain.split(' ').for_each(|name| assert_eq!(figures[name], sum(name), "{name} of {figures}"));
    assert_eq!(figures["costUsd"].as_f64(), ratio("micros", sum("costedTurns").min(1) * 1_000_000));
    assert_eq!(figures["durationSeconds"].as_f64(), ratio("millis", 1000));
    assert_eq!(figures["mergeRate"].as_f64(), ratio("merged", sum("pullRequests")));
    assert_eq!(figures["secondsToMerge"].as_f64(), ratio("mergeMillis", sum("merged") * 1000));
}

#[tokio::test]
async fn stats_equal_a_plain_count_over_the_export() {
    use Dimension::*;

    for_any_history(async |mut world| {
        for step in 0..250 {
            world.step().await;
            if step == 150 {
                erase_one(&world).await;
            }
        }
        let counted = count(&world.export().await);
        let stats = async |query| json!(history::stats(&world.owner, &query).await.unwrap());
        let all = stats(StatsQuery { by: vec![Day, Repo, Member, Agent, Model], ..Default::default() }).await;
        assert!(
            all["total"]["turns"].as_u64() > Some(10) && all["total"]["merged"].as_u64() > Some(0),
            "{all}"
        );
        assert_figures(&all["total"], counted.values());
        assert_eq!(all["groups"].as_array().unwrap().len(), counted.len());
        for group in all["groups"].as_array().unwrap() {
            let key = ["day", "repoId", "memberId", "agent", "model"].map(|field| group[field].to_string());
            assert_figures(group, [&counted[&key]].into_iter());
        }

        let (since, until, member) =
            ("2027-01-03".parse().ok(), "2027-01-09".parse().ok(), Some(world.users[1]));
        let wanted = json!(member).to_string();
        let within = |(key, _): &(&[String; 5], _)| {
            (json!(since).to_string()..=json!(until).to_string()).contains(&key[0]) && key[2] == wanted
        };
        let some = stats(StatsQuery { since, until, member, ..Default::default() }).await;
        assert_figures(&some["total"], counted.iter().filter(within).map(|(_, sums)| sums));
    })
    .await;
}

/// Whether a line of the export is one that the filter asks for.
fn asked_for(filter: &Filter, event: &Value, task_of: &HashMap<String, String>) -> bool {
    let (kind, who, task) =
        (event["type"].as_str().unwrap(), &event["metadata"], filter.task.map(|id| id.to_string()));
    let wanted = |call: &Value| {
        let named = call["task"].as_str().or(call["chat"].as_str().map(|chat| &*task_of[chat]));
        (!filter.refused || call["code"].is_string()) && (task.is_none() || named == task.as_deref())
    };
    let concerns = match event["data"]["calls"].as_array() {
        Some(calls) => calls.iter().any(wanted),
        None => {
            !filter.refused
                && task.as_ref().is_none_or(|task| event["stream"].as_str().unwrap().ends_with(task))
        }
    };
    let named = filter.kinds.iter().any(|wanted| wanted == kind);
    concerns
        && (named || (filter.kinds.is_empty() && (filter.output || kind != "OutputRecorded")))
        && filter.user.is_none_or(|user| who["user"] == user.as_str())
        && filter.token.is_none_or(|token| who["token"] == token.as_str())
        && filter.since.is_none_or(|since| time(event) >= since)
        && filter.until.is_none_or(|until| time(event) <= until)
}

#[tokio::test]
async fn any_filter_pages_through_what_a_scan_of_the_export_finds_even_if_the_clock_jumps() {
    for_any_history(async |mut world| {
        world.jumps = true;
        for _ in 0..250 {
            world.step().await;
        }
        let export = world.export().await;
        let chats = export.iter().filter(|event| event["type"] == "ChatCreated");
        let text = |value: &Value| value.as_str().unwrap().trim_start_matches("task-").to_owned();
        let task_of = chats.map(|event| (text(&event["data"]["chat"]), text(&event["stream"]))).collect();
        let mut found = 0;
        for _ in 0..30 {
            let [a, b, c, d, e, f, refused, output] = [(); 8].map(|()| world.random.random_ratio(1, 4));
            let kinds = [(); 2].map(|()| world.pick(&export)["type"].as_str().unwrap().to_owned());
            let filter = Filter {
                task: a.then(|| world.pick(&world.tasks.clone())),
                user: b.then_some(world.users[1]),
                token: c.then_some(world.tokens[1]),
                kinds: if d { kinds.into() } else { vec![] },
                since: e.then(|| time(&world.pick(&export))),
                until: f.then(|| time(&world.pick(&export))),
                through: None,
                refused,
                output,
            };
            let limit = Some(world.pick(&[7, 128, 500]));
            let (mut page, mut positions) =
                (Page { newest_first: world.random.random(), cursor: None, limit }, vec![]);
            loop {
                let timeline = history::timeline(&world.owner, &filter, page).await.unwrap();
                positions.extend(timeline.events.iter().map(|event| event.position));
                page.cursor = timeline.next_cursor;
                if page.cursor.is_none() {
                    break;
                }
            }
            if page.newest_first {
                positions.reverse();
            }
            let expected = export.iter().filter(|event| asked_for(&filter, event, &task_of));
            let expected: Vec<_> = expected.map(|event| event["position"].as_u64().unwrap()).collect();
            assert_eq!(positions, expected, "{filter:?} {page:?}");
            found += positions.len();
        }
        assert!(found > 500);
    })
    .await;
}
