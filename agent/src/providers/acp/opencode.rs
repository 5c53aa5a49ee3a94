//! What is particular to opencode, which by default asks about nothing and picks a hosted model by itself.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::gate::Gate;
use crate::error::Doing;
use crate::permissions::resolve;
use crate::process::Process;
use crate::providers::jsonrpc::items;
use crate::providers::links;
use crate::providers::shared::utf8;
use crate::{Action, Context, Error, Options, Result, Usage, Verdict};

/// Where a project can name or hold plugins. opencode runs those even when told to ignore the project.
const PLUGIN_SOURCES: [&str; 6] = [
    "opencode.json",
    "opencode.jsonc",
    ".opencode/opencode.json",
    ".opencode/opencode.jsonc",
    ".opencode/plugin",
    ".opencode/plugins",
];

/// Its `XDG_DATA_HOME`, among the conversation's files.
const DATA: &str = "share";

/// The HTTP server that `opencode acp` runs beside the protocol, and the gate on its commands.
pub struct Opencode {
    client: reqwest::Client,
    port: u16,
    password: String,
    model: String,
    pub gate: Gate,
}

impl Opencode {
    pub async fn spawn(context: &Context, settings: &Path) -> Result<(Process, Self)> {
        let options = context.options();
        permit_plugins(context).await?;
        let gate = Gate::new(context, settings)?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let password = uuid::Uuid::new_v4().simple().to_string();

        let port_text = port.to_string();
        let mut args = vec!["acp", "--pure", "--hostname", "127.0.0.1", "--port", &port_text];
        args.retain(|&word| word != "acp" || !options.config.command.iter().any(|given| given == word));
        // In the system prompt, where no compaction takes them.
        let instructions = settings.join("instructions.md");
        fs::write(&instructions, super::guidance(options, &["AGENTS.md"]))?;
        let config = config(options, &gate.shell(), &instructions)?.to_string();
        // Its own would keep a deleted conversation readable. These are deleted with ours.
        let records = options.state_dir.as_deref().unwrap_or(settings);
        let (database, data) = (records.join("opencode.db"), records.join(DATA));
        share_all_but_records(options, &data)?;
        let env = [
            ("XDG_DATA_HOME", utf8(&data)?),
            ("OPENCODE_DB", utf8(&database)?),
            ("OPENCODE_CONFIG_CONTENT", config.as_str()),
            ("OPENCODE_DISABLE_PROJECT_CONFIG", "1"),
            // Without one, any process on the machine could run commands through it.
            ("OPENCODE_SERVER_PASSWORD", &password),
            ("OPENCODE_SERVER_USERNAME", "opencode"),
        ];
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(60));
        let client = client.build().map_err(Error::new)?;
        Ok((context.spawn(&args, &env)?, Self { client, port, password, model: String::new(), gate }))
    }

    /// Settles the model: ours, or the one in the user's own configuration, and never opencode's fallback.
    pub async fn require_model(&mut self, options: &Options) -> Result<()> {
        let name = &options.provider;
        let config = self.get("config").await?;
        let model = config["model"].as_str().ok_or_else(|| {
            Error::new(format!(
                "no model is chosen: set `model = \"PROVIDER/MODEL\"` under [providers.{name}]"
            ))
        })?;
        let (provider, id) = model.split_once('/').unwrap_or_default();
        let usable = self.get("config/providers").await?;
        if !items(&usable["providers"])
            .any(|known| known["id"] == provider && known["models"][id].is_object())
        {
            return Err(Error::new(format!(
                "opencode cannot use {model}: see `opencode models`, and log in with `opencode auth login`"
            )));
        }
        self.model = model.to_owned();
        Ok(())
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    /// A session's usage so far. Over the protocol opencode reports only a turn's last model call.
    pub async fn total_usage(&self, session: &str) -> Result<Usage> {
        let session = self.get(&format!("session/{session}")).await?;
        let sum = |fields: &[&str]| {
            fields.iter().filter_map(|field| session["tokens"].pointer(field)?.as_u64()).sum()
        };
        Ok(Usage {
            input_tokens: sum(&["/input", "/cache/read", "/cache/write"]),
            output_tokens: sum(&["/output", "/reasoning"]),
            cost_usd: session["cost"].as_f64(),
            ..Usage::default()
        })
    }

    async fn get(&self, path: &str) -> Result<Value> {
        let request = self.client.get(format!("http://127.0.0.1:{}/{path}", self.port));
        let request = request.basic_auth("opencode", Some(&self.password));
        let reply = async { request.send().await?.error_for_status()?.json().await };
        reply.await.doing(|| "cannot query opencode".into())
    }
}

