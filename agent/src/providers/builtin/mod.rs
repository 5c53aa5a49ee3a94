//! The built-in agent: a model, some tools, and the loop between them.

mod clip;
mod compaction;
mod history;
pub(super) mod model;
mod tools;

use async_trait::async_trait;

use super::shared::context_usage;
use crate::files::Files;
use crate::{AgentEvent, Context, Conversation, Ending, Options, Provider, Readiness, Result, Steering};
use history::{History, Message};
pub use model::is_builtin_model;
use model::{Endpoint, Failure, Model, Query, Reply, Stop};
use tools::{Tool, Toolbox};

const DEFAULT_MAX_STEPS: u32 = 200;
/// How often one request is made smaller after the server has found it too long.
const MAX_OVERFLOWS: u32 = 10;

const ROLE: &str = "You are a coding agent. Do what the user asks in their project, then say briefly what you did \
    and what you could not do. Look before you change anything, follow the project's conventions, and check \
    your work by building or testing it where you can. A directory may hold an AGENTS.md with rules for the \
    files under it. If an action is refused, do not look for another way to do the same thing.";

/// The provider that needs only a model endpoint: Anthropic Messages, or OpenAI's chat completions.
///
/// [`Agent::spawn`](crate::Agent::spawn) makes one for `kind = "builtin"`. A host that wants a say in file
/// access passes [`Builtin::with_files`] to [`Agent::with_provider`](crate::Agent::with_provider).
#[derive(Default)]
pub struct Builtin {
    files: Option<Files>,
}

impl Builtin {
    /// Works in `files` instead of the options' directory.
    pub fn with_files(files: Files) -> Self {
        Self { files: Some(files) }
    }
}

#[async_trait]
impl Provider for Builtin {
    fn env_prefixes(&self) -> &'static [&'static str] {
        &["ANTHROPIC_", "OPENAI_"]
    }

    async fn probe(&self, options: &Options) -> Readiness {
        match Endpoint::of(options) {
            Ok(_) => Readiness::Ready { version: Some(env!("CARGO_PKG_VERSION").into()) },
            Err(error) => Readiness::NotLoggedIn(error.to_string()),
        }
    }

    async fn start(&self, context: Context) -> Result<Box<dyn Conversation>> {
        let options = context.options();
        let endpoint = Endpoint::of(options)?;
        let files = self.files.clone().unwrap_or_else(|| Files::new(&options.cwd));
        Ok(Box::new(Chat {
            window: options.config.context_tokens.unwrap_or(endpoint.usual_window()),
            model: Model::new(endpoint, context.clone())?,
            history: History::open(options.state_dir.as_deref())?,
            toolbox: Toolbox::new(files.clone(), context.clone()),
            measured: (0, 0),
            files,
            context,
        }))
    }
}

struct Chat {
    context: Context,
    files: Files,
    model: Model,
    history: History,
    toolbox: Toolbox,
    /// How many tokens the model can hold.
    window: u64,
    /// The model's last count of the conversation's tokens, and how many messages that covered.
    measured: (u64, usize),
}

#[async_trait]
impl Conversation for Chat {
    async fn turn(&mut self, text: String, steering: &Steering) -> Result<Ending> {
        self.history.push(Message::user(text))?;
        let ending = tokio::select! {
            biased;
            () = self.context.cancelled() => Ending::Cancelled,
            ending = self.steps(steering) => ending?,
        };
        self.history.settle()?;
        if self.measured.0 > 0 {
            self.context.emit(context_usage(self.tokens(), self.window)).await;
        }
        Ok(ending)
    }
}

