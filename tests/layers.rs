//! Each folder of `src/` imports only from those before it, in the order in which `lib.rs` declares them.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn layers() -> Vec<String> {
    let lib = fs::read_to_string(src().join("lib.rs")).unwrap();
    lib.lines().filter_map(|line| Some(line.strip_prefix("mod ")?.strip_suffix(';')?.to_owned())).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    entries(folder)
        .into_iter()
        .flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] })
        .collect()
}

/// The identifiers and punctuation of some code, macros included, without its comments and strings.
fn words(tokens: TokenStream) -> Vec<String> {
    let flatten = |token| match token {
        TokenTree::Group(group) => {
            [vec!["(".to_owned()], words(group.stream()), vec![")".to_owned()]].concat()
        }
        TokenTree::Literal(_) => Vec::new(),
        word => vec![word.to_string()],
    };
    tokens.into_iter().flat_map(flatten).collect()
}

/// What breaks the rule in the code of a module that lies `depth` levels below the crate's root, in `layer`.
///
/// A path into another layer must begin with `crate::layer`. Every other way there would hide the edge, and
/// is a fault too: a name that `lib.rs` exports, a climb by `super`, and a re-export.
fn faults(code: &str, layer: &str, depth: usize, layers: &[String]) -> Vec<String> {
    let allowed = &layers[..=layers.iter().position(|name| name == layer).unwrap()];
    let words = words(code.parse().unwrap());
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let fault = |start: usize| match &words[start..] {
        ["crate", ":", ":", target, ..] if !allowed.iter().any(|name| name == target) => {
            Some(format!("crate::{target}"))
        }
        rest @ ["super", ":", ..]
            if rest.chunks(3).take_while(|&step| step == ["super", ":", ":"]).count() >= depth =>
        {
            // An inline module, such as one in `mod.rs`, starts a level deeper than its file.
            (depth > 1 || !is_in_inline_module(&words[..start])).then(|| "super".to_owned())
        }
        ["pub", "use", path, ":", ..] | ["pub", "(", _, ")", "use", path, ":", ..]
            if ["crate", "super"].contains(path) =>
        {
            Some("a re-export".to_owned())
        }
        _ => None,
    };
    (0..words.len()).filter_map(fault).collect()
}

fn is_in_inline_module(before: &[&str]) -> bool {
    let mut open = Vec::new();
    for (index, &word) in before.iter().enumerate() {
        match word {
            "(" => open.push(index >= 2 && before[index - 2] == "mod"),
            ")" => _ = open.pop(),
            _ => {}
        }
    }
    open.contains(&true)
}

#[test]
fn every_import_runs_to_an_earlier_layer() {
    let layers = layers();
    let mut found = Vec::new();
    for layer in &layers {
        for path in files_below(&src().join(layer)) {
            let file = path.strip_prefix(src()).unwrap();
            let depth = file.components().count() - usize::from(file.ends_with("mod.rs"));
            let faults = faults(&fs::read_to_string(&path).unwrap(), layer, depth, &layers);
            found.extend(faults.iter().map(|fault| format!("{}: {fault}", file.display())));
        }
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn every_file_but_lib_is_in_a_layer() {
    let mut names =
        Vec::from_iter(entries(&src()).iter().map(|path| path.file_name().unwrap().display().to_string()));
    let mut expected = [layers(), vec!["lib.rs".to_owned()]].concat();
    names.sort();
    expected.sort();
    assert_eq!(names, expected);
}

#[test]
fn each_way_round_the_rule_is_found() {
    let layers = ["low", "middle", "high"].map(String::from);
    let count = |code| faults(code, "middle", 2, &layers).len();
    assert_eq!(count("use crate::low::A; use crate::middle::B; use super::C; // crate::high"), 0);
    for code in [
        "use crate::high::A;",
        "fn f() { m!($crate::high::g()) }",
        "use crate::{high::A, low::B};",
        "use crate::Exported;",
        "use super::super::high::A;",
        "pub(crate) use crate::low::A;",
    ] {
        assert_eq!(count(code), 1, "{code}");
    }
    assert_eq!(faults("use super::high::A;", "middle", 1, &layers).len(), 1);
    assert_eq!(faults("mod inner { use super::A; }", "middle", 1, &layers).len(), 0);
}
