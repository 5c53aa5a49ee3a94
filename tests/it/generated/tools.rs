use std::fmt::Write;

use mcp_gateway::{Declared, registry};
use serde_json::{Value, json};

#[test]
fn the_tool_schemas_are_current() {
    let files = registry().iter().map(|tool| (tool.definition.name.to_string(), json!(tool.definition)));
    super::check_folder("schemas/tools", &files.collect());
}

#[test]
fn every_schema_is_portable_and_every_argument_described() {
    for tool in registry().iter() {
        let (name, definition) = (&tool.definition.name, json!(tool.definition));
        for forbidden in
            ["\"$ref\"", "\"$schema\"", "\"oneOf\"", "\"anyOf\"", "\"null\"", "\"format\":\"", "\"type\":["]
        {
            assert!(!definition.to_string().contains(forbidden), "{name} has {forbidden}");
        }
        let input = &definition["inputSchema"];
        assert_eq!(
            [&input["type"], &input["additionalProperties"]],
            [&json!("object"), &json!(false)],
            "{name}"
        );
        assert_eq!(definition["outputSchema"]["type"], "object", "{name}");
        assert!(definition["description"].as_str().unwrap().len() > 20, "{name}");
        for (argument, schema) in input["properties"].as_object().unwrap() {
            assert!(schema["description"].is_string() && schema["type"].is_string(), "{name}: {argument}");
        }
    }
}

const INTRODUCTION: &str = "# Tools

<!-- Generated from the declarations in mcp-gateway/src/tools. To rewrite it: UPDATE=1 cargo test generated -->

A success is one JSON object, in `structuredContent` and again as text. A failure has `isError: true` and the text
`{\"code\", \"message\", \"hint\"?}`. A null argument counts as absent, and an absent value is left out of a result; `?` marks both.
Times are RFC 3339. No result exceeds 60,000 bytes: tools that page or truncate fit themselves under that.
[`schemas/tools`](../schemas/tools) has each tool's full schemas, and [MCP](mcp.md) the endpoint, scopes and limits.
";

#[test]
fn the_tool_reference_is_current() {
    let mut page = format!("{INTRODUCTION}\n| Tool | Scope | Changes anything |\n|---|---|---|\n");
    for tool in registry().iter() {
        let (name, writes) = (&tool.definition.name, tool.effect != mcp_gateway::Effect::Read);
        let scope = tool.scope.map_or("none".into(), |scope| format!("`{scope}`"));
        writeln!(page, "| [`{name}`](#{name}) | {scope} | {} |", if writes { "yes" } else { "no" }).unwrap();
    }
    registry().iter().for_each(|tool| page += &section(tool));
    page += "\n## Error codes\n\n| Code | Meaning |\n|---|---|\n";
    for code in schemars::schema_for!(domain::Code).as_value()["oneOf"].as_array().unwrap() {
        writeln!(page, "| `{}` | {} |", text(&code["const"]), text(&code["description"])).unwrap();
    }
    super::check("docs/tools.md", &page);
}

fn section(tool: &Declared) -> String {
    let definition = json!(tool.definition);
    let mut section = format!("\n## {}\n\n{}\n\n", tool.definition.name, text(&definition["description"]));
    let arguments: Vec<_> = fields(&definition["inputSchema"]).collect();
    if !arguments.is_empty() {
        section += "| Argument | Type | Meaning |\n|---|---|---|\n";
        for (name, schema) in arguments {
            let kind = match schema["enum"].as_array() {
                Some(choices) => {
                    choices.iter().map(|choice| format!("`{}`", text(choice))).collect::<Vec<_>>().join(", ")
                }
                None if schema["type"] == "object" => format!("`{}`", shape(schema)),
                None => text(&schema["type"]),
            };
            writeln!(section, "| `{name}` | {kind} | {} |", text(&schema["description"])).unwrap();
        }
        section += "\n";
    }
    format!("{section}Returns `{}`.\n", shape(&json!(tool.reply)))
}

/// With `?` after each optional name.
fn fields(object: &Value) -> impl Iterator<Item = (String, &Value)> {
    let required =
        |name: &str| object["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
    let properties = object["properties"].as_object().into_iter().flatten();
    properties.map(move |(name, schema)| (format!("{name}{}", if required(name) { "" } else { "?" }), schema))
}

fn shape(schema: &Value) -> String {
    match schema["type"].as_str() {
        Some("array") => format!("[{}]", shape(&schema["items"])),
        Some("object") => format!(
            "{{{}}}",
            fields(schema).map(|(name, inner)| name + &shape(inner)).collect::<Vec<_>>().join(", ")
        ),
        _ => String::new(),
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().replace('\n', " ").replace('|', "\\|")
}
