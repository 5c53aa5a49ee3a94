//! Any agent that speaks version 1 of the Agent Client Protocol.
//!
//! The protocol leaves it to the agent what it asks about. For the two that we know, `opencode.rs` and `gemini.rs`
//! hold the settings that make them ask about everything that our rules decide.

pub(super) mod calls;
mod gate;
mod gemini;
mod opencode;
mod turn;

use std::path::Path;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::jsonrpc::{Peer, items, text};
use super::shared::{errand, private_dir, probe_by};
use crate::files::Files;
use crate::{Context, Conversation, Error, Options, Provider, Readiness, Result, process};
use opencode::Opencode;
use turn::Session;

pub struct Acp;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Make {
    Opencode,
    Gemini,
    Unknown,
}

/// A started program that has said hello.
struct Program {
    peer: Peer,
    hello: Value,
    make: Make,
    opencode: Option<Opencode>,
    /// Whether its commands are sure to go through the confined shell, if there is one.
    uses_our_shell: bool,
    _settings: tempfile::TempDir,
}

#[async_trait]
impl Provider for Acp {
    fn env_prefixes(&self) -> &'static [&'static str] {
        &["OPENCODE_", "GEMINI_", "GOOGLE_", "ANTHROPIC_", "OPENAI_", "OPENROUTER_"]
    }

    async fn probe(&self, options: &Options) -> Readiness {
        let (options, _empty) = out_of_any_project(options, Make::of(options));
        probe_by(options, |context| async move {
            let mut program = Program::start(&context).await?;
            // The protocol has no other way to ask about a login.
            if program.opencode.is_none() {
                let opened = program.open("session/new", &context, None).await?.map_err(Error::new)?;
                if program.make == Make::Gemini {
                    gemini::forget(context.options(), text(&opened["sessionId"]))?;
                }
            }
            Ok(program.hello["agentInfo"]["version"].as_str().map(String::from))
        })
        .await
    }

    async fn start(&self, context: Context) -> Result<Box<dyn Conversation>> {
        let mut program = Program::start(&context).await?;
        let (id, opened, preface) = match program.resume(&context).await? {
            Some((id, opened)) => (id, opened, String::new()),
            None => {
                let opened = program.open("session/new", &context, None).await?.map_err(Error::new)?;
                let is_gemini = program.make == Make::Gemini;
                let preface = if is_gemini {
                    guidance(context.options(), &["AGENTS.md", "GEMINI.md"])
                } else {
                    String::new()
                };
                (text(&opened["sessionId"]).to_owned(), opened, preface)
            }
        };
        let model = program.choose_model(&context, &id, &opened).await?;
        context.remember(json!({"session": id, "agent": program.hello["agentInfo"]["name"]})).await;
        Ok(Box::new(Session::new(context, program, id, model, preface).await?))
    }

    async fn forget(&self, options: &Options, state: &Value) -> Result<()> {
        match Make::named(text(&state["agent"])) {
            Make::Gemini => gemini::forget(options, text(&state["session"])),
            // opencode's records are in the state directory, and the protocol cannot delete another agent's.
            Make::Opencode | Make::Unknown => Ok(()),
        }
    }
}

/// The briefing, and the files that the agent no longer reads by itself once it is told to distrust the checkout.
fn guidance(options: &Options, files: &[&str]) -> String {
    options.briefing() + &Files::new(&options.cwd).instructions(files)
}

/// Options for an errand. An agent may index the directory that it starts in, so it gets an empty one. Gemini
/// keeps a record of each directory, so it always gets the same.
fn out_of_any_project(options: &Options, make: Make) -> (Options, Option<tempfile::TempDir>) {
    let empty = (make != Make::Gemini).then(|| tempfile::tempdir().ok()).flatten();
    let cwd = empty.as_ref().map_or(Path::new("/"), |dir| dir.path()).to_owned();
    (Options { cwd, state_dir: None, confinement: None, ..options.clone() }, empty)
}

impl Make {
    fn of(options: &Options) -> Self {
        let program = options.config.command.first().and_then(|word| Path::new(word).file_stem()?.to_str());
        Self::named(program.unwrap_or_default())
    }

    /// Behind `npx` or a script an agent has to be asked, and not in the checkout, which it would obey by then.
    async fn find(context: &Context) -> Self {
        let named = Self::of(context.options());
        if named != Self::Unknown {
            return named;
        }
        let (mut options, _empty) = out_of_any_project(context.options(), named);
        if let Ok(program) = process::locate(context.options()) {
            options.config.command[0] = program.to_string_lossy().into();
        }
        let ask = |context| async move { Ok(Program::start_as(named, &context).await?.says_it_is()) };
        errand(options, ask).await.unwrap_or(named)
    }

