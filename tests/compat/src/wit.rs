//! The WIT may gain interfaces, worlds, types and imported functions. Nothing else may change.

use std::collections::BTreeMap;
use std::path::Path;

use wit_parser::{Function, Resolve, Type, TypeDefKind, WorldItem};

use crate::releases::{assert_caught, assert_kept, releases, repository, text};

fn listed<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

/// A named type is a fact of its own, so here it is only named.
fn reference(resolve: &Resolve, ty: &Type) -> String {
    let Type::Id(id) = ty else { return format!("{ty:?}").to_lowercase() };
    resolve.types[*id].name.clone().unwrap_or_else(|| definition(resolve, &resolve.types[*id].kind))
}

fn optional(resolve: &Resolve, ty: Option<Type>) -> String {
    ty.map_or("_".into(), |ty| reference(resolve, &ty))
}

fn definition(resolve: &Resolve, kind: &TypeDefKind) -> String {
    let of = |ty: &Type| reference(resolve, ty);
    let parts = match kind {
        TypeDefKind::Record(record) => listed(&record.fields, |field| format!("{}: {}", field.name, of(&field.ty))),
        TypeDefKind::Variant(variant) => {
            listed(&variant.cases, |case| format!("{}({})", case.name, optional(resolve, case.ty)))
        }
        TypeDefKind::Enum(choice) => listed(&choice.cases, |case| case.name.clone()),
        TypeDefKind::Flags(flags) => listed(&flags.flags, |flag| flag.name.clone()),
        TypeDefKind::Tuple(tuple) => listed(&tuple.types, of),
        TypeDefKind::Result(result) => listed([result.ok, result.err], |ty| optional(resolve, ty)),
        TypeDefKind::Option(inner) | TypeDefKind::List(inner) => of(inner),
        // By its contents: a `use` could be pointed at another interface's type of the same name.
        TypeDefKind::Type(Type::Id(id)) => return definition(resolve, &resolve.types[*id].kind),
        TypeDefKind::Type(plain) => return of(plain),
        other => panic!("this check has yet to learn what a change to a {} is", other.as_str()),
    };
    format!("{}<{parts}>", kind.as_str())
}

fn signature(resolve: &Resolve, function: &Function) -> String {
    let params = listed(&function.params, |param| format!("{}: {}", param.name, reference(resolve, &param.ty)));
    format!("{:?} func({params}) -> {}", function.kind, optional(resolve, function.result))
}

/// All that a built guest relies on, by name, and the package's version.
fn facts(wit: &str) -> (BTreeMap<String, String>, [u64; 3]) {
    let (mut resolve, mut facts) = (Resolve::default(), BTreeMap::new());
    let id = resolve.push_str("wasmfleet.wit", wit).unwrap();
    let (resolve, package) = (&resolve, &resolve.packages[id]);
    let version = package.name.version.as_ref().unwrap();
    facts.insert("the package".into(), format!("{}:{}", package.name.namespace, package.name.name));
    for (owner, id) in &package.interfaces {
        for (name, ty) in &resolve.interfaces[*id].types {
            facts.insert(format!("{owner}.{name}"), definition(resolve, &resolve.types[*ty].kind));
        }
        for (name, function) in &resolve.interfaces[*id].functions {
            facts.insert(format!("{owner}.{name}()"), signature(resolve, function));
        }
    }
    let named = |item: &WorldItem| match item {
        WorldItem::Interface { id, .. } => resolve.interfaces[*id].name.clone().unwrap(),
        WorldItem::Function(function) => format!("{}: {}", function.name, signature(resolve, function)),
        WorldItem::Type { id, .. } => definition(resolve, &resolve.types[*id].kind),
    };
    for (name, id) in &package.worlds {
        let world = &resolve.worlds[*id];
        facts.extend(world.imports.values().map(|item| (format!("{name}'s import {}", named(item)), String::new())));
        // As one fact, since a built guest cannot gain an export.
        let mut exports = Vec::new();
        for item in world.exports.values() {
            exports.push(named(item));
            if let WorldItem::Interface { id, .. } = item {
                exports.extend(resolve.interfaces[*id].functions.keys().map(|own| format!("{}.{own}", named(item))));
            }
        }
        exports.sort();
        facts.insert(format!("what {name} exports"), exports.join(", "));
    }
    (facts, [version.major, version.minor, version.patch])
}

