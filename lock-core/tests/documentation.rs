//! What the documentation owes its readers: links that lead somewhere, and each call's cancel safety.

use std::fs;
use std::path::{Path, PathBuf};

/// The files under `directory` with this extension, apart from hidden ones and what builds leave.
fn files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_string_lossy();
        if name.starts_with('.') || name == "target" {
            continue;
        }
        if path.is_dir() {
            found.extend(files(&path, extension));
        } else if path.extension().is_some_and(|found| found == extension) {
            found.push(path);
        }
    }
    found
}

/// A Markdown page without its code blocks.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// The targets of `[text](target)` and `[name]: target`.
fn links(prose: &str) -> impl Iterator<Item = &str> {
    let inline = prose.split("](").skip(1);
    let named = prose.lines().filter(|line| line.starts_with('['));
    let named = named.filter_map(|line| Some(line.split_once("]: ")?.1));
    (inline.chain(named)).filter_map(|rest| rest.split([')', ' ']).next())
}

/// Whether a heading has this anchor, as GitHub makes them.
fn has_anchor(page: &Path, anchor: &str) -> bool {
    let anchor_of = |heading: &str| {
        let mut words = heading.trim_start_matches('#').trim().to_lowercase();
        words.retain(|c| c.is_alphanumeric() || [' ', '-', '_'].contains(&c));
        words.replace(' ', "-")
    };
    (prose(page).lines()).any(|line| line.starts_with('#') && anchor_of(line) == anchor)
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let (mut checked, mut broken) = (0, Vec::new());
    for page in files(repository, "md") {
        for link in links(&prose(&page)).filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                file => page.parent().unwrap().join(file),
            };
            checked += 1;
            if !(target.exists() && (anchor.is_empty() || has_anchor(&target, anchor))) {
                let page = page.strip_prefix(repository).unwrap();
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(checked > 0, "no link was found");
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn every_public_async_call_states_its_cancel_safety() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    // Only the attribute's expansion calls these, and the attribute's doc speaks for them.
    let expansion = source.join("api/attribute");
    let public = [source.join("api"), source.join("model")];
    let public = public.iter().flat_map(|layer| files(layer, "rs"));
    let (mut checked, mut silent) = (0, Vec::new());
    for file in public.filter(|file| !file.starts_with(&expansion)) {
        let text = fs::read_to_string(&file).unwrap();
        // An item's doc and its signature have no empty line between them.
        for item in text.split("\n\n") {
            let (doc, code): (Vec<_>, Vec<_>) =
                (item.lines().map(str::trim)).partition(|line| line.starts_with("//"));
            let is_public_call =
                |line: &str| line.starts_with("pub fn ") || line.starts_with("pub async fn ");
            let call = Vec::from_iter(code.into_iter().skip_while(|line| !is_public_call(line)));
            let call = call.concat();
            let signature = call.split('{').next().unwrap();
            if signature.starts_with("pub async") || signature.contains("-> impl Future") {
                checked += 1;
                if !doc.contains(&"/// # Cancel safety") {
                    let file = file.strip_prefix(&source).unwrap();
                    silent.push(format!("{}: {signature}", file.display()));
                }
            }
        }
    }
    assert!(checked > 0, "no async call was found");
    assert!(
        silent.is_empty(),
        "these have no `# Cancel safety`:\n{}",
        silent.join("\n")
    );
}
