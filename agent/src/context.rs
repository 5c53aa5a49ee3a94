//! What the seam offers a provider: events, usage, permission, cancellation and processes.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::process::Command;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::permissions::Ruling;
use crate::process::{self, Family, Process};
use crate::session::Offspring;
use crate::unheard::Unheard;
use crate::{Action, AgentEvent, Error, Options, Prompt, PromptRef, Result, Usage, providers};

/// A provider's handle on its agent. Cheap to clone.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    options: Options,
    events: mpsc::Sender<AgentEvent>,
    /// Ids of prompts for which nobody waits any more.
    abandoned: mpsc::UnboundedSender<u64>,
    family: Family,
    unheard: Unheard,
    incarnation: String,
    state: Mutex<State>,
}

struct State {
    resume: Option<Value>,
    usage: Usage,
    cancel: CancellationToken,
    attended: bool,
    always: HashSet<String>,
    last_prompt: u64,
    open: BTreeMap<u64, (Prompt, oneshot::Sender<Verdict>)>,
    heard: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    /// With the reason, for the model.
    Deny(String),
}

const UNATTENDED: &str = "nobody is here to answer a permission prompt";
const WITHDRAWN: &str = "the turn was cancelled";

impl Context {
    pub fn options(&self) -> &Options {
        &self.0.options
    }

    /// What was last given to [`remember`](Self::remember), in this process or an earlier one.
    pub fn resume(&self) -> Option<Value> {
        self.0.state.lock().resume.clone()
    }

    /// Records what it takes to continue this conversation after a crash or an idle exit. Keep it small.
    pub async fn remember(&self, state: Value) {
        if self.0.state.lock().resume.replace(state.clone()).as_ref() != Some(&state) {
            self.emit(AgentEvent::Resumable { provider: self.options().provider.clone(), state }).await;
        }
    }

    /// Reports progress: text, tool calls and results, notes. Prompts and a turn's end are not for providers to emit.
    pub async fn emit(&self, event: AgentEvent) {
        if matches!(event, AgentEvent::ToolCall { .. }) {
            self.0.state.lock().usage.tool_calls += 1;
        }
        // Without a listener the turn still runs to its end.
        let _ = self.0.events.send(event).await;
        self.heard();
    }

    pub async fn text(&self, text: impl Into<String>) {
        self.emit(AgentEvent::TextDelta { text: text.into() }).await;
    }

    pub async fn info(&self, text: impl Into<String>) {
        self.emit(AgentEvent::Info { text: text.into() }).await;
    }

    /// Adds to the running turn's usage.
    pub fn add_usage(&self, usage: Usage) {
        self.0.state.lock().usage.add(Usage { tool_calls: 0, ..usage });
    }

    /// Resolves once the running turn is cancelled, and at once from then on.
    pub fn cancelled(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.state.lock().cancel.clone().cancelled_owned()
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.state.lock().cancel.is_cancelled()
    }

    /// Applies the rules, and asks a person if they do not decide. Dropping the future withdraws the prompt.
    pub fn permit(&self, action: Action) -> impl Future<Output = Verdict> + Send + use<> {
        let context = self.clone();
        async move {
            let options = context.options();
            let subject = action.subject();
            let refusal = match action.judge(options) {
                _ if context.is_cancelled() => return Verdict::Deny(WITHDRAWN.into()),
                Ruling::Allow => return Verdict::Allow,
                Ruling::Deny(reason) => reason,
                Ruling::Ask if context.0.state.lock().always.contains(&subject) => return Verdict::Allow,
                Ruling::Ask if !context.0.state.lock().attended => UNATTENDED.into(),
                Ruling::Ask => return context.ask(action.question(), subject).await,
            };
            context.info(format!("denied: {subject} ({refusal})")).await;
            Verdict::Deny(format!("This was refused: {refusal}."))
        }
    }

    /// Starts the provider's `command` with more arguments and variables, to talk to it in JSON lines.
    pub fn spawn(&self, args: &[&str], env: &[(&str, &str)]) -> Result<Process> {
        let mut command = process::provider_command(self.options())?;
        command.args(args).envs(env.iter().copied());
        Process::spawn(command, self.clone())
    }

    /// A shell that runs `script` in the working directory, without the provider's keys, and ends with the turn.
    /// Ask [`permit`](Self::permit) first.
    pub fn shell(&self, script: &str) -> Result<Command> {
        let options = self.options();
        let secret = providers::of(options.kind).env_prefixes();
        let shell = self.confined_shell()?.or_else(|| process::find("bash", options));
        let mut command = Command::new(shell.unwrap_or_else(|| "/bin/sh".into()));
        command.args(["-c", "--", script]).current_dir(&options.cwd).stdin(std::process::Stdio::null());
        command
            .env_clear()
            .envs(options.env.iter().filter(|(name, _)| !secret.iter().any(|p| name.starts_with(p))));
        self.0.family.enrol(&mut command);
        Ok(command)
    }

    /// A stand-in for `bash` that confines what it runs, if this agent is confined. [`shell`](Self::shell) uses it.
    /// A command that is sure to run through it is an [`Action::Confined`].
    pub fn confined_shell(&self) -> Result<Option<PathBuf>> {
        let options = self.options();
        options.confinement.as_ref().map_or(Ok(None), |confinement| confinement.shell(options))
    }

