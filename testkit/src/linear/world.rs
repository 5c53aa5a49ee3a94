//! The workspace: objects that refer to each other by `...Id`, as Linear's do.

use chrono::{SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};
use uuid::Uuid;

/// At first it has the teams `ENG` and `OPS`, the people `Dev`, [`Self::KEY_OWNER`] and [`Self::APP`], and the
/// labels `Bug` and `Agent`.
pub struct World {
    objects: Vec<Value>,
    last_change: chrono::DateTime<Utc>,
    pub(super) deliveries: Vec<Value>,
}

/// The fields that hold an id, and what it must be the id of.
const REFERENCES: [(&str, &str); 7] = [
    ("teamId", "Team"),
    ("stateId", "WorkflowState"),
    ("assigneeId", "User"),
    ("delegateId", "User"),
    ("projectId", "Project"),
    ("parentId", "Issue"),
    ("issueId", "Issue"),
];

impl Default for World {
    fn default() -> Self {
        let mut world = Self { objects: vec![], last_change: Utc::now(), deliveries: vec![] };
        world.add_team("ENG", "In Review");
        world.add_team("OPS", "Rolling Out");
        for name in ["Dev", Self::KEY_OWNER, Self::APP] {
            let email = format!("{}@example.com", name.to_lowercase());
            world.add("User", json!({ "name": name, "email": email, "organization": { "name": "Shop" } }));
        }
        for name in ["Bug", "Agent"] {
            world.add("IssueLabel", json!({ "name": name }));
        }
        world
    }
}

impl World {
    pub const KEY_OWNER: &str = "Admin";
    pub const APP: &str = "Bot";

    /// With the usual states, and one of its own.
    pub fn add_team(&mut self, key: &str, own_state: &str) {
        let team = self.add("Team", json!({ "key": key, "name": format!("Team {key}") }))["id"].clone();
        let states = [
            ("Todo", "unstarted"),
            ("Done", "completed"),
            ("In Progress", "started"),
            ("Canceled", "canceled"),
            ("Duplicate", "duplicate"),
            (own_state, "started"),
        ];
        for (position, (name, kind)) in states.into_iter().enumerate() {
            self.add(
                "WorkflowState",
                json!({ "teamId": team, "name": name, "type": kind, "position": position as f64 }),
            );
        }
    }

    pub fn add_project(&mut self, name: &str, team: &str, status: &str) -> Value {
        let (status, teams) = (json!({ "name": status, "type": status }), [self.id(team)]);
        self.add("Project", json!({ "name": name, "description": "", "status": status, "teamIds": teams }))
    }

    /// A person files an issue. `fields` are those of `IssueCreateInput`.
    pub fn add_issue(&mut self, team: &str, mut fields: Value) -> Value {
        fields["teamId"] = self.id(team);
        self.create_issue(fields, "Dev").unwrap()
    }

    pub fn add_comment(&mut self, issue: &str, body: &str) -> Value {
        self.create_comment(json!({ "issueId": issue, "body": body }), "Dev").unwrap()
    }

    /// A person changes an issue or a comment.
    pub fn change(&mut self, id: &str, fields: Value) -> Value {
        self.update(self.get(id), fields).unwrap()
    }

    pub fn remove(&mut self, id: &str) {
        let object = self.get(id);
        self.objects.retain(|other| other["id"] != object["id"]);
        self.notify("remove", &object, Value::Null);
    }

    /// By id, identifier, key or name.
    pub fn get(&self, key: &str) -> Value {
        let is =
            |object: &&Value| ["id", "identifier", "key", "name"].iter().any(|field| object[field] == key);
        self.objects.iter().find(is).unwrap_or_else(|| panic!("the workspace has no {key}")).clone()
    }

    pub fn id(&self, key: &str) -> Value {
        self.get(key)["id"].take()
    }

    pub fn state(&self, team: &str, name: &str) -> Value {
        let states = self.referring("WorkflowState", "teamId", &self.id(team));
        states.iter().find(|state| state["name"] == name).unwrap()["id"].clone()
    }

