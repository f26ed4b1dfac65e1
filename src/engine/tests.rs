//! The promise that a sample depends on its seed and source alone.

use std::rc::Rc;

use tch::{Device, Kind};

use super::{Job, Model, Sample, Settings, Steering};
use crate::{batching::Batch, nn::bart::Bart, testing};

/// Alone, a row has its source checked as a draft; in the full batch there is no room for one.
#[test]
fn in_8_bits_a_sample_is_the_same_in_any_batch_on_any_threads() {
    let checkpoint = testing::default_checkpoint();
    let files = checkpoint.config.base.fetch().unwrap();
    let (bart, tokenizer) = (Bart::load(&files, Device::Cpu, Kind::Int8).unwrap(), files.tokenizer().unwrap());
    let model = Model::load(&checkpoint, &bart, Rc::new(bart.encoder().unwrap())).unwrap();
    let texts =
        ["Where is my parcel?", "The train to the airport leaves from the second platform every hour.", "Okay."];
    let job = |index: usize| {
        let settings = Settings { beams: 1 + index % 5 / 4, ..Settings::defaults(&model.config) };
        let source = tokenizer.encode(texts[index % texts.len()]).unwrap().into();
        let mut job = Job::new(0, &model.config, source, settings, 7, index);
        job.steering = (index % 4 == 3).then(|| Steering { controller: 0, keywords: std::iter::once(1..2).collect() });
        job
    };
    let jobs: Vec<Job> = (0..15).map(job).collect();
    let run = |threads: i32, size: usize| -> Vec<Sample> {
        tch::set_num_threads(threads);
        let batch = |jobs: &[Job]| model.run(&jobs.iter().collect::<Vec<_>>(), &mut Batch::standalone()).unwrap();
        jobs.chunks(size).flat_map(batch).collect()
    };
    let alone = run(1, 1);
    assert!(alone.iter().all(|sample| sample.complete && sample.score < 0.0));
    for (sample, alone) in [run(1, jobs.len()), run(2, 4)].iter().flat_map(|samples| samples.iter().zip(&alone)) {
        assert_eq!(sample.tokens, alone.tokens);
        // The final softmax is libtorch's. A bit that differed before it would have grown a thousandfold.
        assert!((sample.score - alone.score).abs() < 5e-6, "{sample:?} against {alone:?}");
    }
}
