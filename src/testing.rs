//! What the unit tests share.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use proptest::test_runner::{Config, RngSeed};
use tch::{Device, Kind, Tensor};

use crate::{
    diffusion::checkpoint::Checkpoint,
    nn::{
        runtime::Runtime,
        tensor_file::{TensorFile, Tensors},
    },
    text::lexicon::Lexicon,
};

/// Property tests run the same cases every time.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// The CPU, or the device that `PARAPHRASED_DEVICE` names.
pub fn runtime() -> Runtime {
    let choice = std::env::var("PARAPHRASED_DEVICE").unwrap_or("cpu".into());
    Runtime::new(choice.parse().unwrap(), Some(1)).unwrap()
}

/// Tests run in the crate's root.
pub fn fixture(name: &str) -> PathBuf {
    Path::new("tests/fixtures").join(name)
}

pub fn fixture_json(name: &str) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(fixture(name)).unwrap()).unwrap()
}

pub fn fixture_tensors(name: &str) -> Tensors {
    TensorFile::open(&fixture(name)).unwrap().read_all().unwrap()
}

pub fn default_checkpoint() -> Checkpoint {
    Checkpoint::open(Path::new("models/default")).unwrap()
}

pub fn lexicon() -> &'static Lexicon {
    static LEXICON: LazyLock<Lexicon> = LazyLock::new(|| {
        Lexicon::new(default_checkpoint().config.base.fetch().unwrap().tokenizer().unwrap().whole_words())
    });
    &LEXICON
}

#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.size(), expected.size());
    let [actual, expected] = [actual, expected].map(|tensor| tensor.to_device(Device::Cpu).to_kind(Kind::Float));
    let error = (actual - expected).abs().max().double_value(&[]);
    assert!(error <= tolerance, "the largest error is {error}, over {tolerance}");
}

/// Values from -1 to 1 that follow no pattern.
pub fn patternless(rows: i64, columns: i64) -> Tensor {
    let steps = Tensor::arange(rows * columns, (Kind::Double, Device::Cpu));
    (steps.square() + 1).sin().to_kind(Kind::Float).view([rows, columns])
}

/// A copy that tracks gradients, and so goes through libtorch's kernels in place of ours.
pub fn tracked(tensor: &Tensor) -> Tensor {
    tensor.copy().set_requires_grad(true)
}
