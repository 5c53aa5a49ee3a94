//! Checking requests against the schema that Linear publishes.

use std::sync::OnceLock;

use apollo_compiler::{ExecutableDocument, Schema, request::coerce_variable_values, validation::Valid};
use serde_json::Value;

/// `None` without `LINEAR_SCHEMA`.
pub(super) fn load() -> Option<&'static Valid<Schema>> {
    static SCHEMA: OnceLock<Option<Valid<Schema>>> = OnceLock::new();
    let read = || {
        let path = std::env::var("LINEAR_SCHEMA").ok()?;
        let text =
            std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("LINEAR_SCHEMA={path}: {error}"));
        Some(Valid::assume_valid(Schema::parse(text, path).unwrap()))
    };
    SCHEMA.get_or_init(read).as_ref()
}

/// What the schema has against a document or its variables.
pub fn violation(query: &str, variables: &Value) -> Option<String> {
    let schema = load()?;
    let document = match ExecutableDocument::parse_and_validate(schema, query, "request") {
        Ok(document) => document,
        Err(invalid) => return Some(invalid.errors.to_string()),
    };
    let given = serde_json::from_value(variables.clone()).unwrap();
    let refusal = coerce_variable_values(schema, document.operations.get(None).unwrap(), &given).err()?;
    Some(format!("{} in {variables}", refusal.message()))
}
