//! The scripted model as a program: `scripted-model [PORT [SCRIPT.json]]` prints its URL and serves until killed.
//!
//! The file holds the steps for prompts that carry no script, such as
//! `[{"write": {"path": "a.txt", "content": "hello\n"}}, {"run": "ls"}, {"say": "Done."}]`.

use anyhow::Context;
use rivetd_testkit::model::Model;

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let port = arguments.next().map_or(Ok(0), |port| port.parse()).context("the port is not a number")?;
    let steps = match arguments.next() {
        Some(path) => serde_json::from_slice(&std::fs::read(&path).context(path.clone())?).context(path)?,
        None => Vec::new(),
    };
    let model = Model::serve(port, steps)?;
    println!("{}", model.url());
    loop {
        std::thread::park();
    }
}
