//! What earlier releases stored, which every later one must open.
//!
//! `FREEZE=1 cargo test frozen` adds what is missing under `schemas/frozen`, and never changes what is there.

use std::{
    collections::BTreeSet,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use domain::Encoded;
use projections::{EachAggregate, Projected, each_aggregate};
use serde_json::{Value, json};
use testkit::TaskRef;

use super::{SCOPES, on_sqlite, publish, sqlite_shop, turn};

const HOW: &str = "run `FREEZE=1 cargo test frozen`";

fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("schemas/frozen").join(name);
    if freezing() {
        fs::create_dir_all(&folder).unwrap();
    }
    folder
}

fn freezing() -> bool {
    std::env::var_os("FREEZE").is_some()
}

/// Later releases may add fields, but must keep all that was there.
#[track_caller]
fn assert_keeps(now: &Value, frozen: &Value, path: &str) {
    match frozen {
        Value::Object(fields) => {
            fields
                .iter()
                .for_each(|(name, value)| assert_keeps(&now[name], value, &format!("{path}.{name}")));
        }
        Value::Array(items) => {
            assert_eq!(now.as_array().map(Vec::len), Some(items.len()), "{path}");
            items.iter().enumerate().for_each(|(index, item)| assert_keeps(&now[index], item, path));
        }
        _ => assert_eq!(now, frozen, "{path}"),
    }
}

/// A value with every field that the schema allows.
fn sample(schema: &Value) -> Value {
    let first = |list: &Value, null: &dyn Fn(&Value) -> bool| {
        list.as_array()?.iter().find(|each| !null(each)).cloned()
    };
    if let Some(variant) =
        ["oneOf", "anyOf"].iter().find_map(|key| first(&schema[key], &|each| each["type"] == "null"))
    {
        return sample(&variant);
    }
    if let Some(value) = schema.get("const").cloned().or(first(&schema["enum"], &Value::is_null)) {
        return value;
    }
    let kind = first(&schema["type"], &|kind| kind == "null").unwrap_or(schema["type"].clone());
    let pattern = schema["pattern"].as_str().and_then(|pattern| pattern[1..].split_once('['));
    match (kind.as_str().unwrap(), schema["format"].as_str(), pattern) {
        ("object", ..) => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            Value::Object(fields.map(|(name, field)| (name.clone(), sample(field))).collect())
        }
        ("array", ..) => match schema["prefixItems"].as_array() {
            Some(items) => items.iter().map(sample).collect(),
            None => json!([sample(&schema["items"])]),
        },
        ("boolean", ..) => json!(true),
        ("string", Some("date-time"), _) => json!("2027-01-02T03:04:05.678Z"),
        ("string", Some("uuid"), _) => json!(uuid::Uuid::from_u128(1)),
        ("string", _, Some((_, digits))) if digits.starts_with("0-9a-f]") => json!("0f".repeat(32)),
        ("string", _, Some((prefix, _))) => json!(format!("{prefix}sample")),
        ("string", ..) => json!("Caf\u{e9} \"text\"\n"),
        _ => json!(1),
    }
}

fn line(Encoded { kind, version, data, text }: Encoded) -> Value {
    let parse = |json: String| serde_json::from_str::<Value>(&json).unwrap();
    let mut line = json!({ "type": kind, "version": version, "data": parse(data) });
    text.into_iter().for_each(|text| line["text"] = parse(text));
    line
}

/// The categories that have been checked.
#[derive(Default)]
struct Samples(BTreeSet<PathBuf>);

