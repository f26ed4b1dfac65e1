//! `paraphrased eval`.

use std::{fs::File, io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::options::{CorpusArgs, ModelArgs, RuntimeArgs, at_least_one};
use crate::{
    corpus::{self, Pair},
    diffusion::{config::ModelConfig, solver::Sampler},
    engine::Settings,
    eval::{self, Asking, Drawn, Measure},
    nn::{hub::ModelId, runtime::Runtime},
};

#[derive(clap::Args)]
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
    /// The entailment model behind the usable rate
    #[arg(long, env = "PARAPHRASED_JUDGE", value_name = "MODEL", default_value = eval::JUDGE)]
    judge: String,
    /// Use only the first pairs
    #[arg(long, env = "PARAPHRASED_LIMIT", value_name = "PAIRS", value_parser = at_least_one::<usize>())]
    limit: Option<usize>,
    /// Write the outputs to this new file, one a line; tabs separate a checked reply's paraphrases
    #[arg(long, env = "PARAPHRASED_SAVE_OUTPUTS", value_name = "FILE")]
    save_outputs: Option<PathBuf>,
    /// Print each report as a line of JSON
    #[arg(long, env = "PARAPHRASED_JSON")]
    json: bool,
    #[command(flatten)]
    corpus: CorpusArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
    #[command(flatten)]
    models: ModelArgs,
    #[command(flatten, next_help_heading = "Sampling (the defaults are the checkpoint's)")]
    sampling: SamplingArgs,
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

    let drawn = outputs(args, &pairs, total, runtime)?;
    if let Some(path) = &args.save_outputs {
        let line = |drawn: &Drawn| drawn.others.iter().fold(drawn.text.clone(), |line, text| line + "\t" + text) + "\n";
        let lines: String = drawn.iter().map(line).collect();
        let written = File::create_new(path).and_then(|mut file| file.write_all(lines.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }

    let print = |sigma: Option<f64>, text: &dyn Fn(&Drawn) -> String| -> Result<()> {
        let outputs: Vec<String> = drawn.iter().map(text).collect();
        let (measures, judge, device) = (&args.measures, &ModelId::new(&args.judge), runtime.device);
        let report = match args.sampling.checked {
            Some(n) => eval::score_replies(&pairs, &drawn, n.into(), measures, judge, device)?,
            None => eval::Report { sigma, ..eval::score(&pairs, &outputs, measures, judge, device)? },
        };
        Ok(writeln!(
            std::io::stdout(),
            "{}",
            if args.json { serde_json::to_string(&report)? } else { report.to_string() }
        )?)
    };
    let Some(traced) = drawn.iter().find(|drawn| !drawn.trace.is_empty()) else {
        return print(None, &|drawn| drawn.text.clone());
    };
    (0..traced.trace.len()).try_for_each(|step| {
        print(Some(traced.trace[step].0), &|drawn| {
            drawn.trace.get(step).map(|(_, text)| text.clone()).unwrap_or_default()
        })
    })
}

/// One for each of `pairs`, which are the first of the file's `total`.
fn outputs(args: &Args, pairs: &[Pair], total: usize, runtime: Runtime) -> Result<Vec<Drawn>> {
    let untraced = |text: &String| Drawn { text: text.clone(), ..Drawn::default() };
    match (&args.outputs, args.baseline) {
        (Some(path), _) => {
            let lines = corpus::read_lines(path)?;
            let (found, wanted) = (lines.len(), pairs.len());
            ensure!(found == wanted || found == total, "{} has {found} lines for {wanted} pairs", path.display());
            Ok(lines[..wanted].iter().map(untraced).collect())
        }
        (None, Some(Baseline::Source)) => Ok(pairs.iter().map(|pair| untraced(&pair.source)).collect()),
        (None, Some(Baseline::Reference)) => Ok(pairs.iter().map(|pair| untraced(&pair.target)).collect()),
        (None, None) => {
            let [checkpoint] =
                <[_; 1]>::try_from(args.models.open()?).ok().context("eval scores one --model at a time")?;
            let settings = args.sampling.settings(&checkpoint.config)?;
            let sources: Vec<&str> = pairs.iter().map(|pair| pair.source.as_str()).collect();
            let SamplingArgs { ref keywords, checked, min_meaning, seed, .. } = args.sampling;
            let last = || checkpoint.controllers.len().checked_sub(1).context("--keywords needs a controller");
            let (controller, seed) = (keywords.as_ref().map(|_| last()).transpose()?, seed.unwrap_or(0));
            ensure!(min_meaning.is_none_or(|min| (0.0..=1.0).contains(&min)), "--min-meaning must be from 0 to 1");
            match checked.map(usize::from) {
                None => eval::draw(checkpoint, &sources, settings, controller, seed, runtime),
                Some(n) => {
                    let meaning_model = args.models.meaning_model();
                    let asking = Asking { n, min_meaning, meaning_model, settings, controller, seed };
                    eval::ask(checkpoint, &sources, &asking, runtime)
                }
            }
        }
    }
}
