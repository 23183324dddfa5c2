//! Tests of module loading and symbol lookup, on libraries built with `cc`.

use std::fs;

use proptest::prelude::*;
use safeprof_protocol::broker::{Problem, Query};

use super::*;
use crate::elf::Contents;
use crate::fixtures::{FrontEnd, limits, region, seeded};
use crate::heartbeat;
use crate::unwind::Scratch;

/// A front end whose directory has `lib.so`, which exports `first`.
fn with_library(flags: &str) -> FrontEnd {
    let front_end = FrontEnd::new();
    let source = "int puts(const char *);
        static __attribute__((noinline)) int hidden(int x) { return puts(\"\") * x; }
        int __first(int x) { return hidden(x) + 1; }
        int first(int) __attribute__((weak, alias(\"__first\")));";
    fs::write(front_end.path("lib.c"), source).unwrap();
    front_end.run(&format!("cc -O1 -shared -fPIC {flags} lib.c -o lib.so"));
    front_end
}

fn map(modules: &mut Modules, front_end: &mut FrontEnd, name: &str) -> ModuleId {
    let region = region(&front_end.path(name));
    modules.map(1, &region, heartbeat::now_ns(), &mut front_end.broker).module
}

/// The function names of all addresses in the module.
fn names(modules: &mut Modules, front_end: &mut FrontEnd, id: ModuleId) -> Vec<String> {
    let module = modules.sampled(id, 1, 0, &mut front_end.broker).unwrap();
    let Some(image) = module.image() else { return Vec::new() };
    let mut scratch = Scratch::default();
    let mut names: Vec<_> = (0..0x2000)
        .filter_map(|at| Some(image.describe(at, false, &mut scratch)?.name?.text))
        .collect();
    names.dedup();
    names
}

/// Which of the library's own names it still has after `command`.
fn names_after(flags: &str, command: &str) -> Vec<String> {
    let (mut front_end, mut modules) = (with_library(flags), Modules::new(limits()));
    front_end.run(command);
    let id = map(&mut modules, &mut front_end, "lib.so");
    let mut names = names(&mut modules, &mut front_end, id);
    names.retain(|name| ["first", "hidden", "puts"].iter().any(|own| name.contains(own)));
    names
}

#[test]
fn names_come_from_the_best_table_there_is() {
    let (all, exported) = (["puts@plt", "hidden", "first"], ["puts@plt", "first"]);
    let split = "objcopy --only-keep-debug lib.so lib.debug; strip lib.so";
    let linked = format!("{split}; objcopy --add-gnu-debuglink=lib.debug lib.so");
    let mini =
        format!("{split}; xz lib.debug; objcopy --add-section .gnu_debugdata=lib.debug.xz lib.so");
    let swapped = format!("{linked}; cc -O0 -shared -fPIC lib.c -o lib.debug");
    assert_eq!(names_after("", "true"), all);
    assert_eq!(names_after("", "strip lib.so"), exported);
    assert_eq!(names_after("", &mini), all);
    for identity in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        assert_eq!(names_after(identity, &linked), all);
        assert_eq!(names_after(identity, &swapped), exported);
    }
}

#[test]
fn a_stub_without_a_symbol_does_not_look_stripped() {
    let (mut front_end, mut modules) = (with_library(""), Modules::new(limits()));
    let id = map(&mut modules, &mut front_end, "lib.so");
    assert!(names(&mut modules, &mut front_end, id).contains(&"[plt]".to_owned()));
}

#[test]
fn a_file_is_asked_for_once_and_may_then_be_deleted() {
    let (mut front_end, mut modules) = (with_library(""), Modules::new(limits()));
    let id = map(&mut modules, &mut front_end, "lib.so");
    assert_eq!(map(&mut modules, &mut front_end, "lib.so"), id);
    front_end.run("rm lib.so");
    assert!(names(&mut modules, &mut front_end, id).contains(&"first".to_owned()));
    let queries = front_end.finish().queries;
    assert_eq!(queries.iter().filter(|it| matches!(it, Query::MappedFile { .. })).count(), 1);
}

#[test]
fn a_file_rewritten_in_place_is_another_module() {
    let (mut front_end, mut modules) = (with_library(""), Modules::new(limits()));
    let old = map(&mut modules, &mut front_end, "lib.so");
    front_end.run("cc -shared -fPIC -Dhidden=the_second lib.c -o new.so; cat new.so > lib.so");
    let new = map(&mut modules, &mut front_end, "lib.so");
    assert!(names(&mut modules, &mut front_end, new).contains(&"the_second".to_owned()));
    assert!(names(&mut modules, &mut front_end, old).is_empty());
    let problems = front_end.finish().problems;
    assert!(matches!(problems[..], [Problem::NoSymbols { why: Unavailable::Replaced, .. }]));
}

#[test]
fn a_file_written_after_it_was_mapped_gives_no_names() {
    let a_second_ago = heartbeat::now_ns() - 1_000_000_000;
    let (mut front_end, mut modules) = (with_library(""), Modules::new(limits()));
    let region = region(&front_end.path("lib.so"));
    let stale = modules.map(1, &region, a_second_ago, &mut front_end.broker).module;
    assert!(names(&mut modules, &mut front_end, stale).is_empty());
    let fresh = map(&mut modules, &mut front_end, "lib.so");
    assert!(!names(&mut modules, &mut front_end, fresh).is_empty());
}

#[test]
fn with_few_descriptors_files_are_opened_again_or_the_limit_is_named() {
    let mut front_end = with_library("");
    let mut few = limits();
    few.open_files = 8;
    let mut modules = Modules::new(few);
    front_end.run("for n in $(seq 0 39); do cp lib.so $n.so; done");
    let ids: Vec<_> =
        (0..40).map(|n| map(&mut modules, &mut front_end, &format!("{n}.so"))).collect();
    front_end.run("rm 0.so");
    for (index, &id) in ids.iter().enumerate() {
        assert_eq!(names(&mut modules, &mut front_end, id).is_empty(), index == 0);
        assert!(modules.all.values().map(Module::descriptors).sum::<usize>() <= few.open_files);
    }
    let problems = front_end.finish().problems;
    assert!(matches!(problems[..], [Problem::NoSymbols { why: Unavailable::NoDescriptors, .. }]));
}

#[test]
fn tables_that_do_not_fit_are_left_out_and_reported() {
    let (mut front_end, mut modules) = (with_library(""), Modules::new(Limits::new(0, 1024, 1)));
    let id = map(&mut modules, &mut front_end, "lib.so");
    assert!(names(&mut modules, &mut front_end, id).is_empty());
    let problems = front_end.finish().problems;
    assert!(matches!(problems[..], [Problem::NoSymbols { why: Unavailable::TooLarge, .. }]));
}

#[test]
fn a_damaged_file_gives_bounded_names_or_none() {
    let intact = fs::read(with_library("").path("lib.so")).unwrap();
    let damage = prop::collection::vec((0..intact.len(), any::<u8>()), 1..200);
    proptest!(seeded(), |(damage in damage)| {
        let mut bytes = intact.clone();
        damage.into_iter().for_each(|(offset, byte)| bytes[offset] = byte);
        if let Ok(file) = Elf::parse(Contents::Memory(bytes), limits()) {
            let (mut image, mut scratch) = (Image::load(file, None).0, Scratch::default());
            for name in (0..0x2000).filter_map(|at| image.describe(at, at % 2 == 0, &mut scratch)?.name) {
                prop_assert!(name.text.len() < 1100);
            }
        }
    });
}
