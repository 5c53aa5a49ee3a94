//! One libFuzzer binary for all the parsers. `FUZZ_TARGET` names the one to run.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("rpc_lines") => agent::fuzzing::rpc_lines,
    Ok("agent_stream") => agent::fuzzing::agent_stream,
    Ok("permission_rules") => agent::fuzzing::permission_rules,
    Ok("git_output") => agent_runner::fuzzing::git_output,
    Ok("import") => import,
    other => panic!("FUZZ_TARGET must name a folder in fuzz/seeds, not {other:?}"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

/// An export is as sound with Windows line ends as without.
fn import(export: &[u8]) {
    let verify = |export: &[u8]| {
        let verdict = store::verify_export(export, None, |_| ()).ok()?;
        Some((verdict.events, verdict.fault.map(|fault| fault.position)))
    };
    let lines: Vec<_> = export.split(|&byte| byte == b'\n').collect();
    assert_eq!(verify(export), verify(&lines.join(&b"\r\n"[..])));
}
