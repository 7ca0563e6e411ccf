//! `wasmfleet update`.

use std::fs;

use crate::support::assert_contains;
use crate::support::project::Project;

#[tokio::test]
async fn update_replaces_only_the_sdk_and_keeps_the_old_one() {
    for language in ["rust", "go", "python", "js"] {
        let project = Project::new("updated", &["--lang", language]).await;
        assert_contains(project.succeeds(&["update", "--check"]).await, "up to date");
        let wit = project.read("sdk/wit/wasmfleet.wit");
        project.write("README.md", "mine");
        fs::remove_dir_all(project.dir.join("sdk/wit/http")).unwrap();
        project.write("sdk/wit/wasmfleet.wit", "edited");
        project.write("sdk/retired.txt", "");
        let stale = project.run(&["update", "--check"]).await.unwrap_err();
        assert_contains(stale, "  sdk/retired.txt\n  sdk/wit/http/client.wit\n  sdk/wit/wasmfleet.wit");
        assert_eq!(project.read("sdk/wit/wasmfleet.wit"), "edited");

        assert_contains(project.succeeds(&["update"]).await, ".wasmfleet/old-sdk-1");
        assert_contains(project.succeeds(&["update"]).await, "up to date");
        assert_eq!([project.read("sdk/wit/wasmfleet.wit"), project.read("README.md")], [wit, "mine".into()]);
        project.write("sdk/retired.txt", "");
        assert_contains(project.succeeds(&["update"]).await, ".wasmfleet/old-sdk-2");
        assert_eq!(project.read(".wasmfleet/old-sdk-1/wit/wasmfleet.wit"), "edited");
        fs::remove_dir_all(project.dir.join("sdk")).unwrap();
        assert_contains(project.succeeds(&["update"]).await, "Added the SDK");
        assert_contains(project.succeeds(&["update", "--check"]).await, "up to date");
    }
}

#[tokio::test]
async fn update_leaves_a_link_and_somebody_elses_sdk_alone() {
    let project = Project::new("foreign", &["--lang", "go"]).await;
    let sdk = project.dir.join("sdk");
    fs::rename(&sdk, project.dir.join("shared")).unwrap();
    std::os::unix::fs::symlink("shared", &sdk).unwrap();
    assert_contains(project.run(&["update"]).await.unwrap_err(), "is a link");
    fs::remove_file(&sdk).unwrap();
    fs::create_dir(&sdk).unwrap();
    project.write("sdk/go.mod", "module cloud");
    assert_contains(project.run(&["update"]).await.unwrap_err(), "is no copy of the SDK");
    assert_eq!(project.read("sdk/go.mod"), "module cloud");
    assert_contains(project.run(&["update", "shared/wit"]).await.unwrap_err(), "is no project");
}
