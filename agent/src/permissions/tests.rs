use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::Settings;

fn rules(allow: &[&str], deny: &[&str]) -> Permissions {
    let parse = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
    Permissions { allow: parse(allow), deny: parse(deny), allow_all: false }
}

#[track_caller]
fn check(rules: &Permissions, by_default: bool, expected: &str, commands: &[&str]) {
    for command in commands {
        let ruling = format!("{:?}", rules.judge(command, by_default));
        assert!(ruling.starts_with(expected), "{command:?} gave {ruling}, not {expected}");
    }
}

#[test]
fn a_rule_allows_only_what_it_covers_in_every_part() {
    let rules =
        rules(&["cargo test *", "ls *", "echo *", "git status", "make > build.log", "npm run test*"], &[]);
    check(
        &rules,
        false,
        "Allow",
        &[
            "cargo test",
            "cargo   test --all\n",
            "'cargo' \"test\" 'a; b'",
            "cargo test && ls | echo; (git status)",
            "echo $(ls) \"$HOME\" `ls`",
            "cargo test 2>&1 >/dev/null",
            "ls *.rs # all of them",
            "make > build.log",
            "npm run test:unit -- -x",
            "cargo test \\\n  --all",
            "echo naïve",
        ],
    );
    check(
        &rules,
        false,
        "Ask",
        &[
            "",
            "cargo testx",
            "git status -s",
            "cargo test; rm x",
            "cargo test && rm x",
            "ls | sh",
            "ls & rm x",
            "ls\nrm x",
            "echo $(rm x)",
            "echo \"`rm x`\"",
            "ls <(rm x)",
            "ls > x",
            "ls >> x",
            "ls &> x",
            "ls < x",
            "ls >&x",
            "ls >/dev/null/../x",
            "PATH=. ls",
            "./ls",
            "$X test",
            "'cargo test' x",
            "cargo $X",
            "ls() { rm x; }; ls",
            "echo ${x:=$(rm x)}",
            "echo $((x))",
            "ls <<E\n$(rm x)\nE",
            "ls 'open",
            "ls\rrm x",
            "ls\\\nx",
            "echo ''#; rm x",
            "for x in a; do ls; done",
            "echo `echo \\`rm x\\``",
            "export X=1",
            "git >/dev/null push status",
        ],
    );
}

#[test]
fn deny_beats_allow_and_allow_all() {
    let rules = rules(&["git *", "git push"], &["git push *"]);
    for by_default in [false, true] {
        check(
            &rules,
            by_default,
            "Deny",
            &[
                "git push",
                "git  'push' origin",
                "g\\it pu\"\"sh",
                "/usr/bin/git push",
                "true && git push",
                "echo $(git push)",
                "X=1 git push",
                "env X=1 git push",
                "sudo -u x git push",
                "timeout 5 git push -f",
                "sh -c 'git push'",
                "bash -lc \"cd x; sh -c 'git push'\"",
                "eval git push",
                "if true; then git push; fi",
                "git push > log",
                "f() { git push; }",
                "x=$(git push)",
                "echo | xargs git push",
                "trap 'git push' EXIT",
            ],
        );
        check(
            &rules,
            by_default,
            "Ask",
            &[
                "git $X",
                "git pu{s,s}h",
                "git -C . push",
                "$G push",
                "echo 'git push' | sh",
                "eval \"$X\"",
                "sh -c \"$X\"",
                "git pu\\\nsh",
                "git 'open",
                "git >/dev/null push",
                "git $'push'",
                "env $X",
            ],
        );
        check(
            &rules,
            by_default,
            "Allow",
            &["git pull", "git commit -m 'git push'", "git stash push", "git log $X"],
        );
    }
    let everyday = [
        "cat > x <<'E'\n`git push` $(x)\nE",
        "for f in *.rs; do wc -l \"$f\"; done",
        "sh build.sh",
        "[ -f x ] && echo ${X:-1}",
        "git commit -m \"$(cat <<'E'\nFix `x`\nE\n)\"",
        "find . -name '*.rs' -exec wc {} +",
        "bash --version",
    ];
    check(&rules, true, "Allow", &everyday);
}

#[test]
fn prose_about_a_denied_command_is_not_waved_through() {
    let rules = Permissions { allow_all: true, ..rules(&[], &["git push *"]) };
    assert_eq!(rules.judge_description("May I run git push origin"), Ruling::Ask);
    assert_eq!(rules.judge_description("May I run ls"), Ruling::Allow);
}

