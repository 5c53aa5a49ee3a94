//! An agent on the scripted model, behind `rivetd agent --rpc`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use testkit::agents::{AgentKind, TestAgent};
use testkit::model::{Model, Step, script};

use crate::agent::desk::{Desk, Talk};

pub struct Rig {
    pub kind: AgentKind,
    pub desk: Desk,
    pub agent: TestAgent,
    pub model: Model,
}

/// The events of one turn.
#[derive(Debug)]
pub struct Turn(pub Vec<Value>);

impl Rig {
    /// `settings` go into the provider's table, and may open others.
    pub fn new(kind: AgentKind, settings: &str) -> Option<Self> {
        let model = Model::start();
        let agent = kind.set_up(&model)?;
        let config = agent.config().replacen("\n\n", &format!("\n{settings}\n"), 1);
        let desk = Desk::configured(&config);
        let git = std::process::Command::new("git").args(["init", "-q"]).arg(desk.path("work")).status();
        assert!(git.unwrap().success());
        Some(Self { kind, desk, agent, model })
    }

    /// Starts the one named session, or continues it.
    pub fn talk(&self, args: &[&str]) -> Talk {
        self.desk.talk(&[&["chat", "--rpc", "--provider", self.agent.name], args].concat())
    }

    /// Paths start at the working directory.
    pub fn put(&self, path: impl AsRef<Path>, content: impl ToString) {
        let path = self.desk.path("work").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    pub fn get(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.desk.path("work").join(path)).ok()
    }
}

impl Turn {
    /// Plays steps, allowing the prompts that hold the word "welcome" and denying the rest.
    pub async fn play(talk: &mut Talk, steps: impl IntoIterator<Item = Step>) -> Self {
        talk.say(&script(steps)).await;
        Self::rest(talk).await
    }

    pub async fn rest(talk: &mut Talk) -> Self {
        let mut events = Vec::new();
        loop {
            let event = talk.next().await;
            match event["event"].as_str().unwrap() {
                "turn_ended" => return Self(events),
                "ask_user" => {
                    let allow = event["text"].as_str().unwrap().contains("welcome");
                    talk.send(json!({"type": "permission", "id": event["id"], "allow": allow})).await;
                }
                _ => {}
            }
            events.push(event);
        }
    }

    /// One field of each event of this name.
    pub fn all(&self, event: &str, field: &str) -> Vec<&Value> {
        self.0.iter().filter(|line| line["event"] == event).map(|line| &line[field]).collect()
    }

    pub fn texts(&self, event: &str) -> Vec<&str> {
        self.all(event, "text").into_iter().filter_map(Value::as_str).collect()
    }

    pub fn outcome(&self, field: &str) -> &Value {
        self.all("turn_outcome", field)[0]
    }

    #[track_caller]
    pub fn ended(&self, outcome: &str) -> &Self {
        assert_eq!(self.outcome("outcome"), outcome, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn answered(&self, text: &str) -> &Self {
        assert_eq!(self.ended("done").texts("text_delta").concat(), text, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn used(&self, model_calls: u64) -> &Self {
        use testkit::model::{INPUT_TOKENS, OUTPUT_TOKENS};
        let used = json!([self.outcome("input_tokens"), self.outcome("output_tokens")]);
        assert_eq!(used, json!([model_calls * INPUT_TOKENS, model_calls * OUTPUT_TOKENS]), "{self:#?}");
        self
    }
}
