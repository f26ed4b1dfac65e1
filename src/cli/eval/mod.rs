//! `paraphrased eval`.

mod grid;
mod scorer;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::{grid::GridArgs, scorer::Scorer};
use super::{
    llm::LlmArgs,
    options::{CorpusArgs, InferenceArgs, ModelArgs, Precision, at_least_one},
};
use crate::{
    corpus::{Pair, Source},
    diffusion::{checkpoint::Checkpoint, config::ModelConfig, solver::Sampler},
    engine::Settings,
    eval::{self, Drawn, Measure, ParaJudge, Replies, Route},
    llm::Abilities,
    nn::runtime::Runtime,
    pipeline::Diffusion,
};

/// The flags that only the diffusion route has.
const DIFFUSION_FLAGS: [&str; 10] =
    ["outputs", "baseline", "diversity", "steps", "sampler", "guidance_scale", "beams", "no_plan", "keywords", "trace"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("route").conflicts_with_all(DIFFUSION_FLAGS))]
pub struct Args {
    /// A file of sources and references: .csv, .tsv or .jsonl
    #[arg(value_name = "PAIRS")]
    file: PathBuf,
    /// Score this file, with one output a line for each pair, in place of a checkpoint. A blank line is a miss
    #[arg(long, env = "PARAPHRASED_OUTPUTS", value_name = "FILE", conflicts_with_all = ["baseline", "SamplingArgs"])]
    outputs: Option<PathBuf>,
    /// Score one of the file's own columns in place of a checkpoint
    #[arg(long, env = "PARAPHRASED_BASELINE", conflicts_with = "SamplingArgs")]
    baseline: Option<Baseline>,
    /// What to measure
    #[arg(long, env = "PARAPHRASED_MEASURES", value_delimiter = ',', default_value = "usable,bert-score")]
    measures: Vec<Measure>,
    /// Report the study's Scheme, Para, distances and H in place of the measures
    #[arg(long, env = "PARAPHRASED_STUDY", conflicts_with = "trace")]
    study: bool,
    /// What decides Para
    #[arg(long, env = "PARAPHRASED_PARA_JUDGE", default_value = "entailment")]
    para_judge: ParaJudge,
    /// The judge's model [default: facebook/bart-large-mnli, or for ParaPLUIE the default LLM]
    #[arg(long, env = "PARAPHRASED_JUDGE", value_name = "MODEL")]
    judge: Option<String>,
    /// What the judge's weights are held in; auto is several times faster
    #[arg(long, env = "PARAPHRASED_JUDGE_PRECISION", default_value = "f32")]
    judge_precision: Precision,
    /// Use only the first pairs
    #[arg(long, env = "PARAPHRASED_LIMIT", value_name = "PAIRS", value_parser = at_least_one::<usize>())]
    limit: Option<usize>,
    /// Write the outputs to this new file, one a line; tabs separate a checked reply's paraphrases. A grid's cells follow one another
    #[arg(long, env = "PARAPHRASED_SAVE_OUTPUTS", value_name = "FILE")]
    save_outputs: Option<PathBuf>,
    /// Print each report as a line of JSON
    #[arg(long, env = "PARAPHRASED_JSON")]
    json: bool,
    #[command(flatten)]
    corpus: CorpusArgs,
    #[command(flatten)]
    runtime: InferenceArgs,
    #[command(flatten)]
    models: ModelArgs,
    #[command(flatten, next_help_heading = "Sampling (the defaults are the checkpoint's)")]
    sampling: SamplingArgs,
    #[command(flatten, next_help_heading = "The LLM route")]
    grid: GridArgs,
    #[command(flatten)]
    llm: LlmArgs,
}

impl Args {
    fn is_study(&self) -> bool {
        self.study || self.grid.grid
    }

