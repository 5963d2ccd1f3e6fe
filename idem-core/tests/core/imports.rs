//! Imports point one way, in each of the three crates.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Module = Vec<String>;

/// Each module of a folder, with its source.
fn modules(folder: &Path, parent: &Module, found: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module =
            if name == "mod" { parent.clone() } else { [parent.clone(), vec![name.into()]].concat() };
        if path.is_dir() {
            modules(&path, &module, found);
        } else if path.extension().is_some_and(|extension| extension == "rs")
            && !["lib", "tests"].contains(&name)
        {
            found.insert(module, fs::read_to_string(path).unwrap());
        }
    }
}

/// The paths that start with `crate::` or `super::`, with one level of braces spelled out.
fn paths(module: &Module, source: &str) -> Vec<Module> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: String = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let mut paths = Vec::new();
    for (start, base) in [("crate::", &module[..0]), ("super::", &module[..module.len() - 1])] {
        for rest in code.split(start).skip(1) {
            let (head, tail) =
                rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap());
            let group = tail.strip_prefix('{').map_or("", |tail| tail.split(';').next().unwrap());
            for member in
                group.split(',').map(|member| format!("{head}{}", member.trim().trim_end_matches('}')))
            {
                paths.push(base.iter().cloned().chain(member.split("::").map(String::from)).collect());
            }
        }
    }
    paths
}

#[test]
fn no_two_modules_import_each_other() {
    for krate in ["idem-core", "idem-macros", "idem-diesel"] {
        let mut sources = BTreeMap::new();
        modules(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(krate).join("src"),
            &vec![],
            &mut sources,
        );

        // An import counts between the two siblings at which its ends part.
        let mut imports = BTreeSet::new();
        for (module, source) in &sources {
            for path in paths(module, source) {
                let parting = module.iter().zip(&path).position(|(from, to)| from != to);
                imports.extend(parting.map(|at| (module[..=at].join("::"), path[..=at].join("::"))));
            }
        }
        assert!(imports.len() > 20, "{krate}: {imports:?}");

        // Only a circle is left once every module that imports nothing is taken away.
        loop {
            let importers: BTreeSet<_> = imports.iter().map(|(from, _)| from.clone()).collect();
            if imports.extract_if(.., |(_, to)| !importers.contains(to)).count() == 0 {
                break;
            }
        }
        assert_eq!(imports, BTreeSet::new(), "{krate}");
    }
}
