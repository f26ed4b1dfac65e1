//! Starts the peers: `peers.py`, llama-server and Ollama.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use serde_json::Value;

use crate::{
    Figures,
    harness::{Peer, llm_folder, proc_field, tool},
    load::SENTENCES,
};

pub struct Peers {
    /// Their Python environment, which also keeps their converted models.
    pub folder: PathBuf,
    pub threads: String,
}

impl Peers {
    /// What a peer of `peers.py` prints for the first `sentences`.
    pub fn run(&self, arguments: &[&str], sentences: usize) -> Value {
        let mut command = Command::new(self.folder.join("bin/python"));
        command.args(["benches/speed/peers.py", &self.threads]).arg(&self.folder).args(arguments);
        let mut process =
            command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        process.stdin.take().unwrap().write_all(SENTENCES[..sentences].join("\n").as_bytes()).unwrap();
        serde_json::from_slice(&process.wait_with_output().unwrap().stdout).expect("the peer prints its figures")
    }

    pub fn figures(&self, arguments: &[&str], sentences: usize) -> Figures {
        let printed = self.run(arguments, sentences);
        Figures {
            latency_ms: printed["latency_ms"].as_f64().unwrap(),
            sentences_per_second: printed["sentences_per_second"].as_f64(),
            peak_kb: printed["peak_kb"].as_f64().unwrap(),
        }
    }

    /// A Q8_0 copy of a SmolLM2 model.
    fn quantized(&self, model: &str) -> PathBuf {
        let quantized = self.folder.join(model.replace('/', "--") + ".gguf");
        if !quantized.exists() {
            let (whole, partial) = (quantized.with_extension("f32"), quantized.with_extension("partial"));
            assert!(
                tool("python")
                    .arg("tests/peers/gguf_of.py")
                    .arg(llm_folder(model))
                    .arg(&whole)
                    .status()
                    .unwrap()
                    .success()
            );
            assert!(tool("llama-quantize").args([&whole, &partial]).arg("Q8_0").output().unwrap().status.success());
            std::fs::remove_file(whole).and_then(|()| std::fs::rename(partial, &quantized)).unwrap();
        }
        quantized
    }

    pub fn llama_server(&self, model: &str) -> Peer {
        let command = |port: u16| {
            let mut command = tool("llama-server");
            command.arg("--model").arg(self.quantized(model)).args([
                "--port",
                &port.to_string(),
                "--threads",
                &self.threads,
            ]);
            command.args(["--ctx-size", "1024", "--parallel", "1"]);
            command
        };
        Peer::start(command, "/health")
    }

    /// It has llama.cpp's kernels for each kind of CPU, which conda-forge's llama-server lacks.
    pub fn ollama(&self, model: &str, home: &Path) -> Peer {
        Peer::ollama(home, &self.quantized(model), &self.threads)
    }
}

/// The sum over the processes that `parent` has started. Ollama runs its model in one.
pub fn children_peak_kb(parent: &Child) -> f64 {
    let statuses =
        std::fs::read_dir("/proc").unwrap().map(|entry| format!("{}/status", entry.unwrap().path().display()));
    let children = statuses.filter(|status| proc_field(status, "PPid") == parent.id().to_string());
    children.map(|status| proc_field(&status, "VmHWM").trim_end_matches(" kB").parse::<f64>().unwrap()).sum()
}