impl EachAggregate for Samples {
    fn visit<A: Projected>(&mut self) {
        let path = folder("events").join(A::CATEGORY).with_extension("jsonl");
        let lines = fs::read_to_string(&path).unwrap_or_default();
        let frozen: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        for was in &frozen {
            let (kind, version) =
                (was["type"].as_str().unwrap().to_owned(), was["version"].as_u64().unwrap() as u32);
            let stored = Encoded {
                kind,
                version,
                data: was["data"].to_string(),
                text: was.get("text").map(Value::to_string),
            };
            let now = line(Encoded::new(&stored.decode::<A::Event>().unwrap()));
            // An earlier version is upcast, so it is written back in another form.
            if now["version"] == version {
                assert_keeps(&now, was, &stored.kind);
            }
            Encoded { text: None, ..stored }.decode::<A::Event>().expect("it reads without its text");
        }

        let settings =
            schemars::generate::SchemaSettings::draft2020_12().with(|all| all.inline_subschemas = true);
        let schema = settings.into_generator().into_root_schema_for::<A::Event>().to_value();
        for variant in schema["oneOf"].as_array().unwrap().iter().map(sample) {
            let event: A::Event =
                serde_json::from_value(variant.clone()).unwrap_or_else(|error| panic!("{variant}: {error}"));
            let now = line(Encoded::new(&event));
            if !frozen.iter().any(|was| was["type"] == now["type"] && was["version"] == now["version"]) {
                assert!(freezing(), "{} has no frozen sample; {HOW}", now["type"]);
                writeln!(fs::File::options().create(true).append(true).open(&path).unwrap(), "{now}")
                    .unwrap();
            }
        }
        self.0.insert(path);
    }
}

#[test]
fn every_event_has_a_frozen_sample_and_every_sample_still_reads() {
    let mut samples = Samples::default();
    each_aggregate(&mut samples);
    let files = fs::read_dir(folder("events")).unwrap().map(|file| file.unwrap().path());
    assert_eq!(files.collect::<BTreeSet<_>>(), samples.0, "no kind of stream may be dropped");
}

/// Writes a store with a little of everything, and beside it what some commands answered.
async fn freeze(file: &Path) {
    let mut shop = sqlite_shop().await;
    shop.rivetd.json(&["repo", "set", "shop", "--no-checks"]).await;
    shop.client = shop.rivetd.client(&SCOPES).await;
    shop.rivetd.json(&["member", "add", "dev@example.com"]).await;
    let task = shop.run_task("Add a caf\u{e9}\n#!\ntool Bash 'echo open > cafe.txt'; say Added.").await;
    turn(&shop, &task, "say Checked.").await;
    let fork: TaskRef =
        shop.client.call("fork_task", json!({ "worktreeId": task.id, "turn": 1 })).await.into();
    super::merge(&shop, &task, &publish(&shop, &task, "Add a caf\u{e9}").await).await;
    let erased = shop.run_task("say Private.").await;
    shop.rivetd.json(&["audit", "erase", &erased.id]).await;
    shop.rivetd.stop();

    let questions = [
        &["audit", "checkpoint"][..],
        &["member", "list"],
        &["task", "list", "--archived"],
        &["task", "show", &task.id],
        &["task", "tail", "--no-follow", &fork.id],
        &["history", &task.id],
        &["history", &task.id, "--as-of", "9999-01-01"],
        &["stats", "--by", "day,repo,member,agent"],
        &["search", "cafe"],
    ];
    let mut answers = String::new();
    for args in questions {
        let mut answer = shop.rivetd.json(args).await;
        answer.as_object_mut().unwrap().shift_remove("others");
        answers += &format!("{}\n", json!({ "args": args, "answer": answer }));
    }
    shop.rivetd.json(&["backup", file.to_str().unwrap()]).await;
    fs::write(file.with_extension("jsonl"), answers).unwrap();
}

#[tokio::test]
async fn every_frozen_store_opens_and_answers_as_it_did() {
    let own = folder("stores").join(concat!(env!("CARGO_PKG_VERSION"), ".db"));
    if freezing() && !own.exists() {
        freeze(&own).await;
    }
    assert!(own.exists(), "this release has no frozen store; {HOW}");
    let files = fs::read_dir(folder("stores")).unwrap().map(|file| file.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "db")) {
        let (opened, imported) = (on_sqlite(), testkit::Rivetd::default());
        fs::copy(&file, opened.data().join("rivetd.db")).unwrap();
        let export = opened.run(&["audit", "export"]).await.stdout;
        imported.json(&["audit", "import", &super::file(&imported, "log.jsonl", export)]).await;
        for line in fs::read_to_string(file.with_extension("jsonl")).unwrap().lines() {
            let asked: Value = serde_json::from_str(line).unwrap();
            let args: Vec<_> = asked["args"].as_array().unwrap().iter().flat_map(Value::as_str).collect();
            for rivetd in [&opened, &imported] {
                assert_keeps(&rivetd.json(&args).await, &asked["answer"], &format!("{args:?}"));
            }
        }
    }
}