/// opencode keeps its logs, and tool output that is too long to show, beside its login.
fn share_all_but_records(options: &Options, data: &Path) -> Result<()> {
    let users = links::users_folder(options, "XDG_DATA_HOME", ".local/share");
    // A version manager that launches it looks there too.
    links::share(data, links::entries(users.as_deref(), |name| name != "opencode"))?;
    let its_own = users.map(|users| users.join("opencode"));
    links::share(&data.join("opencode"), links::entries(its_own.as_deref(), |name| name.ends_with(".json")))
}

/// Whether this is where opencode has put output that was too long, for the model to read on.
pub fn is_saved_output(path: &Path, options: &Options) -> bool {
    let saved =
        options.state_dir.as_ref().and_then(|dir| resolve(&dir.join(DATA).join("opencode/tool-output")));
    saved.zip(resolve(path)).is_some_and(|(saved, path)| path.starts_with(saved))
}

/// Laid over the user's own configuration.
fn config(options: &Options, shell: &Path, instructions: &Path) -> Result<Value> {
    let given = options.env.get("OPENCODE_CONFIG_CONTENT").map_or("{}", String::as_str);
    let mut config: serde_json::Map<_, _> =
        serde_json::from_str(given).doing(|| "OPENCODE_CONFIG_CONTENT is not a JSON object".into())?;
    // An agent's rules outrank the global ones. Sub-agents would have their own, and other models.
    let permission = match options.tools {
        true => json!({"*": "ask", "todowrite": "allow", "task": "deny", "question": "deny"}),
        false => json!({"*": "deny"}),
    };
    let off = json!({"disable": true});
    let ours = json!({
        "default_agent": "rivetd",
        "agent": {"rivetd": {"mode": "primary", "permission": permission}, "title": off, "general": off, "explore": off},
        "shell": utf8(shell)?,
        "instructions": [utf8(instructions)?],
        // These run the checkout's own programs and configuration after an edit.
        "formatter": false,
        "lsp": false,
        "snapshot": false,
        "share": "disabled",
        "experimental": {"continue_loop_on_deny": true},
    });
    config.extend(ours.as_object().cloned().unwrap_or_default());
    if let Some(model) = &options.model {
        config.extend(["model", "small_model"].map(|key| (key.to_owned(), model.as_str().into())));
    }
    Ok(config.into())
}

async fn permit_plugins(context: &Context) -> Result<()> {
    let cwd = &context.options().cwd;
    let dirs = cwd.ancestors().position(|dir| dir.join(".git").exists()).map_or(usize::MAX, |top| top + 1);
    let sources = cwd.ancestors().take(dirs).flat_map(|dir| PLUGIN_SOURCES.map(|name| dir.join(name)));
    let found: Vec<PathBuf> = sources.filter(|path| may_hold_plugins(path)).collect();
    if found.is_empty() {
        return Ok(());
    }
    match context.permit(Action::Other(format!("Let opencode run the plugins in {found:?}"))).await {
        Verdict::Allow => Ok(()),
        Verdict::Deny(reason) => {
            Err(Error::new(format!("opencode would run the plugins in {found:?}. {reason}")))
        }
    }
}

fn may_hold_plugins(source: &Path) -> bool {
    let Ok(file) = source.symlink_metadata() else { return false };
    // An escape or a substitution could spell the word too.
    let names_any = |text: String| ["plugin", "\\u", "{file:"].iter().any(|sign| text.contains(sign));
    !file.is_file() || file.len() > 1 << 20 || fs::read_to_string(source).map_or(true, names_any)
}

/// Whether writing here could give a running opencode a plugin.
pub fn is_plugin_source(path: &Path) -> bool {
    let named = |path: &Path| {
        let mut parts = path.iter().map(|part| part.to_string_lossy().to_lowercase());
        parts.any(|part| part == ".opencode" || part.starts_with("opencode.json"))
    };
    named(path) || resolve(path).is_some_and(|path| named(&path))
}

/// With a file, opencode reads the instructions in the folders above it, wherever a link of that name leads.
pub fn with_linked_instructions(mut paths: Vec<PathBuf>, options: &Options) -> Vec<PathBuf> {
    let root = resolve(&options.cwd).unwrap_or_default();
    let named = paths.iter().map(|path| options.cwd.join(path));
    let files: Vec<PathBuf> = named.flat_map(|path| resolve(&path).into_iter().chain([path])).collect();
    let folders = files.iter().flat_map(|file| file.ancestors().filter_map(resolve));
    let names = folders
        .filter(|folder| folder.starts_with(&root))
        .flat_map(|folder| ["AGENTS.md", "CLAUDE.md", "CONTEXT.md"].map(|name| folder.join(name)));
    paths.extend(std::collections::BTreeSet::from_iter(names.filter(|name| name.is_symlink())));
    paths
}
