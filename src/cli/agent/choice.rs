//! Which agent runs, and with what permissions.

use agent::session::{Offspring, Session};
use agent::{Kind, Options, Rule};

use super::Place;

#[derive(clap::Args)]
pub struct Choice {
    /// builtin, claude, codex, opencode, gemini, or a configured one [default: the session's last, the configured
    /// default, or the first that is installed]
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// The model; for the built-in agent, anthropic:NAME or openai:NAME
    #[arg(long)]
    model: Option<String>,
    /// Run whatever no deny rule forbids, without asking
    #[arg(long)]
    allow_all: bool,
    /// Also allow commands like this one, such as 'cargo test *'
    #[arg(long, value_name = "RULE")]
    allow: Vec<Rule>,
    /// Also deny commands like this one, such as 'git push *'
    #[arg(long, value_name = "RULE")]
    deny: Vec<Rule>,
}

impl Choice {
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    pub fn is_given(&self) -> bool {
        !self.arguments().is_empty()
    }

    /// The arguments that make the same choice.
    pub fn arguments(&self) -> Vec<String> {
        let named = [("provider", &self.provider), ("model", &self.model)];
        let named = named.into_iter().filter_map(|(flag, value)| Some((flag, value.as_deref()?)));
        let allow = self.allow.iter().map(|rule| ("allow", rule.as_str()));
        let deny = self.deny.iter().map(|rule| ("deny", rule.as_str()));
        let valued = named.chain(allow).chain(deny).map(|(flag, value)| format!("--{flag}={value}"));
        valued.chain(self.allow_all.then(|| "--allow-all".into())).collect()
    }

    /// A session keeps its provider and model. Permissions are given anew each time.
    pub fn options(&self, place: &Place, session: Option<&Session>) -> anyhow::Result<Options> {
        let last = session.and_then(Session::record);
        let mut options = match &self.provider {
            Some(name) => Options::new(&place.settings, name, &place.cwd)?,
            None => self.default_provider(place, last.as_ref().map(|last| &last.provider))?,
        };
        let last_model = last.filter(|last| last.provider == options.provider).and_then(|last| last.model);
        options.model = self.model.clone().or(last_model).or(options.model);
        options.permissions.allow_all |= self.allow_all;
        options.permissions.allow.extend(self.allow.clone());
        options.permissions.deny.extend(self.deny.clone());
        options.offspring = Some(Offspring::new(&std::env::current_exe()?, place.roster.clone()));
        options.inherit_env();
        Ok(options)
    }

    /// Looks only at what is installed: asking each agent about its login would take seconds.
    fn default_provider(&self, place: &Place, last: Option<&String>) -> anyhow::Result<Options> {
        let (settings, builtin_model) = (&place.settings, self.model().is_some_and(agent::is_builtin_model));
        let preferred = Vec::from_iter(last.into_iter().chain(&settings.default_provider));
        for name in preferred.iter().copied().chain(&settings.provider_names()) {
            let options = Options::new(settings, name, &place.cwd)?;
            let is_preferred = preferred.contains(&name);
            let fits = match options.kind {
                Kind::Builtin => true,
                Kind::Rpc if is_preferred => true,
                _ => !builtin_model && (is_preferred || agent::process::locate(&options).is_ok()),
            };
            if fits {
                return Ok(options);
            }
        }
        anyhow::bail!("no provider fits: name one with --provider")
    }
}
