//! `rivetd call`: the smallest MCP client.

use anyhow::{Context as _, Result, bail};
use domain::Failure;
use serde_json::{Map, Value, json};

use crate::context::Context;

/// Call a tool on a running server, with the token in RIVETD_TOKEN
#[derive(clap::Args)]
#[command(after_help = "Example:\n  RIVETD_TOKEN=rvp_... rivetd call rivets_list_tasks '{\"limit\": 5}'")]
pub struct Args {
    /// Its name, with or without `rivets_`
    tool: String,
    /// A JSON object, or - to read one from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// The server [default: http://127.0.0.1:7420]
    #[arg(long, env = "RIVETD_URL")]
    url: Option<url::Url>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let token = std::env::var("RIVETD_TOKEN").context("set RIVETD_TOKEN; `rivetd token create` makes one")?;
    let arguments: Map<String, Value> = serde_json::from_str(&super::or_stdin(args.arguments)?)
        .context("the arguments are not a JSON object")?;
    let tool = args.tool.trim().to_lowercase();
    let name = format!("rivets_{}", tool.trim_start_matches("rivets_"));
    let base = args.url.map_or(format!("http://{}", commands::DEFAULT_ADDRESS), String::from);
    let url =
        format!("{}{}", base.trim_end_matches('/').trim_end_matches(mcp_gateway::PATH), mcp_gateway::PATH);

    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": name, "arguments": arguments } });
    let mut client = reqwest::Client::builder();
    if url.starts_with("http://") {
        // Loading the system's certificates would take longer than the call, and a proxy would see the token.
        client = client.tls_certs_only([]).no_proxy();
    }
    let sent = client.build()?.post(&url).bearer_auth(token.trim()).json(&request).send().await;
    let response = sent.with_context(|| format!("cannot reach {url}; is `rivetd serve` running there?"))?;
    let (status, body) = (response.status(), response.text().await?);
    let reply: Value = serde_json::from_str(&body).unwrap_or_default();

    let result = &reply["result"];
    if let Some(object) = result.get("structuredContent") {
        // Escaped as JSON, and so safe for a terminal.
        return context.out.show(object, || format!("{object:#}"));
    }
    match serde_json::from_str::<Failure>(result["content"][0]["text"].as_str().unwrap_or(&body)) {
        Ok(failure) => Err(anyhow::Error::new(failure.clone()).context(failure.code)),
        Err(_) => bail!(
            "{}",
            reply["error"]["message"].as_str().map_or(format!("{url} answered {status}"), Into::into)
        ),
    }
}
