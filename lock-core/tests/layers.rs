//! The structure of `src`: imports point one way, and the engine knows nothing of what is around it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each uses only those before it.
const LAYERS: [&str; 11] = [
    "util",
    "model",
    "protocol",
    "engine",
    "trust",
    "deadlock",
    "store",
    "runtime",
    "acquire",
    "api",
    "simulation",
];

type Module = Vec<String>;

/// The text of each module in a layer.
fn sources() -> BTreeMap<Module, String> {
    fn read(path: &Path, module: Module, sources: &mut BTreeMap<Module, String>) {
        if !path.is_dir() {
            return drop(sources.insert(module, fs::read_to_string(path).unwrap()));
        }
        for entry in fs::read_dir(path).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            let child = module
                .iter()
                .cloned()
                .chain((name != "mod").then(|| name.to_owned()));
            read(&path, child.collect(), sources);
        }
    }
    let mut sources = BTreeMap::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if !["lib.rs", "bin", "README.md"].contains(&name) {
            assert!(LAYERS.contains(&name), "src/{name} is in no layer");
            read(&path, vec![name.to_owned()], &mut sources);
        }
    }
    sources
}

/// Every path that `text` names outside comments, with `a::{b, c}` read as `a::b` and `a::c`.
fn paths(text: &str) -> Vec<Vec<&str>> {
    let (mut paths, mut current, mut prefixes) = (Vec::new(), Vec::new(), Vec::<Vec<&str>>::new());
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    for piece in
        lines.flat_map(|line| line.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_'))
    {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric() && c != '_');
        if !word.is_empty() {
            current.push(word);
        }
        match piece.chars().last() {
            Some(':') => {}
            Some('{') if word.is_empty() && !current.is_empty() => {
                prefixes.push(std::mem::take(&mut current))
            }
            end => {
                if !current.is_empty() {
                    paths.push([prefixes.concat(), std::mem::take(&mut current)].concat());
                }
                prefixes.truncate(prefixes.len().saturating_sub((end == Some('}')).into()));
            }
        }
    }
    paths
}

/// The other modules that each one names, tests aside.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let sources = sources();
    let resolve = |module: &Module, path: Vec<&str>| {
        let mut target = module.clone();
        for word in path {
            match word {
                "crate" => target.clear(),
                "super" => drop(target.pop()),
                "self" => {}
                word if sources.contains_key(&[&target[..], &[word.to_owned()]].concat()) => {
                    target.push(word.to_owned())
                }
                _ => break,
            }
        }
        target
    };
    let imports_of = |(module, text): (&Module, &String)| {
        let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
        let paths = paths(code).into_iter().filter(|path| path.len() > 1);
        let targets = paths
            .map(|path| resolve(module, path))
            .filter(|target| target != module);
        (module.clone(), targets.collect())
    };
    let is_test = |module: &Module| module.last().is_some_and(|name| name == "tests");
    sources
        .iter()
        .filter(|(module, _)| !is_test(module))
        .map(imports_of)
        .collect()
}

#[test]
fn each_layer_uses_only_those_before_it() {
    let rank = |module: &Module| {
        LAYERS
            .iter()
            .position(|layer| module.first().is_some_and(|first| first == layer))
    };
    let imports = imports();
    assert!(imports[&vec!["engine".to_owned()]].contains(&vec!["protocol".to_owned()]));
    for (module, targets) in &imports {
        for target in targets {
            assert!(
                rank(target).is_some_and(|layer| Some(layer) <= rank(module)),
                "{module:?} uses {target:?}"
            );
        }
    }
}

#[test]
fn the_store_and_the_engine_meet_only_in_the_protocol() {
    for (module, targets) in imports().iter().filter(|(module, _)| module[0] == "store") {
        assert!(
            targets.iter().all(|target| target[0] != "engine"),
            "{module:?}"
        );
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut left = imports();
    while let Some(leaf) = left
        .keys()
        .find(|module| {
            left[*module]
                .iter()
                .all(|target| !left.contains_key(target))
        })
        .cloned()
    {
        left.remove(&leaf);
    }
    // What remains is the circles, and what leads into them.
    while let Some(root) = left
        .keys()
        .find(|module| left.values().all(|targets| !targets.contains(*module)))
        .cloned()
    {
        left.remove(&root);
    }
    assert!(left.is_empty(), "{:?}", left.keys());
}

#[test]
fn the_state_machines_know_no_store_runtime_or_clock() {
    let foreign = [
        "redis",
        "lua",
        "tokio",
        "tracing",
        "timestamp::now",
        "fastrand::f32",
        "fastrand::bool",
        "fastrand::u",
    ];
    let is_pure = |module: &Module| ["engine", "trust", "deadlock"].contains(&module[0].as_str());
    for (module, text) in sources().iter().filter(|(module, _)| is_pure(module)) {
        let text = text.to_lowercase();
        assert_eq!(
            foreign.iter().find(|word| text.contains(**word)),
            None,
            "in {module:?}"
        );
    }
}

#[test]
fn only_the_store_and_the_runtime_know_the_direct_socket() {
    for (module, text) in sources() {
        let knows = ["DirectSocket", "DirectReply", "Receipt", ".redis()"]
            .iter()
            .any(|word| text.contains(word));
        assert!(
            !knows || ["store", "runtime"].contains(&module[0].as_str()),
            "{module:?}"
        );
    }
}
