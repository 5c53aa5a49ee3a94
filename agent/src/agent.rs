//! The seam that every front end sits behind: requests in, events out, whichever provider does the work.
//!
//! Invariant: every accepted message is followed by a `TurnOutcome` that covers it, and by then the processes
//! of that turn are gone and its prompts are closed.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use crate::process::Family;
use crate::{
    AgentEvent, Context, Conversation, Ending, Error, Options, Outcome, PromptRef, Provider, Request, Result,
    Steering, TurnOutcome, providers, wire,
};

/// How long a provider may take to end a cancelled turn by itself.
const CANCEL_GRACE: Duration = Duration::from_secs(2);
const START_LIMIT: Duration = Duration::from_secs(120);
const DEFAULT_SILENCE_SECONDS: u64 = 30 * 60;
const STOPPED: &str = "the session was stopped while a turn was running";

/// A running agent. Its provider starts with the first message.
///
/// Dropping `input` lets the accepted messages finish, with their prompts denied; `events` then closes.
pub struct Agent {
    pub input: mpsc::Sender<Request>,
    pub events: mpsc::Receiver<AgentEvent>,
}

impl Agent {
    /// Starts an agent on the current tokio runtime.
    pub fn spawn(options: Options) -> Self {
        Self::with_provider(providers::of(options.kind), options)
    }

    /// Starts an agent on a provider that the host has set up itself.
    pub fn with_provider(provider: Arc<dyn Provider>, options: Options) -> Self {
        Self::in_family(provider, options, Family::new())
    }

    pub(crate) fn in_family(provider: Arc<dyn Provider>, options: Options, family: Family) -> Self {
        let (input, requests) = mpsc::channel(64);
        let (emit, events) = mpsc::channel(256);
        let (abandon, abandoned) = mpsc::unbounded_channel();
        let context = Context::new(options, family, emit, abandon);
        let steering = Arc::<Steering>::default();
        let inbox = Inbox {
            context: context.clone(),
            steering: steering.clone(),
            requests,
            abandoned,
            open: true,
            finishing: false,
            stop: Stop::No,
        };
        tokio::spawn(Driver { provider, conversation: None, context, steering }.run(inbox));
        Self { input, events }
    }
}

/// Runs one turn after another.
struct Driver {
    provider: Arc<dyn Provider>,
    conversation: Option<Box<dyn Conversation>>,
    context: Context,
    steering: Arc<Steering>,
}

impl Driver {
    async fn run(mut self, mut inbox: Inbox) {
        while inbox.stop == Stop::No {
            if let Some(text) = self.steering.try_next() {
                self.turn(text, &mut inbox).await;
            } else if !inbox.finishing {
                let input = inbox.receive().await;
                inbox.handle(input, false).await;
            } else {
                break;
            }
        }
        self.end_conversation().await;
    }

    async fn turn(&mut self, text: String, inbox: &mut Inbox) {
        let context = self.context.clone();
        context.begin_turn();
        context.emit(AgentEvent::TurnStarted).await;
        let result = {
            let mut work = pin!(self.work(text));
            let mut overdue = pin!(overdue(&context));
            loop {
                tokio::select! {
                    biased;
                    input = inbox.receive() => inbox.handle(input, true).await,
                    error = &mut overdue => break Err(error),
                    result = &mut work => break result,
                }
            }
        };

        context.close_prompts(None).await;
        match result {
            Ok(_) => context.family().end_turn().await,
            Err(_) => self.end_conversation().await,
        }
        let (outcome, message) = match result {
            _ if inbox.stop == Stop::MidTurn => (Outcome::Error, STOPPED.to_owned()),
            _ if context.is_cancelled() => (Outcome::Cancelled, String::new()),
            Ok(Ending::Cancelled) => (Outcome::Cancelled, String::new()),
            Ok(Ending::Done) => (Outcome::Done, String::new()),
            Ok(Ending::Limit(why)) => (Outcome::Limit, why),
            Ok(Ending::Error(why)) => (Outcome::Error, why),
            Err(error) => (Outcome::Error, error.to_string()),
        };
        if outcome == Outcome::Error {
            context.emit(AgentEvent::Error { text: message.clone() }).await;
        }
        let (usage, last_message) = (context.take_usage(), self.steering.end_turn());
        context.emit(AgentEvent::TurnOutcome(TurnOutcome { outcome, message, usage, last_message })).await;
        context.emit(AgentEvent::TurnEnded).await;
    }

