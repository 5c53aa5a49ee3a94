//! Random histories, made by the real deciders and written straight to a store, so that the clock can be moved.

use std::sync::Arc;

use chrono::TimeDelta;
use commands::{
    App, Caller,
    admin::{members, organizations},
    mint,
    workers::{Downlink, Wake, offline},
};
use domain::{
    Aggregate, ChatId, Code, Encoded, Failure, Metadata, OrgId, RepoId, Sha, TaskId, Time, TokenId, UserId,
    Via, WorkerId,
    bus::End,
    calls::{self, Call, Calls, Counted},
    checkout::CheckoutCall,
    discussion::{self, Discussion},
    draft::{self, Draft, DraftText},
    member::Role,
    pull_request::{self, PullRequest},
    task::{ChatText, Ending, Event, Outcome, Task, TaskText, Usage},
    transcript::{self, Kind, Transcript},
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::Value;
use store::{Expected, Location, NewEvent, Priority, Store, Write};

pub struct World {
    pub owner: Caller,
    pub random: StdRng,
    pub tasks: Vec<TaskId>,
    pub users: [UserId; 2],
    pub tokens: [TokenId; 2],
    pub now: Time,
    /// Whether the clock is ever set back.
    pub jumps: bool,
    repos: [RepoId; 2],
}

struct NoWorkers;

#[async_trait::async_trait]
impl Downlink for NoWorkers {
    async fn ask(&self, _: OrgId, worker: WorkerId, _: CheckoutCall) -> Result<Value, Failure> {
        Err(offline(worker))
    }

    async fn wake(&self, _: Wake) {}

    async fn wake_all(&self) {}
}

pub async fn open(location: Location) -> App {
    App::new(
        Store::open(location, projections::projectors()).await.unwrap(),
        Arc::new(NoWorkers),
        Default::default(),
    )
}

impl World {
    /// An organisation of its own.
    pub async fn new(app: &App, seed: u64) -> Self {
        let org = organizations::create(app, &format!("world {seed}"), "owner@example.com").await.unwrap().id;
        let owner = organizations::operator(app, org, None).await.unwrap();
        Self {
            users: [owner.user, members::add(&owner, "dev@example.com", Role::Member).await.unwrap().id],
            tokens: [mint(), mint()],
            repos: [mint(), mint()],
            random: StdRng::seed_from_u64(seed),
            tasks: vec![],
            now: "2026-12-30T20:00:00Z".parse().unwrap(),
            jumps: false,
            owner,
        }
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items.choose(&mut self.random).unwrap().clone()
    }

    pub async fn export(&self) -> Vec<Value> {
        let file = tempfile::NamedTempFile::new().unwrap();
        self.owner.app.store.export(self.owner.org.as_str(), file.reopen().unwrap()).await.unwrap();
        std::fs::read_to_string(file)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Does one thing to one task, or tries to. Returns the task.
    pub async fn step(&mut self) -> TaskId {
        let minutes = if self.jumps { -200..400 } else { 0..200 };
        self.now += TimeDelta::minutes(self.random.random_range(minutes)) + TimeDelta::milliseconds(7);
        if self.tasks.is_empty() || self.random.random_ratio(1, 20) {
            return self.create().await;
        }
        let id = self.pick(&self.tasks.clone());
        let task: Task = self.owner.get(id).await.unwrap();
        let chat = self.pick(&task.chats);
        let (words, message) = (format!("words {}", self.random.random::<u16>()), mint());
        let said = || write::<Transcript>(id, transcript::Event::message(chat.id, message, &words));
        let decided = |events: Result<Vec<Event>, _>| write::<Task>(id, events.unwrap_or_default());
        let writes = match (self.random.random_range(0..20), &chat.run) {
            _ if task.erased => vec![self.trace(id, chat.id)],
            (0..8, None) if chat.due => vec![decided(task.claim(chat.id, mint()))],
            (0..8, None) => vec![decided(task.send(chat.id, message)), said()],
            (0..3, Some(run)) => {
                let entries = self.random.random_range(1..40);
                let entries = (0..entries)
                    .flat_map(|_| transcript::Event::output(chat.id, Kind::Assistant, None, &words));
                vec![decided(task.start_agent(chat.id, run.id)), write::<Transcript>(id, entries)]
            }
            (3..8, Some(run)) => {
                vec![decided(task.end_run(chat.id, run.id, self.end(chat.inbox.last().copied())))]
            }
            (8, _) => vec![decided(task.cancel(chat.id))],
            (9, _) => vec![decided(task.abandon())],
            (10, _) => vec![decided(if task.archived { task.restore() } else { task.archive() })],
            (11, _) => vec![decided(task.create_chat(mint(), self.agent(), self.chat_text(), message))],
            (12, _) => {
                let text = DraftText { title: words, ..DraftText::default() };
                vec![write::<Draft>(id, [draft::Event::DraftSaved { is_draft: false, text }])]
            }
            (13 | 14, _) => vec![self.pull_request(id, &task).await],
            (15, _) => {
                let (comment, author) = (uuid::Uuid::now_v7(), Some(self.users[0]));
                let posted =
                    discussion::Event::CommentPosted { comment, author, for_issue: true, text: words };
                vec![write::<Discussion>(id, [posted])]
            }
            _ => vec![self.trace(id, chat.id)],
        };
        self.append(writes).await;
        id
    }

    async fn create(&mut self) -> TaskId {
        let (id, chat, message) = (mint(), mint(), mint());
        let created = Event::TaskCreated {
            repo: self.pick(&self.repos.clone()),
            creator: self.pick(&self.users.clone()),
            worker: mint(),
            pinned: false,
            label: None,
            needs_approval: false,
            text: TaskText {
                title: "words".into(),
                branch: "words".into(),
                base_branch: Some("words".into()),
            },
        };
        let events =
            [created].into_iter().chain(Task::first_message(chat, self.agent(), self.chat_text(), message));
        let said = transcript::Event::message(chat, message, "words");
        self.append(vec![write::<Task>(id, events), write::<Transcript>(id, said)]).await;
        self.tasks.push(id);
        id
    }

    fn agent(&mut self) -> domain::Name {
        self.pick(&["claude", "codex"]).parse().unwrap()
    }

    fn model(&mut self) -> Option<String> {
        self.pick(&[None, Some("large words"), Some("small words")]).map(String::from)
    }

    fn chat_text(&mut self) -> ChatText {
        ChatText { title: "words".into(), model: self.model() }
    }

    fn end(&mut self, consumed: Option<domain::MessageId>) -> End {
        let [input_tokens, output_tokens, tool_calls] = [(); 3].map(|()| self.random.random_range(0..1000));
        let cost_micros = self.pick(&[None, None, Some(0), Some(1500)]);
        End {
            outcome: self.pick(&[Outcome::Done, Outcome::Limit, Outcome::Failed, Outcome::Cancelled]),
            consumed,
            usage: Usage { input_tokens, output_tokens, cost_micros, tool_calls },
            checkpoint: None,
            text: Ending { reason: Some("words".into()), model: self.model() },
        }
    }

    async fn pull_request(&mut self, id: TaskId, task: &Task) -> Part {
        use pull_request::{Event::*, Opening, State};

        let head: Sha = "a".repeat(40).parse().unwrap();
        let event = match self.owner.find::<PullRequest>(id).await.unwrap() {
            Some(pull) if pull.state == State::Open => {
                self.pick(&[PullRequestMerged { head, commit: None }, PullRequestClosed {}])
            }
            last => {
                let (number, text) = (last.map_or(1, |pull| pull.number + 1), Opening::default());
                PullRequestOpened {
                    repo: task.repo,
                    forge: Default::default(),
                    number,
                    head,
                    is_draft: false,
                    text,
                }
            }
        };
        write::<PullRequest>(id, [event])
    }

    fn trace(&mut self, task: TaskId, chat: ChatId) -> Part {
        let (task, chat) = self.pick(&[(Some(task), None), (None, Some(chat)), (None, None)]);
        let call = Call { task, chat, code: self.pick(&[None, Some(Code::NotFound)]), ..Call::default() };
        write::<Calls>(
            self.tokens[0],
            [calls::Event::CallsTraced { calls: vec![Counted { call, count: 1 }] }],
        )
    }

    async fn append(&mut self, parts: Vec<Part>) {
        let mut metadata = Metadata::new(Via::Mcp, uuid::Uuid::now_v7());
        // As in a real log, agents' output names no member.
        if parts.iter().flat_map(|(_, events)| events).all(|event| event.kind != "OutputRecorded") {
            metadata.user = Some(self.pick(&self.users.clone()));
            metadata.token = self.pick(&[None, Some(self.tokens[0]), Some(self.tokens[1])]);
        }
        let (time, metadata) = (self.now, serde_json::to_string(&metadata).unwrap());
        let new = |Encoded { kind, version, data, text }| NewEvent {
            id: uuid::Uuid::now_v7(),
            metadata: metadata.clone(),
            kind,
            version,
            time,
            data,
            text,
        };
        let write = |(stream, events): Part| Write {
            stream,
            expected: Expected::Any,
            events: events.into_iter().map(new).collect(),
        };
        let writes = parts.into_iter().map(write).collect();
        self.owner.app.store.append(self.owner.org.as_str(), writes, Priority::Command).await.unwrap();
    }
}

type Part = (String, Vec<Encoded>);

fn write<A: Aggregate>(id: A::Id, events: impl IntoIterator<Item = A::Event>) -> Part {
    (A::stream(id), events.into_iter().map(|event| Encoded::new(&event)).collect())
}
