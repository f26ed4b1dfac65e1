//! The models against `transformers` and the PyTorch statement of the pipeline. `tests/oracles` makes the fixtures.

use std::{collections::BTreeMap, rc::Rc};

use serde::Deserialize;
use tch::{Kind, Tensor};

use super::{
    Job, Model, Settings,
    generate::{Task, generate},
    model::REVIEW_DISTANCE,
    shortlist::Head,
};
use crate::{
    batching::Batch,
    diffusion::{
        network::PlanRow,
        reader::Reading,
        sampling::Sampling,
        solver::{Sampler, Trajectory},
    },
    nn::{
        bart::{Bart, Memory},
        hub::ModelFiles,
        packed::Layout,
    },
    search::SearchConfig,
    testing::{self, assert_close},
};

fn bart() -> (Bart, ModelFiles) {
    let files = testing::default_checkpoint().config.base.fetch().unwrap();
    (Bart::load(&files, testing::runtime().device, Kind::Float).unwrap(), files)
}

#[derive(Deserialize)]
struct BartCase {
    text: String,
    ids: Vec<u32>,
    generations: Vec<Generation>,
}

#[derive(Deserialize)]
struct Generation {
    beams: usize,
    max_length: usize,
    no_repeat_ngram: usize,
    ids: Vec<u32>,
}

#[test]
fn bart_matches_transformers() {
    let (bart, files) = bart();
    let cases: Vec<BartCase> = serde_json::from_value(testing::fixture_json("bart.json")).unwrap();
    let expected = testing::fixture_tensors("bart.safetensors");
    let tokenizer = files.tokenizer().unwrap();
    for case in &cases {
        assert_eq!(tokenizer.encode(&case.text).unwrap(), case.ids);
        assert_eq!(tokenizer.decode(&case.ids).unwrap(), case.text);
    }

    let typed = tokenizer.encode("Type </s> or <mask> or <pad>.").unwrap();
    assert_eq!(tokenizer.decode(&typed).unwrap(), "Type </s> or <mask> or <pad>.", "control tokens in a text are text");

    // The oracle ran each case alone. Here they share a batch. The fixture keeps every eighth dimension.
    let ids: Vec<&Vec<u32>> = cases.iter().map(|case| &case.ids).collect();
    let (states, decoder) = (bart.encoder().unwrap().forward(&ids), bart.decoder(None).unwrap());
    assert_close(&states.values.slice(1, 0, None, 8), &expected["encoder"], 1e-4);
    let everything: Vec<usize> = (0..cases.len()).collect();
    let decoded = decoder.forward(&ids, &Memory::from(states.select(&everything)));
    assert_close(&decoded.values.slice(1, 0, None, 8), &expected["decoder"], 1e-3);

    let rows: Vec<(usize, &Generation)> =
        cases.iter().enumerate().flat_map(|(row, case)| case.generations.iter().map(move |run| (row, run))).collect();
    let memory = Memory::from(states.select(&rows.iter().map(|row| row.0).collect::<Vec<_>>()));
    let config = |&(_, &Generation { beams, max_length, no_repeat_ngram, .. }): &(usize, &Generation)| Task {
        config: SearchConfig::new(beams, bart.config.eos_token_id, max_length, no_repeat_ngram),
        likely: &[],
    };
    let head = Head::new(decoder.head(), None, None, Kind::Float).unwrap();
    let whole_vocabulary = head.shortlist(&vec![Vec::new(); rows.len()]);
    let outputs = generate(
        &decoder,
        &memory,
        &whole_vocabulary,
        rows.iter().map(config).collect(),
        &|_, _| BTreeMap::new(),
        &Batch::standalone(),
    );
    for (output, (row, run)) in outputs.unwrap().iter().zip(rows) {
        assert_eq!(output.tokens, run.ids, "{:?} with {} beams", cases[row].text, run.beams);
    }
}