    fn checkpoint(&self) -> Result<Checkpoint> {
        let [checkpoint] = <[_; 1]>::try_from(self.models.open()?).ok().context("eval scores one --model at a time")?;
        Ok(checkpoint)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Baseline {
    Source,
    Reference,
}

#[derive(clap::Args)]
struct SamplingArgs {
    /// From 0 to 1
    #[arg(long, env = "PARAPHRASED_DIVERSITY")]
    diversity: Option<f64>,
    /// Denoising steps
    #[arg(long, env = "PARAPHRASED_STEPS")]
    steps: Option<usize>,
    /// dpm-solver++, ddim or ddpm
    #[arg(long, env = "PARAPHRASED_SAMPLER", value_parser = |name: &str| serde_json::from_value::<Sampler>(name.into()))]
    sampler: Option<Sampler>,
    /// Classifier-free guidance; 1 is none
    #[arg(long, env = "PARAPHRASED_GUIDANCE_SCALE")]
    guidance_scale: Option<f64>,
    /// Beams of the decoder
    #[arg(long, env = "PARAPHRASED_BEAMS")]
    beams: Option<usize>,
    /// Seeds the noise [default: 0]
    #[arg(long, env = "PARAPHRASED_SEED")]
    seed: Option<u64>,
    /// Hide the plan, and sample the decoder at this temperature (0 is greedy): the baseline without diffusion
    #[arg(long, env = "PARAPHRASED_NO_PLAN", value_name = "TEMPERATURE", conflicts_with_all = ["trace", "beams"])]
    no_plan: Option<f32>,
    /// Steer each sample by its source's longest words, with the last --controller or else the checkpoint's own
    #[arg(long, env = "PARAPHRASED_KEYWORDS", value_parser = ["auto"], conflicts_with = "no_plan")]
    keywords: Option<String>,
    /// Score the server's checked replies for this `n`, in place of one raw sample
    #[arg(long, env = "PARAPHRASED_CHECKED", value_name = "N", value_parser = clap::value_parser!(u8).range(1..=32), conflicts_with_all = ["trace", "no_plan"])]
    checked: Option<u8>,
    /// With --checked: drop candidates whose meaning is lower [default: the server's]
    #[arg(long, env = "PARAPHRASED_MIN_MEANING", requires = "checked")]
    min_meaning: Option<f64>,
    /// Score every denoising step
    #[arg(long, env = "PARAPHRASED_TRACE")]
    trace: bool,
}

impl SamplingArgs {
    fn settings(&self, config: &ModelConfig) -> Result<Settings> {
        let mut config = config.clone();
        let sampling = &mut config.sampling;
        sampling.diversity = self.diversity.unwrap_or(sampling.diversity);
        sampling.steps = self.steps.unwrap_or(sampling.steps);
        sampling.sampler = self.sampler.unwrap_or(sampling.sampler);
        sampling.guidance_scale = self.guidance_scale.unwrap_or(sampling.guidance_scale);
        sampling.beams = self.beams.or(self.no_plan.map(|_| 1)).unwrap_or(sampling.beams);
        config.validate()?;
        if let Some(temperature) = self.no_plan {
            ensure!(
                config.decoder.adapter_rank.is_some(),
                "--no-plan needs a checkpoint whose decoder reads the source"
            );
            ensure!((0.0..=10.0).contains(&temperature), "the temperature of --no-plan must be from 0 to 10");
        }
        Ok(Settings { trace: self.trace, no_plan: self.no_plan, ..Settings::defaults(&config) })
    }
}

pub fn run(args: &Args) -> Result<()> {
    let runtime = args.runtime.resolve()?;
    runtime.enter();
    let (corpus, mut pairs) = (args.corpus.corpus(vec![args.file.clone()]), Vec::new());
    let total = corpus.check()? as usize;
    corpus.for_each(|pair| {
        pairs.extend((pairs.len() < args.limit.unwrap_or(total)).then_some(pair));
        Ok(())
    })?;
    ensure!(args.save_outputs.as_ref().is_none_or(|path| !path.exists()), "the file of --save-outputs already exists");

    ensure!(
        args.sampling.min_meaning.is_none_or(|min| (0.0..=1.0).contains(&min)),
        "--min-meaning must be from 0 to 1"
    );
    ensure!(args.is_study() || args.para_judge == ParaJudge::Entailment, "--para-judge needs --study or --grid");

    if args.grid.is_chosen() {
        return score_llm(args, &pairs, runtime);
    }
    let drawn = outputs(args, &pairs, total, runtime)?;
    Scorer::new(args, &pairs, runtime)?.score(None, &drawn)
}

fn sources(pairs: &[Pair]) -> Vec<&str> {
    pairs.iter().map(|pair| pair.source.as_str()).collect()
}

fn score_llm(args: &Args, pairs: &[Pair], runtime: Runtime) -> Result<()> {
    let templates = args.llm.templates()?;
    // A misspelt name should not wait for a download.
    args.grid.cells(&templates, Abilities::ALL)?;
    let backend = args.llm.loader(runtime, |_| {})?.wait()?;
    let replies = Replies::start(args.checkpoint()?, &args.models.meaning_model(), runtime)?;
    let (mut scorer, SamplingArgs { checked, min_meaning, .. }) = (Scorer::new(args, pairs, runtime)?, &args.sampling);
    for ask in args.grid.cells(&templates, backend.abilities())?.into_iter().map(Arc::new) {
        let drawn =
            replies.ask(&Route::Llm(&backend, ask.clone()), &sources(pairs), checked.map(usize::from), *min_meaning)?;
        scorer.score(Some(ask.as_ref().into()), &drawn)?;
    }
    Ok(())
}

/// One for each of `pairs`, which are the first of the file's `total`.
fn outputs(args: &Args, pairs: &[Pair], total: usize, runtime: Runtime) -> Result<Vec<Drawn>> {
    let untraced = |text: &String| Drawn { text: text.clone(), ..Drawn::default() };
    match (&args.outputs, args.baseline) {
        (Some(path), _) => {
            let lines = Source { path, reading: args.corpus.corpus(Vec::new()).reading }.read_lines()?;
            let (found, wanted) = (lines.len(), pairs.len());
            ensure!(found == wanted || found == total, "{} has {found} lines for {wanted} pairs", path.display());
            Ok(lines[..wanted].iter().map(untraced).collect())
        }
        (None, Some(Baseline::Source)) => Ok(pairs.iter().map(|pair| untraced(&pair.source)).collect()),
        (None, Some(Baseline::Reference)) => Ok(pairs.iter().map(|pair| untraced(&pair.target)).collect()),
        (None, None) => {
            let checkpoint = args.checkpoint()?;
            let settings = args.sampling.settings(&checkpoint.config)?;
            let SamplingArgs { ref keywords, checked, min_meaning, seed, .. } = args.sampling;
            let last = || checkpoint.controllers.len().checked_sub(1).context("--keywords needs a controller");
            let (steering, seed) = (keywords.as_ref().map(|_| last()).transpose()?, seed.unwrap_or(0));
            let Some(n) = checked else {
                return eval::draw(checkpoint, &sources(pairs), settings, steering, seed, runtime);
            };
            let controller = steering.or((!checkpoint.controllers.is_empty()).then_some(0));
            let route =
                Route::Diffusion(Diffusion { model: 0, controller, always_steer: steering.is_some(), seed, settings });
            Replies::start(checkpoint, &args.models.meaning_model(), runtime)?.ask(
                &route,
                &sources(pairs),
                Some(n.into()),
                min_meaning,
            )
        }
    }
}
