//! `schemas/` and the tool reference follow from the declarations. `UPDATE=1 cargo test generated` rewrites them.

mod events;
mod tools;

use std::{collections::BTreeMap, fs, path::Path};

/// Checks a file, or with `UPDATE` writes it.
fn check(path: &str, expected: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("UPDATE").is_some() {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, expected).unwrap();
    }
    let current = fs::read_to_string(&file).is_ok_and(|text| text == expected);
    assert!(current, "{path} is stale; run `UPDATE=1 cargo test generated`");
}

/// A folder of JSON files that holds nothing else.
fn check_folder(path: &str, files: &BTreeMap<String, serde_json::Value>) {
    files.iter().for_each(|(name, json)| check(&format!("{path}/{name}.json"), &format!("{json:#}\n")));
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap() {
        let file = file.unwrap().path();
        assert!(
            files.contains_key(file.file_stem().unwrap().to_str().unwrap()),
            "nothing declares {}",
            file.display()
        );
    }
}