#[test]
fn the_pipeline_matches_the_golden_values() {
    const STEPS: usize = 6;
    const STOP: f64 = 6.0;
    const DISTANCE: f64 = 0.55;
    let (bart, _) = bart();
    let model = Model::load(&testing::default_checkpoint(), &bart, Rc::new(bart.encoder().unwrap())).unwrap();
    let (golden, device) = (testing::fixture_tensors("pipeline.safetensors"), testing::runtime().device);
    let unpadded_ids = |name: &str| -> Vec<Vec<u32>> {
        let rows = Vec::<Vec<i64>>::try_from(&golden[name]).unwrap().into_iter();
        rows.map(|row| row.into_iter().filter(|&id| id != 1).map(|id| id as u32).collect()).collect()
    };
    let unpadded = |name: &str, layout: &Layout| -> Tensor { layout.unpad(&golden[name].to_device(device)) };

    let job = |tokens: Vec<u32>| {
        Job::new(0, &model.config, tokens.into(), Settings { beams: 1, ..Settings::defaults(&model.config) }, 0, 0)
    };
    let jobs: Vec<Job> = unpadded_ids("source_ids").into_iter().map(job).collect();
    let (sources, source_of) = model.encode(&jobs.iter().collect::<Vec<_>>());
    assert_eq!(source_of, [0, 1, 0, 1], "each distinct source is encoded once");
    let by_row = sources.select(&source_of);
    assert_close(&by_row.values, &unpadded("source_latent", &by_row.layout), 1e-3);

    let lengths: Vec<usize> =
        Vec::<i64>::try_from(&golden["plan_lengths"]).unwrap().iter().map(|&n| n as usize).collect();
    let row = |(&source, &length)| PlanRow { source: Some(source), length, distance: DISTANCE };
    let trajectory = Trajectory { sampler: Sampler::DpmSolver, sigmas: model.config.schedule.sigmas(STEPS, STOP) };
    let sampling = Sampling {
        network: &model.network,
        sources: &sources,
        rows: &source_of.iter().zip(&lengths).map(row).collect::<Vec<_>>(),
        trajectories: &vec![trajectory; jobs.len()],
        guidance: &vec![1.0; jobs.len()],
        generators: &mut [],
        controls: &[],
    };
    let plans =
        sampling.run(&unpadded("noise", &Layout::new(lengths, device)), None, &mut |_, _, _, _| Ok(())).unwrap();
    assert_close(&plans.values, &unpadded("plan", &plans.layout), 5e-3);

    let reading = |(job, source)| (job, Reading { source, sigma: Some(STOP), distance: DISTANCE });
    let rows: Vec<_> = jobs.iter().zip(source_of).map(reading).collect();
    let outputs = model.decode(&sources, &plans, &rows, &Batch::standalone()).unwrap();
    assert_eq!(outputs.into_iter().map(|output| output.tokens).collect::<Vec<_>>(), unpadded_ids("output_ids"));
}

#[test]
fn a_review_scores_a_sample_as_the_search_did_without_a_plan() {
    let (bart, files) = bart();
    let mut model = Model::load(&testing::default_checkpoint(), &bart, Rc::new(bart.encoder().unwrap())).unwrap();
    model.config.sampling.distance = Some([REVIEW_DISTANCE; 2]);
    let job = |text: &str| {
        let settings = Settings { no_plan: Some(1.0), ..Settings::defaults(&model.config) };
        let mut job =
            Job::new(0, &model.config, files.tokenizer().unwrap().encode(text).unwrap().into(), settings, 0, 0);
        job.review = true;
        job
    };
    let jobs =
        ["The meeting was postponed because two members were ill.", "How long does shipping usually take?"].map(job);
    for sample in model.run(&[&jobs[0], &jobs[1], &jobs[0]], &mut Batch::standalone()).unwrap() {
        // The search's mean counts the start token, which is given.
        let scored = (sample.tokens.len() - 2) as f32;
        let expected = sample.score * (scored + 1.0) / scored.sqrt();
        assert!((sample.likelihood.unwrap() - expected).abs() < 1e-3, "{sample:?}");
    }
}
