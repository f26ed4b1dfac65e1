//! The files of `deploy` and `docker`, through the real tools that need no cluster or engine.

use std::{fs, path::Path};

use serde_json::Value;

use crate::harness::{Server, paraphrased, printed, tool};

/// Each `PARAPHRASED_*` setting of a built ConfigMap.
fn settings(manifest: &str) -> Vec<(&str, &str)> {
    let pairs = manifest.lines().filter_map(|line| line.trim().split_once(": "));
    pairs
        .filter(|(name, _)| name.starts_with("PARAPHRASED_"))
        .map(|(name, value)| (name, value.trim_matches('"')))
        .collect()
}

#[track_caller]
fn assert_known<'a>(variables: impl Iterator<Item = &'a str>) {
    let help = printed(paraphrased().args(["serve", "--help"]));
    variables.for_each(|name| assert!(help.contains(name), "serve does not read {name}"));
}

#[test]
fn the_overlays_fit_the_kubernetes_schemas_and_let_no_caller_start_a_download() {
    // Kustomize takes only relative paths.
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(fs::canonicalize("deploy").unwrap(), folder.path().join("deploy")).unwrap();
    fs::write(folder.path().join("kustomization.yaml"), "resources: [deploy/cpu]\ncomponents: [deploy/remote-llm]")
        .unwrap();

    let overlays = [Path::new("deploy/cpu"), Path::new("deploy/gpu"), folder.path()];
    let manifests = overlays.map(|overlay| printed(tool("kustomize").arg("build").arg(overlay)));
    for (manifest, has_llm) in manifests.iter().zip([false, false, true]) {
        assert_known(settings(manifest).into_iter().map(|(name, _)| name));
        assert_eq!(settings(manifest).contains(&("PARAPHRASED_NO_LLM", "true")), !has_llm);
    }
    // The validator knows only Kubernetes' own kinds.
    let documents = manifests[..2].iter().flat_map(|manifest| manifest.split("\n---\n"));
    let own: Vec<&str> = documents.filter(|document| !document.contains("monitoring.coreos.com")).collect();
    let path = folder.path().join("built.yaml");
    fs::write(&path, own.join("\n---\n")).unwrap();
    let report = printed(tool("kubernetes-validate").arg("--strict").arg(path));
    assert_eq!(report.matches(" passed for ").count(), own.len(), "{report}");

    let mut command = paraphrased();
    command.envs(settings(&manifests[2]));
    assert_eq!(Server::listening(command, &[]).llm_info()["backend"], "llama-server");
}

#[test]
fn the_compose_files_combine() {
    let mut compose = tool("docker-compose");
    for file in ["compose", "compose.llm", "compose.cuda"] {
        compose.args(["--file", &format!("docker/{file}.yaml")]);
    }
    let project: Value = serde_json::from_str(&printed(compose.args(["config", "--format", "json"]))).unwrap();
    let server = &project["services"]["paraphrased"];
    assert_known(server["environment"].as_object().unwrap().keys().map(String::as_str));
    assert_eq!(server["environment"]["PARAPHRASED_NO_LLM"], "false");
    assert_eq!(server["build"]["args"]["FLAVOR"], "cuda");
}
