//! A program that holds the built-in agent, and owns some of the text.

use std::path::Path;
use std::sync::Arc;

use agent::files::{FileError, FileHost, Files};
use agent::{Agent, Builtin};
use testkit::agents::AgentKind;
use testkit::model::{Step, script};

use super::rig::Rig;

/// Shows `open.txt` with unsaved text, and lets nobody write to it.
struct Editor(Option<&'static str>);

impl FileHost for Editor {
    fn read(&self, path: &Path) -> Option<String> {
        path.ends_with("open.txt").then(|| "unsaved-words".into())
    }

    fn write(&self, path: &Path, _: &str) -> Option<Result<(), FileError>> {
        path.ends_with("open.txt").then(|| Err(FileError::Refused("the-buffer-is-locked".into())))
    }

    fn editor_info(&self) -> Option<String> {
        self.0.map(String::from)
    }
}

#[tokio::test]
async fn a_host_is_installed_and_moved_while_the_agent_runs() {
    let rig = Rig::new(AgentKind::Builtin, "[permissions]\nallow = ['touch *']").unwrap();
    rig.put("open.txt", "saved");
    let files = Files::new(rig.desk.path("work"));
    let mut agent =
        Agent::with_provider(Arc::new(Builtin::with_files(files.clone())), rig.desk.options("builtin"));
    let mut play = async |steps: Vec<Step>| {
        assert_eq!(agent.turn(&script(steps), |_| {}).await.answer, "ok");
        rig.model.requests().last().unwrap().tools().contains(&"EditorInfo")
    };
    assert!(!play(vec![]).await);

    files.set_host(Arc::new(Editor(None)));
    assert!(
        !play(vec![Step::read("open.txt"), Step::write("open.txt", "x"), Step::write("other.txt", "x")])
            .await
    );
    assert!(rig.model.saw("unsaved-words") && rig.model.saw("the-buffer-is-locked"));
    assert_eq!([rig.get("open.txt").unwrap(), rig.get("other.txt").unwrap()], ["saved", "x"]);

    files.set_host(Arc::new(Editor(Some("cursor-on-line-7"))));
    rig.put("../next/AGENTS.md", "the-next-project");
    files.set_root(rig.desk.path("next"));
    let info = Step::call("EditorInfo", serde_json::json!({}));
    assert!(play(vec![info, Step::write("written", ""), Step::run("touch touched")]).await);
    assert!(rig.model.saw("cursor-on-line-7") && rig.model.saw("the-next-project"));
    assert!(rig.get("../next/written").is_some() && rig.get("../next/touched").is_some());
}