    async fn work(&mut self, text: String) -> Result<Ending> {
        if text.trim().is_empty() {
            return Ok(Ending::Error("the message is empty".into()));
        }
        let cwd = &self.context.options().cwd;
        if !cwd.is_dir() {
            return Err(Error::new(format!("the working directory {} is gone", cwd.display())));
        }
        if self.context.family().lost_a_leader() {
            self.end_conversation().await;
        }
        let conversation = match &mut self.conversation {
            Some(conversation) => conversation,
            None => {
                let name = &self.context.options().provider;
                let started = tokio::select! {
                    biased;
                    () = self.context.cancelled() => return Err(Error::new("cancelled")),
                    started = self.provider.start(self.context.clone()) => started,
                    // A start may have to ask a person.
                    () = self.context.silent_for(START_LIMIT) => {
                        Err(Error::new(format!("{name} was not ready after {START_LIMIT:?}")))
                    }
                };
                let started = started.inspect_err(|_| self.context.unheard().keep(&text))?;
                self.context.family().spare_the_living().await;
                self.conversation.insert(started)
            }
        };
        if self.context.is_cancelled() {
            return Ok(Ending::Cancelled);
        }
        conversation.turn(self.context.unheard().put_before(text), &self.steering).await
    }

    async fn end_conversation(&mut self) {
        self.conversation = None;
        self.context.family().end_all().await;
    }
}

/// Resolves when a turn has to be cut short.
async fn overdue(context: &Context) -> Error {
    let options = context.options();
    let seconds = options.config.max_silence_seconds.unwrap_or(DEFAULT_SILENCE_SECONDS);
    let ignored_cancel = async {
        context.cancelled().await;
        tokio::time::sleep(CANCEL_GRACE).await;
    };
    tokio::select! {
        () = ignored_cancel => Error::new("cancelled"),
        () = context.silent_for(Duration::from_secs(seconds)), if seconds > 0 => Error::new(format!(
            "{0} said nothing for {seconds} s and was stopped (see `max_silence_seconds` under [providers.{0}])",
            options.provider
        )),
    }
}

/// Takes requests, during turns and between them.
struct Inbox {
    context: Context,
    steering: Arc<Steering>,
    requests: mpsc::Receiver<Request>,
    abandoned: mpsc::UnboundedReceiver<u64>,
    open: bool,
    /// Whether the agent ends once it has no message left.
    finishing: bool,
    stop: Stop,
}

#[derive(PartialEq)]
enum Stop {
    No,
    Quietly,
    MidTurn,
}

enum Input {
    Request(Request),
    Abandoned(u64),
    Closed,
}

impl Inbox {
    async fn receive(&mut self) -> Input {
        tokio::select! {
            biased;
            Some(id) = self.abandoned.recv() => Input::Abandoned(id),
            request = self.requests.recv(), if self.open => request.map_or(Input::Closed, Input::Request),
        }
    }

    async fn handle(&mut self, input: Input, busy: bool) {
        match input {
            Input::Request(request) => self.request(request, busy).await,
            Input::Abandoned(id) => drop(self.context.close_prompt(&PromptRef::Id(id), None).await),
            Input::Closed => {
                self.open = false;
                self.request(Request::Finish, busy).await;
            }
        }
    }

    async fn request(&mut self, request: Request, busy: bool) {
        let context = &self.context;
        match request {
            Request::UserMessage { text, id } => {
                let id = id.unwrap_or_else(wire::new_message_id);
                context.emit(AgentEvent::MessageAccepted { id: id.clone(), text: text.clone() }).await;
                self.steering.push(id, text);
            }
            Request::Permission { id, allow, always } => match context.close_prompt(&id, Some(allow)).await {
                Some(prompt) => context.allow_always(prompt.command.filter(|_| allow && always)),
                None => context.emit(not_open(&id)).await,
            },
            Request::Allow { commands } => context.allow_always(commands),
            Request::Cancel if busy => self.cancel().await,
            Request::Cancel => {}
            Request::Finish => {
                self.finishing = true;
                context.nobody_answers().await;
            }
            Request::Shutdown => {
                self.open = false;
                self.stop = if busy && !context.is_cancelled() { Stop::MidTurn } else { Stop::Quietly };
                self.cancel().await;
            }
            Request::Resume { .. } => {
                context.emit(AgentEvent::Error { text: "only a detached session can resume".into() }).await;
            }
        }
    }

    async fn cancel(&self) {
        self.steering.drop_waiting();
        self.context.cancel();
        self.context.close_prompts(None).await;
    }
}

pub(crate) fn not_open(id: &PromptRef) -> AgentEvent {
    AgentEvent::Error { text: format!("no prompt with id {id} is open") }
}
