#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod spin;

fn main() -> std::process::ExitCode {
    paraphrased::run()
}
