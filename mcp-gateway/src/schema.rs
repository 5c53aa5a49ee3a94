//! JSON Schemas in the plain form that every MCP client takes: no references, unions, nulls or formats.

use rmcp::model::JsonObject;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

pub fn of_arguments<T: JsonSchema>() -> JsonObject {
    let mut schema = portable::<T>(SchemaSettings::draft2020_12().for_deserialize());
    schema.entry("properties").or_insert(json!({}));
    schema
}

pub fn of_reply<T: JsonSchema>() -> JsonObject {
    portable::<T>(SchemaSettings::draft2020_12().for_serialize())
}

fn portable<T: JsonSchema>(mut settings: SchemaSettings) -> JsonObject {
    (settings.inline_subschemas, settings.meta_schema) = (true, None);
    let schema =
        settings.with_transform(RecursiveTransform(simplify)).into_generator().into_root_schema_for::<T>();
    schema.as_object().cloned().unwrap_or_default()
}

fn simplify(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    let is_null = |variant: &Value| variant["type"] == "null";

    // An optional value, or an enum whose variants have doc comments.
    while let Some(Value::Array(mut variants)) =
        schema.shift_remove("anyOf").or_else(|| schema.shift_remove("oneOf"))
    {
        variants.retain(|variant| !is_null(variant));
        if let [Value::Object(only)] = &variants[..] {
            only.iter().for_each(|(key, value)| _ = schema.entry(key).or_insert(value.clone()));
        } else {
            let choices = variants.iter().flat_map(|variant| match (&variant["enum"], &variant["const"]) {
                (Value::Array(choices), _) => choices.clone(),
                (_, choice @ Value::String(_)) => vec![choice.clone()],
                _ => panic!("a tool's type holds a union, which some clients refuse: {variant}"),
            });
            schema.extend([("type".into(), json!("string")), ("enum".into(), choices.collect())]);
        }
    }
    if let Some(Value::Array(types)) = schema.get("type") {
        schema.insert("type".into(), types.iter().find(|kind| *kind != "null").cloned().unwrap_or_default());
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    schema.retain(|key, value| !matches!(key.as_str(), "title" | "format" | "pattern") && !value.is_null());
}
