//! Line mode and the single turn of `--print`.

use std::path::Path;

use serde::Serialize;
use tokio::io::stdin;
use tokio::sync::mpsc;

use super::terminal::{CHOICES, answer};
use super::{Printer, Typed};
use crate::lines::{Line, Lines};
use crate::{Agent, AgentEvent, Outcome, PROTOCOL, Report, ToolUse};

/// Runs one turn for each line of standard input. Says whether all of them produced a result.
pub async fn lines(mut agent: Agent) -> std::io::Result<bool> {
    let mut printer = Printer::conversation();
    let mut input = Lines::new(stdin());
    let mut fine = true;
    loop {
        let line = tokio::select! {
            biased;
            event = agent.events.recv() => match event {
                Some(_) => continue,
                None => return Ok(false),
            },
            line = input.next() => line?,
        };
        fine &= line != Some(Line::TooLong);
        match line.map_or(Typed::Quit, |line| Typed::read(line, &mut printer)) {
            Typed::Message(text) => {
                fine &= agent.turn(&text, |event| printer.event(event)).await.outcome != Outcome::Error
            }
            Typed::Quit => break,
            Typed::Cancel | Typed::Nothing => {}
        }
    }
    agent.close().await;
    Ok(fine)
}

/// Runs one turn. With `attended`, prompts are answered from standard input.
pub async fn once(mut agent: Agent, text: &str, mut printer: Printer, attended: bool) -> Report {
    let input = agent.input.clone();
    let (raise, mut raised) = mpsc::unbounded_channel();
    let turn = agent.turn(text, |event| {
        printer.event(event);
        if let AgentEvent::AskUser(prompt) = event {
            let _ = raise.send(prompt.clone());
        }
    });
    let answering = async move {
        let mut typed = Lines::new(stdin());
        while attended && let Some(prompt) = raised.recv().await {
            Printer::aside().invite(CHOICES);
            let reply =
                if let Ok(Some(Line::Text(reply))) = typed.next().await { reply } else { String::new() };
            let request = answer(&prompt, &reply).or_else(|| answer(&prompt, "no"));
            let _ = input.send(request.expect("`no` is an answer")).await;
        }
        std::future::pending().await
    };
    let report = tokio::select! {
        report = turn => report,
        never = answering => never,
    };
    agent.close().await;
    report
}

/// The one object of JSON mode.
#[derive(Serialize)]
pub struct Summary<'a> {
    protocol: u32,
    name: &'a str,
    cwd: std::borrow::Cow<'a, str>,
    model: &'a str,
    outcome: Outcome,
    message: &'a str,
    answer: &'a str,
    tool_calls: &'a [ToolUse],
    input_tokens: u64,
    output_tokens: u64,
}

impl<'a> Summary<'a> {
    pub fn new(name: &'a str, cwd: &'a Path, model: Option<&'a str>, report: &'a Report) -> Self {
        Self {
            protocol: PROTOCOL,
            name,
            cwd: cwd.to_string_lossy(),
            model: model.or(report.usage.model.as_deref()).unwrap_or_default(),
            outcome: report.outcome,
            message: &report.message,
            answer: &report.answer,
            tool_calls: &report.tool_calls,
            input_tokens: report.usage.input_tokens,
            output_tokens: report.usage.output_tokens,
        }
    }
}
