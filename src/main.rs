fn main() -> std::process::ExitCode {
    paraphrased::run()
}
