//! Starting up, and the one sentence that says why it could not.

use std::{fs, net::TcpListener, path::Path, process::Command};

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Server, paraphrased};

/// The one line that a failing command prints.
#[track_caller]
fn failure(command: &mut Command) -> String {
    let (_, message) = crate::run(command.env("PARAPHRASED_LOG_LEVEL", "error"), 1);
    assert!(message.starts_with("error: ") && message.lines().count() == 1, "{message}");
    message
}

/// The command with an empty model cache, and a hub at `address`.
fn with_hub(cache: &Path, address: std::net::SocketAddr) -> Command {
    let mut command = paraphrased();
    command.env("HF_HUB_CACHE", cache).env("HF_ENDPOINT", format!("http://{address}")).env("NO_PROXY", "127.0.0.1");
    command.env_remove("HF_HUB_OFFLINE").env_remove("PARAPHRASED_BASE_MODEL");
    command
}

#[test]
fn a_busy_port_is_named() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = holder.local_addr().unwrap().port().to_string();
    assert!(
        failure(paraphrased().args(["serve", "--port", &port]))
            .contains(&format!("port {port} on 127.0.0.1 is already in use"))
    );
}

#[test]
fn cuda_without_a_gpu_is_refused() {
    let message = failure(paraphrased().args(["serve", "--device", "cuda"]).env("CUDA_VISIBLE_DEVICES", ""));
    assert!(message.contains("no GPU was found"), "{message}");
}

#[test]
fn a_hub_that_hangs_up_or_is_switched_off_is_explained() {
    let (cache, hub) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = hub.local_addr().unwrap();
    std::thread::spawn(move || hub.incoming().for_each(drop));
    let message = failure(with_hub(cache.path(), address).args(["serve", "--port", "0"]));
    assert!(message.contains("facebook/bart-base") && message.contains("check the network"), "{message}");
    assert!(
        failure(with_hub(cache.path(), address).arg("download").env("HF_HUB_OFFLINE", "1")).contains("HF_HUB_OFFLINE")
    );
}

#[test]
fn while_loading_the_server_is_alive_but_not_ready() {
    let (cache, silent_hub) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let server = Server::listening(with_hub(cache.path(), silent_hub.local_addr().unwrap()), &[]);
    assert_eq!(server.request(Method::GET, "/health").send().unwrap().status(), 200);
    for request in [
        server.request(Method::GET, "/ready"),
        server.request(Method::POST, "/paraphrase").json(&json!({"text": "Hi."})),
    ] {
        let reply = request.send().unwrap();
        assert_eq!(reply.status(), 503);
        assert!(reply.headers().contains_key("retry-after"));
    }
}

#[test]
fn after_download_the_binary_serves_offline_from_any_folder() {
    crate::run(paraphrased().arg("download"), 0);
    let elsewhere = tempfile::tempdir().unwrap();
    let mut command = paraphrased();
    command.current_dir(elsewhere.path()).env("HF_HUB_OFFLINE", "1");
    let server = Server::listening(command, &[]).ready();
    assert_eq!(crate::texts(&server.paraphrase(&json!({"text": "Hello there.", "raw": true}))["results"][0]).len(), 3);
}

#[test]
fn a_damaged_or_mismatched_checkpoint_is_refused_by_name() {
    let refusal = |damage: &dyn Fn(&Path)| {
        let folder = tempfile::tempdir().unwrap();
        for file in fs::read_dir("models/default").unwrap().map(Result::unwrap) {
            fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
        }
        damage(folder.path());
        let message = failure(paraphrased().args(["serve", "--port", "0", "--model"]).arg(folder.path()));
        assert!(message.contains(folder.path().to_str().unwrap()), "{message}");
        message
    };
    let cut = |folder: &Path| {
        fs::File::options().write(true).open(folder.join("denoiser.safetensors")).unwrap().set_len(999).unwrap()
    };
    assert!(refusal(&cut).contains("denoiser.safetensors is damaged"));
    assert!(
        refusal(&|folder| fs::remove_file(folder.join("adapter.safetensors")).unwrap())
            .contains("cannot read adapter.safetensors")
    );
    assert!(refusal(&|folder| fs::write(folder.join("config.json"), "{").unwrap()).contains("config.json"));

    for (field, value, names) in [
        ("/format", json!(99), "format 99"),
        ("/model/denoiser/width", json!(64), "has shape"),
        ("/model/denoiser/depth", json!(1), "blocks.1"),
        ("/model/decoder/adapter_rank", json!(3), "adapter.safetensors does not match"),
        ("/model/sampling/steps", json!(0), "sampling.steps"),
    ] {
        let message = refusal(&|folder| {
            let path = folder.join("config.json");
            let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            *config.pointer_mut(field).unwrap() = value.clone();
            fs::write(path, config.to_string()).unwrap();
        });
        assert!(message.contains(names), "{message}");
    }
}

#[test]
fn a_format_1_checkpoint_still_gives_its_recorded_reply() {
    let recorded: Value = serde_json::from_slice(&fs::read("tests/fixtures/format-1/exchange.json").unwrap()).unwrap();
    let reply =
        Server::start(&["--model", "tests/fixtures/format-1", "--precision", "f32"]).paraphrase(&recorded["request"]);
    assert_eq!(json!(crate::texts(&reply["results"][0])), recorded["paraphrases"]);
}

#[test]
fn half_precision_copies_of_the_models_serve() {
    let folder = tempfile::tempdir().unwrap();
    crate::run(paraphrased().args(["download", "--copy-to"]).arg(folder.path()), 0);
    let copy = folder.path().join("facebook/bart-base");
    assert!(fs::metadata(copy.join("model.safetensors")).unwrap().len() < 300_000_000);
    let meaning = folder.path().join("cross-encoder/nli-MiniLM2-L6-H768");
    let halved = Server::start(&["--base-model", copy.to_str().unwrap(), "--meaning-model", meaning.to_str().unwrap()]);
    let body = json!({"text": "Where is my parcel?", "seed": 1});
    let [found, expected] = [&halved, &*crate::server()].map(|server| server.paraphrase(&body)["results"][0].take());
    assert_eq!(crate::texts(&found), crate::texts(&expected));
}

#[test]
fn a_meaning_model_that_is_no_classifier_is_refused() {
    let message = failure(paraphrased().args(["serve", "--port", "0", "--meaning-model", "facebook/bart-base"]));
    assert!(message.contains("meaning model") && message.contains("no entailment label"), "{message}");
}

#[test]
fn a_missing_libtorch_is_explained() {
    let empty = tempfile::tempdir().unwrap();
    assert!(failure(Command::new("scripts/libtorch").env("LIBTORCH", empty.path())).contains("holds no libtorch"));
}

#[test]
fn the_threads_spin_briefly_unless_the_user_chooses() {
    let spins = |chosen: Option<(&str, &str)>| {
        let mut command = paraphrased();
        command.arg("--version").env("OMP_DISPLAY_ENV", "verbose").env_remove("GOMP_SPINCOUNT").envs(chosen);
        crate::run(&mut command, 0).1
    };
    assert!(spins(None).contains("GOMP_SPINCOUNT = '4000'"));
    assert!(spins(Some(("OMP_WAIT_POLICY", "passive"))).contains("GOMP_SPINCOUNT = '0'"));
}