impl Chat {
    async fn steps(&mut self, steering: &Steering) -> Result<Ending> {
        let options = self.context.options().clone();
        let max_steps = options.config.max_steps.unwrap_or(DEFAULT_MAX_STEPS);
        for step in 0..max_steps {
            while step > 0
                && let Some(text) = steering.try_next()
            {
                self.history.push(Message::user(text))?;
            }
            let Reply { text, mut calls, thinking, reasoning, stop, tokens } = match self.ask().await {
                Ok(reply) => reply,
                Err(failure) => return Ok(Ending::Error(failure.message)),
            };
            if stop != Stop::Finished {
                // The last call may be cut in the middle of a file's content.
                calls.clear();
            }
            self.history.push(Message::Assistant { text, calls: calls.clone(), thinking, reasoning })?;
            self.measured = (tokens, self.history.messages().len());
            match stop {
                Stop::Length => {
                    return Ok(Ending::Limit("the reply reached the model's output limit".into()));
                }
                Stop::Refused => return Ok(Ending::Error("the model refused to go on".into())),
                Stop::Finished if calls.is_empty() => return Ok(Ending::Done),
                Stop::Finished => {}
            }
            for call in calls {
                let (id, name, input) = (call.id.clone(), call.name.clone(), call.input.clone());
                self.context.emit(AgentEvent::ToolCall { id, name, input }).await;
                let result = self.toolbox.run(&call, self.window).await;
                let (ok, text) = (result.is_ok(), result.unwrap_or_else(|error| error.to_string()));
                self.history.push(Message::Result { id: call.id.clone(), ok, text: text.clone() })?;
                self.context.emit(AgentEvent::ToolResult { id: call.id, ok, text }).await;
            }
        }
        let name = &options.provider;
        Ok(Ending::Limit(format!(
            "stopped after {max_steps} model calls (`max_steps` under [providers.{name}])"
        )))
    }

    /// One reply, with room made for it first.
    async fn ask(&mut self) -> Result<Reply, Failure> {
        let files = self.files.clone();
        let look = move || (files.instructions(&["AGENTS.md"]), files.editor_info().is_some());
        let (instructions, has_editor) = tokio::task::spawn_blocking(look).await.map_err(Failure::fatal)?;
        let briefing = self.context.options().briefing();
        let system = format!(
            "{ROLE}\n\nThe working directory is {}.\n\n{briefing}{instructions}",
            self.files.root().display()
        );
        let tools = self.toolbox.offer(has_editor);

        let (assumed, mut overflows) = (self.window, 0);
        loop {
            match self.ask_within_window(&system, &tools).await {
                // The window is smaller than was thought, perhaps too small even for the summary's request.
                Err(failure)
                    if failure.is_overflow()
                        && !failure.after_text
                        && overflows < MAX_OVERFLOWS
                        && self.history.messages().len() > 1 =>
                {
                    overflows += 1;
                    self.window = self.window.min(self.tokens()) / 3 * 2;
                }
                Err(failure)
                    if failure.refuses_earlier_reasoning()
                        && self.history.forget_reasoning().map_err(Failure::fatal)? => {}
                Err(failure) => {
                    self.window = assumed;
                    return Err(failure);
                }
                reply => return reply,
            }
        }
    }

    async fn ask_within_window(&mut self, system: &str, tools: &[Tool]) -> Result<Reply, Failure> {
        if self.tokens() > self.window / 5 * 4 {
            self.compact().await?;
        }
        self.model
            .ask(&Query { system, messages: self.history.messages(), tools, window: self.window }, true)
            .await
    }

    async fn compact(&mut self) -> Result<(), Failure> {
        if let Some(shorter) = compaction::compact(&self.model, self.history.messages(), self.window).await? {
            self.history.replace(shorter).map_err(Failure::fatal)?;
            self.measured = (0, 0);
            self.context.info("summarised the earlier conversation to make room").await;
        }
        Ok(())
    }

    /// Some servers report no usage, or only what they had not cached, so the estimate is a floor.
    fn tokens(&self) -> u64 {
        let (messages, (measured, covered)) = (self.history.messages(), self.measured);
        let since = messages.get(covered..).unwrap_or_default();
        history::tokens(messages).max(measured + history::tokens(since))
    }
}
