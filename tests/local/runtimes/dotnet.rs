//! .NET, whose compiled code is in a memfd.

use super::{assert_mostly, conda, scene_with};

const CONFIGURATION: &str = r#"{"runtimeOptions": {
    "framework": {"name": "Microsoft.NETCore.App", "version": "10.0.0"},
    "configProperties": {"System.Globalization.Invariant": true}}}"#;

#[test]
#[ignore = "needs tests/install-runtimes"]
fn it_is_named_by_its_perf_map_with_the_variable_that_is_given() {
    let (scene, root) = (scene_with("Hot.cs"), conda("dotnet", "../lib/dotnet"));
    scene.write("Hot.runtimeconfig.json", CONFIGURATION);
    let libraries = format!(
        "{root}/shared/Microsoft.NETCore.App/*/System.Private.CoreLib.dll {root}/shared/*/*/System.Runtime.dll {root}/shared/*/*/System.Console.dll"
    );
    let compiler = format!(
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 {root}/dotnet {root}/sdk/*/Roslyn/bincore/csc.dll"
    );
    scene.run(&format!("{compiler} -O -warn:9999 -warnaserror -nullable $(printf -- '-r:%s ' {libraries}) Hot.cs -out:Hot.dll")).exited(0);

    let collect = format!("safeprof collect -- {root}/dotnet Hot.dll");
    let unnamed = scene.run(&collect).exited(0).said("jit-unnamed");
    let variable =
        unnamed.stderr.split_once("start it with ").unwrap().1.split(' ').next().unwrap();
    scene.run(&format!("{variable} {collect}")).exited(0);
    let report = scene.report();
    let pid = &report.list("processes")[0]["pid"];
    scene.run(&format!("rm -f /tmp/perf-{pid}.map /tmp/perfinfo-{pid}.map /tmp/jit-{pid}.dump"));
    assert_mostly(&scene, "cpu", "Hot.Middle;Hot.Burn", 60.0);
    assert!(!report.has_diagnostic("jit-unnamed"), "{report}");
}