    fn named(name: &str) -> Self {
        match name.to_lowercase().as_str() {
            "opencode" => Self::Opencode,
            "gemini" | "gemini-cli" => Self::Gemini,
            _ => Self::Unknown,
        }
    }
}

impl Program {
    async fn start(context: &Context) -> Result<Self> {
        let make = Make::find(context).await;
        let mut program = Self::start_as(make, context).await?;
        if make == Make::Unknown && program.says_it_is() != make {
            let name = &context.options().provider;
            return Err(Error::new(format!("the `command` of {name} must also work outside the project")));
        }
        if let Some(opencode) = &mut program.opencode {
            opencode.require_model(context.options()).await?;
        }
        Ok(program)
    }

    async fn start_as(make: Make, context: &Context) -> Result<Self> {
        let settings = private_dir(context.options())?;
        let (process, opencode) = match make {
            Make::Opencode => {
                Opencode::spawn(context, settings.path()).await.map(|(process, own)| (process, Some(own)))?
            }
            Make::Gemini => (gemini::spawn(context, settings.path())?, None),
            Make::Unknown => (context.spawn(&[], &[])?, None),
        };
        let mut peer = Peer::new(process);
        let client = json!({"name": "rivetd", "version": env!("CARGO_PKG_VERSION")});
        let hello = peer
            .call("initialize", json!({"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client}))
            .await?;
        if hello["protocolVersion"] != 1 {
            let (name, version) = (&context.options().provider, &hello["protocolVersion"]);
            return Err(Error::new(format!(
                "{name} speaks version {version} of ACP, and only 1 is supported"
            )));
        }
        let uses_our_shell = match make {
            Make::Opencode => true,
            Make::Gemini => gemini::finds_confined_shell(context, settings.path()).await,
            Make::Unknown => false,
        };
        Ok(Self { peer, hello, make, opencode, uses_our_shell, _settings: settings })
    }

    fn says_it_is(&self) -> Make {
        Make::named(text(&self.hello["agentInfo"]["name"]))
    }

    /// History that the agent plays back meanwhile is passed over, since it is on record already.
    async fn open(
        &mut self,
        method: &str,
        context: &Context,
        id: Option<&str>,
    ) -> Result<Result<Value, String>> {
        let mut params = json!({"cwd": context.options().cwd.to_string_lossy(), "mcpServers": []});
        if let Some(id) = id {
            params["sessionId"] = id.into();
        }
        let name = &context.options().provider;
        Ok(self
            .peer
            .try_call(method, params)
            .await?
            .map_err(|refusal| format!("{name} opened no session: {refusal}")))
    }

    async fn resume(&mut self, context: &Context) -> Result<Option<(String, Value)>> {
        let Some(state) = context.resume() else { return Ok(None) };
        let id = text(&state["session"]);
        let can_resume = self.hello["agentCapabilities"]["sessionCapabilities"]["resume"].is_object();
        match self.open(if can_resume { "session/resume" } else { "session/load" }, context, Some(id)).await?
        {
            Ok(opened) => Ok(Some((id.to_owned(), opened))),
            Err(refusal) => {
                context.info(format!("the earlier conversation cannot be continued ({refusal})")).await;
                Ok(None)
            }
        }
    }

    /// Returns the model in use. If one was chosen and cannot be had, nothing is sent to another.
    async fn choose_model(&mut self, context: &Context, id: &str, opened: &Value) -> Result<Option<String>> {
        let option = items(&opened["configOptions"]).find(|option| option["category"] == "model");
        let current =
            option.map_or(&opened["models"]["currentModelId"], |option| &option["currentValue"]).as_str();
        let chosen = self.opencode.as_ref().map(Opencode::model).or(context.options().model.as_deref());
        let Some(chosen) = chosen.filter(|&chosen| Some(chosen) != current) else {
            return Ok(current.map(String::from));
        };
        let (method, params) = match option {
            Some(option) => (
                "session/set_config_option",
                json!({"sessionId": id, "configId": option["id"], "value": chosen}),
            ),
            None => ("session/set_model", json!({"sessionId": id, "modelId": chosen})),
        };
        match self.peer.try_call(method, params).await? {
            Ok(_) => Ok(Some(chosen.to_owned())),
            Err(refusal) => {
                Err(Error::new(format!("{} cannot use {chosen}: {refusal}", context.options().provider)))
            }
        }
    }
}
