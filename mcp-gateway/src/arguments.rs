//! From the JSON that a model wrote to a tool's type.

use domain::Failure;
use rmcp::model::JsonObject;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Errors quote what was given, which may be a whole prompt.
const MAX_ERROR: usize = 600;

/// Drops nulls, and accepts `5.0` for an integer and any letter case for a choice.
pub fn tidy(given: &mut JsonObject, schema: &JsonObject) {
    given.retain(|_, value| !value.is_null());
    for (name, value) in given {
        tidy_value(value, schema.get("properties").map_or(&Value::Null, |all| &all[name.as_str()]));
    }
}

fn tidy_value(value: &mut Value, schema: &Value) {
    let Some(described) = schema.as_object() else { return };
    match value {
        Value::Object(inner) => tidy(inner, described),
        Value::Array(items) => items.iter_mut().for_each(|item| tidy_value(item, &schema["items"])),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0) {
                *number = (whole as i64).into();
            }
        }
        Value::String(text) => {
            let mut choices = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
            if let Some(choice) = choices.find(|choice| choice.eq_ignore_ascii_case(text.trim())) {
                *text = choice.into();
            }
        }
        _ => {}
    }
}

pub fn parse<T: DeserializeOwned>(given: JsonObject) -> Result<T, Failure> {
    serde_path_to_error::deserialize(Value::Object(given)).map_err(|error| {
        let mut message = error.to_string();
        message.truncate(message.floor_char_boundary(MAX_ERROR));
        Failure::invalid(message)
    })
}
