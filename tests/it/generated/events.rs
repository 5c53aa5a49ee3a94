use std::collections::BTreeMap;

use projections::{EachAggregate, Projected, each_aggregate};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

/// By stream category: for each event type, the schemas of its `data` and its `text`.
#[derive(Default)]
struct Schemas(BTreeMap<String, Value>);

fn inlined<T: schemars::JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

impl EachAggregate for Schemas {
    fn visit<A: Projected>(&mut self) {
        let whole = inlined::<A::Event>();
        let line = |variant: &Value| {
            let not_a_struct = || panic!("{}: every event must be a struct variant: {variant}", A::CATEGORY);
            let (kind, data) = variant["properties"]
                .as_object()
                .and_then(|one| one.iter().next())
                .unwrap_or_else(not_a_struct);
            let mut data = data.clone();
            assert_eq!(data["type"], "object", "{kind} must be a struct variant");
            let text = data
                .get_mut("properties")
                .and_then(Value::as_object_mut)
                .and_then(|fields| fields.shift_remove("text"));
            if let Some(Value::Array(names)) = data.get_mut("required") {
                names.retain(|name| name != "text");
            }

            let mut line =
                json!({ "title": kind, "properties": { "type": { "const": kind }, "data": data } });
            if let Some(text) = text {
                line["properties"]["text"] = text;
            }
            if let Some(description) = variant.get("description") {
                line["description"] = description.clone();
            }
            line
        };
        let events: Vec<_> = whole["oneOf"].as_array().unwrap().iter().map(line).collect();
        let title = format!("A line of an export, in a stream named {}-ID", A::CATEGORY);
        self.0.insert(
            A::CATEGORY.into(),
            json!({ "$schema": whole["$schema"], "title": title, "oneOf": events }),
        );
    }
}

fn schemas() -> BTreeMap<String, Value> {
    let mut schemas = Schemas::default();
    each_aggregate(&mut schemas);
    schemas.0
}

#[test]
fn the_event_schemas_are_current() {
    super::check_folder("schemas/events", &schemas());
    super::check("schemas/metadata.json", &format!("{:#}\n", inlined::<domain::Metadata>()));
}

fn holds_free_text(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => {
            let string = fields
                .get("type")
                .is_some_and(|kind| !kind.is_object() && kind.to_string().contains("string"));
            let bounded = ["pattern", "enum", "const", "format"].iter().any(|key| fields.contains_key(*key));
            (string && !bounded) || fields.values().any(holds_free_text)
        }
        Value::Array(items) => items.iter().any(holds_free_text),
        _ => false,
    }
}

#[test]
fn the_hashed_part_of_an_event_holds_no_free_text() {
    assert!(holds_free_text(&inlined::<domain::task::TaskText>()));
    assert!(!holds_free_text(&inlined::<domain::Metadata>()));
    for schema in schemas().values() {
        for event in schema["oneOf"].as_array().unwrap() {
            assert!(
                !holds_free_text(&event["properties"]["data"]),
                "{} has text outside `text`",
                event["title"]
            );
        }
    }
}