#[test]
fn huge_and_deep_commands_are_asked_about() {
    let rules = rules(&["echo *"], &["rm *"]);
    let nested = format!("{}rm x{}", "echo $(".repeat(5000), ")".repeat(5000));
    assert_ne!(rules.judge(&nested, true), Ruling::Allow);
    check(
        &rules,
        true,
        "Ask",
        &[&format!("echo {}", "a ".repeat(1 << 20)), &format!("{}ls", "eval ".repeat(50))],
    );
    check(&rules, true, "Ask", &[&format!("env {}ls", "eval env ".repeat(50))]);
}

#[test]
fn files_need_no_prompt_only_inside_the_checkout() {
    let temp = tempfile::tempdir().unwrap();
    let cwd = temp.path().join("work");
    std::fs::create_dir(&cwd).unwrap();
    std::os::unix::fs::symlink(temp.path(), cwd.join("out")).unwrap();
    std::os::unix::fs::symlink(temp.path().join("nothing"), cwd.join("dangling")).unwrap();
    let options = Options::new(&Settings::default(), "builtin", &cwd).unwrap();
    let write = |path: &str| Action::Write(vec![path.into()]).judge(&options);

    for path in ["a", "new/dir/a", "out/work/a", cwd.join("a").to_str().unwrap()] {
        assert_eq!(write(path), Ruling::Allow, "{path}");
    }
    for path in ["../a", "out/a", "dangling", "new/../../a", ".git", "sub/.GIT/hooks/x", "/a"] {
        assert_eq!(write(path), Ruling::Ask, "{path}");
    }
    assert_eq!(Action::Read(vec!["a".into(), "out".into()]).judge(&options), Ruling::Ask);
}

#[test]
fn a_rule_that_could_never_match_is_refused() {
    assert!(" ".parse::<Rule>().unwrap_err().contains("empty"));
    assert!("echo 'a".parse::<Rule>().unwrap_err().contains("quote"));
}

/// Bash itself says what a command does: `bad` is a function that reports being run.
fn runs_bad(command: &str, dir: &Path) -> bool {
    let mut bash = std::process::Command::new("bash");
    bash.args([
        "-c",
        "exec 9>&1 >/dev/null; PATH=; ok() { :; }; bad() { echo >&9; }; eval \"$0\"; wait",
        command,
    ]);
    !bash.current_dir(dir).stdin(std::process::Stdio::null()).output().unwrap().stdout.is_empty()
}

fn soup() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "ok",
        "ok ",
        " ok",
        "bad",
        " bad",
        "bad ",
        " ",
        " ",
        ";",
        "&&",
        "||",
        "|",
        "&",
        "\n",
        "'",
        "\"",
        "''",
        "\"\"",
        "`",
        "\\",
        "\\\n",
        "$(",
        "(",
        ")",
        "{",
        "}",
        "${x",
        "$x",
        "$",
        "#",
        " #",
        "<(",
        "<<E\n",
        "\nE\n",
        "<<<",
        "2>&1",
        ">/dev/null",
        ">",
        "=",
        "x",
        "!",
        "[",
        "]",
        ":-",
        "\r",
        "\t",
        "$'",
        "é",
        "$(bad)",
        "`bad`",
        "\\ ",
        "-",
    ];
    prop::collection::vec(prop::sample::select(PIECES), 0..9)
        .prop_map(|pieces| format!("ok {}", pieces.concat()))
}

proptest! {
    #![proptest_config(Config { cases: Config::default().cases * 8, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn bash_runs_nothing_that_the_rules_did_not_see(command in soup()) {
        let by_rule = rules(&["ok *"], &[]).judge(&command, false) == Ruling::Allow;
        let by_default = rules(&[], &["bad *"]).judge(&command, true) == Ruling::Allow;
        if by_rule || by_default && command.contains("bad") {
            let dir = tempfile::tempdir().unwrap();
            prop_assert!(!runs_bad(&command, dir.path()), "allowed by rule: {by_rule}");
            prop_assert!(!by_rule || dir.path().read_dir().unwrap().count() == 0, "it wrote a file");
        }
    }

    #[test]
    fn any_text_gets_a_ruling(rule in "\\PC{0,12}", command in any::<String>()) {
        if let Ok(rule) = rule.parse::<Rule>() {
            let rules = Permissions { allow: vec![rule.clone()], deny: vec![rule.clone()], allow_all: true };
            rules.judge_description(&command);
            prop_assert!(matches!(rules.judge(rule.as_str(), true), Ruling::Deny(_)));
        }
    }
}