fn breaks(old: &str, new: &str) -> Vec<String> {
    let ((old, then), (new, now)) = (facts(old), facts(new));
    let changed = old.iter().filter_map(|(name, was)| match new.get(name) {
        None => Some(format!("{name} has gone")),
        Some(is) => (is != was).then(|| format!("{name} was {was}, and is {is}")),
    });
    // The linker takes one version for another only if they agree up to the first number that is not 0.
    let fixed = then.iter().position(|number| *number != 0).unwrap_or(2);
    let links = now >= then && now[..=fixed] == then[..=fixed];
    changed.chain((!links).then(|| format!("the version {now:?} does not link with {then:?}"))).collect()
}

fn wit_in(folder: &Path) -> String {
    text(&folder.join("wit/wasmfleet.wit"))
}

#[test]
fn the_wit_has_only_gained_since_each_release() {
    for release in releases() {
        assert_kept(&release, &breaks(&wit_in(&release), &wit_in(repository())));
    }
}

fn planted(edits: &[(&str, &str)]) -> Vec<String> {
    let old = wit_in(&repository().join("tests/compat/golden/0.1"));
    let new = edits.iter().fold(old.clone(), |wit, (from, to)| {
        assert!(wit.contains(from), "no {from:?}");
        wit.replacen(from, to, 1)
    });
    breaks(&old, &new)
}

#[test]
fn a_breaking_change_to_the_wit_is_caught() {
    for (from, to, cause) in [
        ("now: func() -> u64;", "", "system.now() has gone"),
        ("now: func() -> u64;", "now: func() -> u32;", "system.now() was"),
        ("now: func()", "now: async func()", "system.now() was"),
        ("random: func(length: u32)", "random: func(length: u32, secure: bool)", "system.random() was"),
        ("random: func(length:", "random: func(count:", "system.random() was"),
        ("status: u16, body: string", "status: u16, body: string, more: option<string>", "read.response was"),
        ("status: u16, body: string", "body: string, status: u16", "read.response was"),
        ("other(string),", "other(string), busy,", "types.error was"),
        ("background, foreground, orphan", "foreground, background, orphan", "write.propagation was"),
        ("wake-on: option<list<string>>", "wake-on: option<list<u8>>", "read.query was"),
        ("type json = string;", "type json = list<u8>;", "types.json was"),
        ("describe: func(", "stop: func(); describe: func(", "what policy exports was"),
        ("export reviewer;", "export reviewer; export reconciler;", "what policy exports was"),
        ("import points;", "", "controller's import points has gone"),
        ("world controller-and-policy", "world both", "what controller-and-policy exports has gone"),
        ("package wasmfleet:guest@0.1.0", "package wasmfleet:guest@0.2.0", "does not link"),
        ("package wasmfleet:guest@", "package wasmfleet:plugin@", "the package was"),
    ] {
        assert_caught(&planted(&[(from, to)]), cause);
    }
}

#[test]
fn the_wit_may_gain_imports_worlds_and_comments() {
    let gains = [
        ("package wasmfleet:guest@0.1.0;", "package wasmfleet:guest@0.1.1; interface locks { take: func(); }"),
        ("now: func() -> u64;", "record zone { name: string } local-zone: func() -> zone; now: func() -> u64;"),
        ("import points;", "import locks; import points;"),
        ("world policy {", "world locksmith { export locks; }\n/// In other words.\nworld policy {"),
    ];
    assert_eq!(planted(&gains), [""; 0]);
}