    /// Oldest first.
    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.referring(kind, "kind", &json!(kind))
    }

    pub fn field(&self, object: &Value, name: &str) -> Value {
        let by_id =
            |id: &Value| self.objects.iter().find(|other| other["id"] == *id).cloned().unwrap_or_default();
        let listed = |ids: &str| object[ids].as_array().into_iter().flatten().map(by_id).collect();
        match name {
            "labels" => listed("labelIds"),
            "teams" | "accessibleTeams" => listed("teamIds"),
            "states" => self.referring("WorkflowState", "teamId", &object["id"]).into(),
            "comments" => self.referring("Comment", "issueId", &object["id"]).into(),
            "attachments" => self.referring("Attachment", "issueId", &object["id"]).into(),
            "children" => self.referring("Issue", "parentId", &object["id"]).into(),
            _ => object
                .get(name)
                .cloned()
                .or_else(|| object.get(format!("{name}Id")).map(by_id))
                .unwrap_or_default(),
        }
    }

    pub(super) fn root(&mut self, name: &str, arguments: &Value, actor: &str) -> Result<Value, String> {
        let input = arguments["input"].clone();
        Ok(match name {
            "viewer" => self.get(actor),
            "teams" => self.all("Team").into(),
            "projects" => self.all("Project").into(),
            "issues" => self.all("Issue").into(),
            "users" => self.all("User").into(),
            "issue" => self.find("Issue", &arguments["id"])?,
            "comment" => self.find("Comment", &arguments["id"])?,
            "issueCreate" => json!({ "success": true, "issue": self.create_issue(input, actor)? }),
            "issueUpdate" => {
                json!({ "success": true, "issue": self.update(self.find("Issue", &arguments["id"])?, input)? })
            }
            "commentCreate" => json!({ "success": true, "comment": self.create_comment(input, actor)? }),
            "attachmentCreate" => {
                let input = self.checked(input)?;
                self.objects
                    .retain(|other| other["issueId"] != input["issueId"] || other["url"] != input["url"]);
                json!({ "success": true, "attachment": self.add("Attachment", input) })
            }
            _ => panic!("the stand-in does not know {name}"),
        })
    }

    fn create_issue(&mut self, input: Value, actor: &str) -> Result<Value, String> {
        let input = self.checked(input)?;
        let team = self.find("Team", &input["teamId"])?;
        let (key, number) =
            (team["key"].as_str().unwrap(), self.referring("Issue", "teamId", &team["id"]).len() + 1);
        let mut issue = json!({
            "number": number as f64, "identifier": format!("{key}-{number}"), "priority": 0.0, "labelIds": [],
            "url": format!("https://linear.example.com/shop/issue/{key}-{number}"),
            "stateId": self.state(key, "Todo"), "creatorId": self.id(actor),
        });
        issue.as_object_mut().unwrap().extend(input.as_object().unwrap().clone());
        let issue = self.add("Issue", issue);
        self.notify("create", &issue, Value::Null);
        Ok(issue)
    }

    fn create_comment(&mut self, input: Value, actor: &str) -> Result<Value, String> {
        let mut comment = self.checked(input)?;
        comment["userId"] = self.id(actor);
        let comment = self.add("Comment", comment);
        self.notify("create", &comment, Value::Null);
        Ok(comment)
    }

    fn update(&mut self, mut object: Value, input: Value) -> Result<Value, String> {
        let (mut input, mut before) = (self.checked(input)?, json!({}));
        input["updatedAt"] = self.tick();
        for (name, value) in input.as_object().unwrap() {
            before[name] = std::mem::replace(&mut object[name], value.clone());
        }
        if self.field(&object, "state")["teamId"] != *object.get("teamId").unwrap_or(&Value::Null) {
            return Err("Discrepancy between issue team and state".into());
        }
        *self.objects.iter_mut().find(|other| other["id"] == object["id"]).unwrap() = object.clone();
        self.notify("update", &object, before);
        Ok(object)
    }

    /// With identifiers turned into ids.
    fn checked(&self, mut input: Value) -> Result<Value, String> {
        if let Some(id) = input.get("id") {
            let parsed = Uuid::try_parse(id.as_str().unwrap()).ok();
            parsed.filter(|id| id.get_version_num() == 4).ok_or("Argument Validation Error: id")?;
            if self.objects.iter().any(|other| other["id"] == *id) {
                return Err("conflict on insert".into());
            }
        }
        for (field, kind) in REFERENCES {
            if let Some(id) = input.get_mut(field).filter(|id| !id.is_null()) {
                *id = self.find(kind, id)?["id"].take();
            }
        }
        for id in input["labelIds"].as_array().into_iter().flatten() {
            self.find("IssueLabel", id)?;
        }
        if let Some(priority) = input.get_mut("priority") {
            *priority = json!(priority.as_f64());
        }
        Ok(input)
    }

    fn add(&mut self, kind: &str, mut object: Value) -> Value {
        let (id, now) = (object.get("id").cloned().unwrap_or(json!(Uuid::new_v4())), self.tick());
        let url = format!("https://linear.example.com/shop/{}", id.as_str().unwrap());
        object.as_object_mut().unwrap().entry("url").or_insert(json!(url));
        (object["kind"], object["id"], object["createdAt"], object["updatedAt"]) =
            (json!(kind), id, now.clone(), now);
        self.objects.push(object.clone());
        object
    }

    fn notify(&mut self, action: &str, object: &Value, before: Value) {
        let mut data = object.clone();
        for name in ["team", "labels", "assignee", "delegate", "user"] {
            data[name] = self.field(object, name);
        }
        self.deliveries
            .push(json!({ "action": action, "type": object["kind"], "data": data, "updatedFrom": before }));
    }

    fn find(&self, kind: &str, key: &Value) -> Result<Value, String> {
        let is = |object: &&Value| {
            object["kind"] == kind && (object["id"] == *key || object["identifier"] == *key)
        };
        self.objects.iter().find(is).cloned().ok_or_else(|| format!("Entity not found: {kind}"))
    }

    fn referring(&self, kind: &str, field: &str, id: &Value) -> Vec<Value> {
        self.objects.iter().filter(|object| object["kind"] == kind && object[field] == *id).cloned().collect()
    }

    /// No two changes have the same time.
    fn tick(&mut self) -> Value {
        self.last_change = Utc::now().max(self.last_change + TimeDelta::milliseconds(1));
        json!(self.last_change.to_rfc3339_opts(SecondsFormat::Millis, true))
    }
}