    /// Whether [`start_agent`](Self::start_agent) can work here.
    pub fn can_start_agents(&self) -> bool {
        self.options().offspring.as_ref().is_some_and(Offspring::is_fertile)
    }

    /// Starts a supervised, detached session with this agent's permissions, and sends it `prompt`.
    /// Returns a sentence for the model.
    pub async fn start_agent(&self, name: &str, prompt: &str) -> Result<String> {
        let offspring = self.options().offspring.as_ref().filter(|offspring| offspring.is_fertile());
        offspring
            .ok_or_else(|| Error::new("this agent cannot start others"))?
            .start(self.options(), name, prompt)
            .await
    }

    async fn ask(&self, text: String, command: String) -> Verdict {
        struct Abandon<'a>(&'a Shared, u64);
        impl Drop for Abandon<'_> {
            fn drop(&mut self) {
                let _ = self.0.abandoned.send(self.1);
            }
        }

        let Ok(slot) = self.0.events.reserve().await else { return Verdict::Deny(UNATTENDED.into()) };
        let (answer, answered) = oneshot::channel();
        let _abandon = {
            let mut state = self.0.state.lock();
            // Either may have changed while waiting for the slot.
            if !state.attended || state.cancel.is_cancelled() {
                return Verdict::Deny(if state.attended { WITHDRAWN } else { UNATTENDED }.into());
            }
            state.last_prompt += 1;
            let id = state.last_prompt;
            let prompt =
                Prompt { id, text, key: format!("{}-{id}", self.0.incarnation), command: Some(command) };
            state.open.insert(id, (prompt.clone(), answer));
            slot.send(AgentEvent::AskUser(prompt));
            Abandon(&self.0, id)
        };
        answered.await.unwrap_or_else(|_| Verdict::Deny(WITHDRAWN.into()))
    }
}

/// The agent's side.
impl Context {
    pub(crate) fn unheard(&self) -> &Unheard {
        &self.0.unheard
    }

    pub(crate) fn new(
        options: Options,
        family: Family,
        events: mpsc::Sender<AgentEvent>,
        abandoned: mpsc::UnboundedSender<u64>,
    ) -> Self {
        let state = Mutex::new(State {
            resume: options.resume.clone(),
            usage: Usage::default(),
            cancel: CancellationToken::new(),
            attended: options.attended,
            always: HashSet::new(),
            last_prompt: 0,
            open: BTreeMap::new(),
            heard: Instant::now(),
        });
        let incarnation = format!("{:08x}", uuid::Uuid::new_v4().as_fields().0);
        Self(Arc::new(Shared {
            unheard: Unheard::load(&options),
            options,
            events,
            abandoned,
            family,
            incarnation,
            state,
        }))
    }

    pub(crate) fn family(&self) -> &Family {
        &self.0.family
    }

    pub(crate) fn begin_turn(&self) {
        self.0.state.lock().cancel = CancellationToken::new();
    }

    pub(crate) fn cancel(&self) {
        self.0.state.lock().cancel.cancel();
    }

    pub(crate) fn take_usage(&self) -> Usage {
        std::mem::take(&mut self.0.state.lock().usage)
    }

    pub(crate) fn heard(&self) {
        self.0.state.lock().heard = Instant::now();
    }

    /// Resolves when the provider has said nothing for `limit`. Waiting for a person or a reader is not silence.
    pub(crate) async fn silent_for(&self, limit: Duration) {
        loop {
            let silence = {
                let state = self.0.state.lock();
                let waiting = !state.open.is_empty() || self.0.events.capacity() == 0;
                if waiting { Duration::ZERO } else { state.heard.elapsed() }
            };
            let Some(rest) = limit.checked_sub(silence) else { return };
            tokio::time::sleep(rest).await;
        }
    }

    pub(crate) fn allow_always(&self, commands: impl IntoIterator<Item = String>) {
        self.0.state.lock().always.extend(commands);
    }

    /// Answers a prompt or, without `allowed`, withdraws it. Returns it, if it was open.
    pub(crate) async fn close_prompt(&self, named: &PromptRef, allowed: Option<bool>) -> Option<Prompt> {
        let (prompt, answer) = {
            let mut state = self.0.state.lock();
            let id = state.open.values().find(|(prompt, _)| prompt.is(named))?.0.id;
            state.open.remove(&id)?
        };
        self.emit(AgentEvent::PromptClosed { id: prompt.id, key: prompt.key.clone(), allowed }).await;
        let _ = answer.send(match allowed {
            Some(true) => Verdict::Allow,
            Some(false) => Verdict::Deny("The user refused this.".into()),
            None => Verdict::Deny(WITHDRAWN.into()),
        });
        Some(prompt)
    }

    pub(crate) async fn close_prompts(&self, allowed: Option<bool>) {
        let open: Vec<u64> = self.0.state.lock().open.keys().copied().collect();
        for id in open {
            self.close_prompt(&PromptRef::Id(id), allowed).await;
        }
    }

    /// Denies the open prompts, and every later one.
    pub(crate) async fn nobody_answers(&self) {
        self.0.state.lock().attended = false;
        self.close_prompts(Some(false)).await;
    }
}
