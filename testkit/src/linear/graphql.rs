//! Running a document: selections, fragments, arguments, pages, and Linear's limit on complexity.

use apollo_compiler::ast::{self, Definition, Document, Field, OperationDefinition, Selection};
use serde_json::{Map, Value, json};

use super::{World, filter::matches};

const MAX_COMPLEXITY: f64 = 10_000.0;
const MAX_PAGE: u64 = 250;

pub struct Request<'a> {
    document: Document,
    variables: &'a Value,
}

impl<'a> Request<'a> {
    pub fn new(query: &str, variables: &'a Value) -> Self {
        Self { document: Document::parse(query, "request").unwrap(), variables }
    }

    pub fn name(&self) -> String {
        self.operation().name.as_ref().unwrap().to_string()
    }

    pub fn run(&self, world: &mut World, actor: &str) -> Result<Value, String> {
        let selections = Vec::from_iter(&self.operation().selection_set);
        if self.complexity(&selections) > MAX_COMPLEXITY {
            return Err("Query too complex".into());
        }
        let mut data = Map::new();
        for (field, inner) in self.fields(&selections) {
            let found = world.root(&field.name, &self.arguments(field), actor)?;
            data.insert(field.name.to_string(), self.complete(world, found, field, &inner)?);
        }
        Ok(data.into())
    }

    fn operation(&self) -> &OperationDefinition {
        self.document.definitions.iter().find_map(Definition::as_operation_definition).unwrap()
    }

    /// Each field once, with all that is selected of it anywhere.
    fn fields<'s>(&'s self, selections: &[&'s Selection]) -> Vec<(&'s Field, Vec<&'s Selection>)> {
        let mut fields: Vec<(&Field, Vec<&Selection>)> = vec![];
        let found = selections.iter().flat_map(|selection| match selection {
            Selection::Field(field) => vec![(&**field, Vec::from_iter(&field.selection_set))],
            Selection::InlineFragment(fragment) => self.fields(&Vec::from_iter(&fragment.selection_set)),
            Selection::FragmentSpread(spread) => {
                let mut fragments =
                    self.document.definitions.iter().filter_map(Definition::as_fragment_definition);
                let fragment = fragments.find(|fragment| fragment.name == spread.fragment_name).unwrap();
                self.fields(&Vec::from_iter(&fragment.selection_set))
            }
        });
        for (field, inner) in found {
            match fields.iter_mut().find(|(other, _)| other.name == field.name) {
                Some((_, all)) => all.extend(inner),
                None => fields.push((field, inner)),
            }
        }
        fields
    }

    fn arguments(&self, field: &Field) -> Value {
        let values = field.arguments.iter().map(|argument| {
            let value = match &*argument.value {
                ast::Value::Variable(name) => self.variables[name.as_str()].clone(),
                ast::Value::Enum(name) => json!(name.as_str()),
                literal => serde_json::from_str(&literal.to_string()).unwrap(),
            };
            (argument.name.to_string(), value)
        });
        Value::Object(values.collect())
    }

    /// A property costs a tenth and an object one, times the size of the page that it is in.
    fn complexity(&self, selections: &[&Selection]) -> f64 {
        let costs = self.fields(selections).into_iter().map(|(field, inner)| match &inner[..] {
            [] => 0.1,
            _ => self.arguments(field)["first"].as_f64().unwrap_or(1.0) * (1.0 + self.complexity(&inner)),
        });
        costs.sum()
    }

    fn complete(
        &self,
        world: &World,
        value: Value,
        field: &Field,
        inner: &[&Selection],
    ) -> Result<Value, String> {
        match value {
            Value::Array(items) if matches!(&*field.name, "nodes" | "edges") => {
                items.into_iter().map(|item| self.complete(world, item, field, inner)).collect()
            }
            Value::Array(items) => {
                self.complete(world, page(world, items, &self.arguments(field))?, field, inner)
            }
            Value::Object(_) => {
                let selected = self.fields(inner).into_iter().map(|(field, inner)| {
                    Ok((
                        field.name.to_string(),
                        self.complete(world, world.field(&value, &field.name), field, &inner)?,
                    ))
                });
                selected.collect::<Result<_, _>>().map(Value::Object)
            }
            scalar => Ok(scalar),
        }
    }
}

/// Newest first, as Linear has it.
fn page(world: &World, mut items: Vec<Value>, arguments: &Value) -> Result<Value, String> {
    let first = arguments["first"].as_u64().filter(|first| (1..=MAX_PAGE).contains(first));
    let first = first.ok_or("Argument Validation Error: first")? as usize;
    items.reverse();
    if !arguments["after"].is_null() {
        let last = items.iter().position(|item| item["id"] == arguments["after"]);
        items.drain(..=last.ok_or("after is not a valid pagination cursor identifier")?);
    }
    items.retain(|item| item["archivedAt"].is_null() || arguments["includeArchived"] == true);
    items.retain(|item| arguments["filter"].is_null() || matches(world, item, &arguments["filter"]));
    let more = items.len() > first;
    items.truncate(first);
    let edges = Vec::from_iter(items.iter().map(|item| json!({ "cursor": item["id"], "node": item })));
    Ok(json!({ "nodes": items, "edges": edges, "pageInfo": { "hasNextPage": more } }))
}
