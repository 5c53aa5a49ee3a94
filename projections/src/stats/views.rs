//! The SQL views that `docs/analytics.md` promises. Add columns freely, but keep those that are there.

use store::Dialect;

pub(crate) fn sql_views(dialect: Dialect) -> Vec<(&'static str, String)> {
    let postgres = dialect == Dialect::Postgres;
    let time = |millis: &str| match postgres {
        true => format!("to_timestamp({millis} / 1000.0)"),
        false => format!("strftime('%Y-%m-%dT%H:%M:%fZ', {millis} / 1000.0, 'unixepoch')"),
    };
    let (day, json) = if postgres { ("s.day::date", "doc::json") } else { ("s.day", "doc") };
    let names = format!(
        "s.org, s.repo AS repo_id, r.{json} -> 'state' -> 'settings' ->> 'name' AS repo,
         s.member AS member_id, m.{json} -> 'state' ->> 'email' AS member"
    );
    let named = "LEFT JOIN repos r ON r.key = s.repo AND r.org = s.org
                 LEFT JOIN members m ON m.key = s.member AND m.org = s.org";
    let daily = format!(
        "SELECT {names}, {day} AS day, agent, model, tasks, turns, done, limited, failed, cancelled,
                input_tokens, output_tokens, costed_turns,
                CASE WHEN costed_turns > 0 THEN cost_micros / 1e6 END AS cost_usd, tool_calls,
                duration_ms / 1e3 AS duration_seconds, pull_requests, merged, merge_ms / 1e3 AS merge_seconds
         FROM daily_stats s {named}"
    );
    let [created, opened, merged] = ["created_ms", "opened_ms", "merged_ms"].map(time);
    let tasks = format!(
        "SELECT {names}, s.key AS task_id, agent, model, t.status, t.archived, turns, {created} AS created_at,
                {opened} AS opened_at, {merged} AS merged_at, (merged_ms - opened_ms) / 1e3 AS merge_seconds
         FROM task_stats s JOIN tasks t ON t.key = s.key AND t.org = s.org {named}"
    );
    let [started, ended] = ["started_ms", "ended_ms"].map(time);
    let turns = format!(
        "SELECT {names}, task AS task_id, turn, chat AS chat_id, t.agent, t.model, outcome,
                {started} AS started_at, {ended} AS ended_at, (ended_ms - started_ms) / 1e3 AS duration_seconds,
                input_tokens, output_tokens, cost_micros / 1e6 AS cost_usd, tool_calls
         FROM turn_stats t JOIN task_stats s ON s.key = t.task AND s.org = t.org {named}"
    );
    vec![("rivetd_daily", daily), ("rivetd_tasks", tasks), ("rivetd_turns", turns)]
}
