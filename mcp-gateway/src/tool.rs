//! One declaration for each tool, from which its listing, schemas, reference page and scope check all come.

use std::{sync::Arc, time::Instant};

use commands::{Caller, Result, fit::MAX_RESULT};
use domain::{Code, Failure, Name, calls::Call, token::Scope};
use futures::future::BoxFuture;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tracing::Instrument;

use crate::{
    arguments,
    meters::{InFlight, Meter},
    schema,
};

/// With this many calls at work, a further one would only wait, and make the others slower.
const MAX_AT_WORK: usize = 1024;
static AT_WORK: Semaphore = Semaphore::const_new(MAX_AT_WORK);

/// The type is the arguments, and its doc comments are what a model reads. Say bounds and defaults in words,
/// since some clients drop them from the schema.
pub trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &'static str;
    const SCOPE: Option<Scope>;
    const EFFECT: Effect;
    /// Whether it reaches a service outside rivetd.
    const OPEN_WORLD: bool = false;
    /// Whether it is never refused for load: it mostly waits, or it ends work.
    const ALWAYS_ADMITTED: bool = false;
    type Reply: Serialize + JsonSchema;

    fn call(self, caller: &Caller) -> impl Future<Output = Result<Self::Reply>> + Send;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Read,
    /// Repeating it does it again.
    Write,
    IdempotentWrite,
    /// It cannot be undone, though repeating it does nothing more.
    Destructive,
}

#[derive(Default)]
pub struct Registry(Vec<Declared>);

pub struct Declared {
    pub definition: rmcp::model::Tool,
    /// The schema of a success, with the fields that it always has.
    pub reply: JsonObject,
    pub scope: Option<Scope>,
    pub effect: Effect,
    name: Name,
    meter: Meter,
    run: for<'a> fn(&'a Caller, JsonObject) -> BoxFuture<'a, Result<String>>,
}

impl Registry {
    pub(crate) fn add<T: Tool>(&mut self) {
        let mut input = schema::of_arguments::<T>();
        let description = input.shift_remove("description").unwrap_or_default();
        let mut definition =
            rmcp::model::Tool::new(T::NAME, description.as_str().unwrap_or_default().to_owned(), input);
        let reply = schema::of_reply::<T::Reply>();
        // Gemini CLI checks a failure's text against this schema too, and on a mismatch hides it from its model.
        let mut output = reply.clone();
        output.shift_remove("required");
        definition.output_schema = Some(Arc::new(output));
        let annotations = ToolAnnotations::new()
            .read_only(T::EFFECT == Effect::Read)
            .destructive(T::EFFECT == Effect::Destructive)
            .idempotent(T::EFFECT != Effect::Write)
            .open_world(T::OPEN_WORLD);
        definition.annotations = Some(annotations);
        // Otherwise Claude Code moves a result of over 50,000 characters to a file.
        definition.meta = serde_json::from_value(json!({ "anthropic/maxResultSizeChars": MAX_RESULT })).ok();

        self.0.push(Declared {
            definition,
            reply,
            scope: T::SCOPE,
            effect: T::EFFECT,
            name: T::NAME.parse().expect("a tool's name is a plain word"),
            meter: Meter::new(T::NAME),
            run: |caller, given| {
                Box::pin(async move {
                    let _place = (!T::ALWAYS_ADMITTED)
                        .then(|| AT_WORK.try_acquire())
                        .transpose()
                        .map_err(overloaded)?;
                    let reply = arguments::parse::<T>(given)?.call(caller).await?;
                    Ok(serde_json::to_string(&reply).expect("results are plain data"))
                })
            },
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = &Declared> {
        self.0.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Declared> {
        self.iter().find(|tool| tool.name.as_str() == name)
    }
}

impl Declared {
    /// The result or the failure, as JSON.
    pub(crate) async fn call(&self, caller: &Caller, mut given: JsonObject) -> Result<String, String> {
        let caller = caller.clone().using(self.name);
        let id = |argument| given.get(argument).and_then(Value::as_str).unwrap_or_default();
        let (task, chat, repo) =
            (id("worktreeId").parse().ok(), id("chatId").parse().ok(), id("repoId").parse().ok());
        let mut traced = Traced(&caller, Call { tool: Some(self.name), task, chat, repo, code: None });

        let outcome = async {
            self.scope.map_or(Ok(()), |scope| caller.require_scope(scope))?;
            arguments::tidy(&mut given, &self.definition.input_schema);
            let text = (self.run)(&caller, given).await?;
            if text.len() > MAX_RESULT {
                let message = format!("the result has {} bytes, and the limit is {MAX_RESULT}", text.len());
                return Err(Failure::new(Code::ResultTooLarge, message).hint("Ask for less at a time."));
            }
            Ok(text)
        };
        let span = tracing::info_span!("call", tool = self.name.as_str(), correlation = %caller.metadata.correlation);
        let (started, _in_flight) = (Instant::now(), InFlight::begin());
        let outcome = outcome.instrument(span.clone()).await;
        let (code, took) = (outcome.as_ref().err().map(|failure| failure.code), started.elapsed());
        tracing::debug!(parent: &span, code = code.map(tracing::field::display), seconds = took.as_secs_f64(), "answered");
        self.meter.record(code, took);
        traced.1.code = code;
        outcome.map_err(|failure| json!(failure).to_string())
    }
}

fn overloaded(_: tokio::sync::TryAcquireError) -> Failure {
    Failure::new(Code::Unavailable, format!("the server is at work on {MAX_AT_WORK} calls already"))
        .hint("Try again shortly. This call has had no effect.")
}

/// Traces when dropped, so that a call whose client hung up is in the log too.
struct Traced<'a>(&'a Caller, Call);

impl Drop for Traced<'_> {
    fn drop(&mut self) {
        self.0.trace(self.1);
    }
}
