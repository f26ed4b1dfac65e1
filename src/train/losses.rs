//! What each stage minimises.

use anyhow::{Context, Result, bail};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;
use tch::{Kind, Tensor};

use super::{
    dataset::Example,
    encodings::Encodings,
    keywords,
    recipe::{AdapterRecipe, ControllerRecipe, DenoiserRecipe},
};
use crate::{
    diffusion::{
        config::PlanLength,
        denoiser::{Mixture, Prediction},
        network::PlanRow,
        reader::Reading,
        sampling::Sampling,
        schedule::{Schedule, cosine_sigma},
        solver::Trajectory,
    },
    engine::{Model, likelihood::token_log_probs, shortlist::recased},
    nn::{
        packed::{Layout, Packed, floats, indices},
        tokenizer::Tokenizer,
    },
};

/// A batch of examples in memory.
pub struct Loaded {
    /// Latents.
    sources: Packed,
    targets: Packed,
    source_tokens: Vec<Vec<u32>>,
    target_tokens: Vec<Vec<u32>>,
    distances: Vec<f64>,
}

impl Loaded {
    pub fn new(examples: &[Example], encodings: &Encodings, model: &Model) -> Result<Self> {
        let (sources, targets): (Vec<_>, Vec<_>) =
            examples.iter().map(|example| (example.source, example.target)).unzip();
        let device = model.reader.decoder.head().device();
        Ok(Self {
            source_tokens: sources.iter().map(|&entry| encodings.tokens(entry)).collect::<Result<_>>()?,
            target_tokens: targets.iter().map(|&entry| encodings.tokens(entry)).collect::<Result<_>>()?,
            sources: model.network.normalize(encodings.states(&sources, device)?),
            targets: model.network.normalize(encodings.states(&targets, device)?),
            distances: examples.iter().map(|example| example.distance).collect(),
        })
    }

    /// Each row's clean plan, from the given rows of the targets. A padded plan is filled up with the mean latent, zero.
    fn plans(&self, model: &Model, mut rows: Vec<Vec<usize>>) -> Packed {
        let (device, zero_row) = (self.targets.layout.device(), self.targets.values.size()[0] as usize);
        if model.config.plan_length == PlanLength::Padded {
            rows.iter_mut().for_each(|row| row.resize(model.config.max_tokens, zero_row));
        }
        Packed {
            layout: Layout::new(rows.iter().map(Vec::len).collect(), device),
            values: self.targets.values.constant_pad_nd([0, 0, 0, 1]).index_select(0, &indices(rows.concat(), device)),
        }
    }

    fn rows(&self) -> std::ops::Range<usize> {
        0..self.distances.len()
    }
}

/// A scalar to minimise, and its parts by name for the log.
pub struct Loss {
    pub total: Tensor,
    pub parts: Vec<(&'static str, Tensor)>,
}

/// A batch's targets as plans, before and after noise.
struct Noised {
    clean: Packed,
    /// `[T, D]`.
    noisy: Tensor,
    rows: Vec<PlanRow>,
    sigmas: Vec<f64>,
}

impl Noised {
    /// `dropout` is the share of rows that get the null source.
    fn new(
        log_normal_sigma: Option<[f64; 2]>,
        dropout: f64,
        model: &Model,
        batch: &Loaded,
        rng: &mut ChaCha8Rng,
    ) -> Result<Self> {
        let clean = batch.plans(model, batch.rows().map(|row| batch.targets.layout.span(row).collect()).collect());
        let (layout, device) = (&clean.layout, clean.layout.device());
        let plan_row = |row: usize| PlanRow {
            source: (!rng.random_bool(dropout)).then_some(row),
            length: layout.lengths()[row],
            distance: batch.distances[row],
        };
        let rows: Vec<PlanRow> = batch.rows().map(plan_row).collect();
        let sigma = |_| match (log_normal_sigma, model.config.schedule) {
            (Some([median, deviation]), _) => Ok(median * (deviation * rng.sample::<f64, _>(StandardNormal)).exp()),
            (None, Schedule::Cosine { timesteps }) => {
                Ok(cosine_sigma(rng.random_range(0..timesteps) as f64, timesteps))
            }
            (None, Schedule::Geometric { .. }) => bail!("a geometric schedule needs log_normal_sigma"),
        };
        let sigmas = batch.rows().map(sigma).collect::<Result<Vec<f64>>>()?;
        let scale =
            floats(sigmas.iter().map(|&sigma| sigma as f32), device).index_select(0, &layout.sequence).unsqueeze(1);
        Ok(Self { noisy: clean.values.addcmul(&clean.values.randn_like(), &scale), clean, rows, sigmas })
    }

    /// The error of the predicted latent and, with a mixture head, its cross-entropy, with each token's `weights` `[T]`.
    fn loss(&self, prediction: Prediction, batch: &Loaded, weights: Option<Tensor>) -> Loss {
        let error = (prediction.z0 - &self.clean.values).square().mean(Kind::Float);
        let Some(Mixture { probabilities, anchor_tokens }) = prediction.mixture else {
            return Loss { total: error.shallow_clone(), parts: vec![("latent", error)] };
        };
        let sources: Vec<&[u32]> =
            self.rows.iter().map(|row| row.source.map_or(&[][..], |row| &batch.source_tokens[row])).collect();
        let entropy =
            mixture_entropy(&probabilities, &anchor_tokens, &sources, &batch.target_tokens, &self.clean.layout);
        let entropy = weights.into_iter().fold(entropy, |entropy, weights| entropy * weights).mean(Kind::Float);
        Loss { total: &error * 3.0 + &entropy, parts: vec![("latent", error), ("token", entropy)] }
    }
}

/// The denoiser's loss, through the model's controller, which is shown each target's keywords near their places.
pub fn controller(
    recipe: &ControllerRecipe,
    model: &Model,
    tokenizer: &Tokenizer,
    batch: &Loaded,
    rng: &mut ChaCha8Rng,
) -> Result<Loss> {
    let controller = model.controllers.first().context("the model has no controller")?;
    let noised = Noised::new(recipe.log_normal_sigma, 0.0, model, batch, rng)?;
    let Noised { noisy, rows, sigmas, .. } = &noised;
    let (mut masked, mut weights) = (Vec::new(), Vec::new());
    for ((source, target), row) in batch.source_tokens.iter().zip(&batch.target_tokens).zip(rows) {
        let spans = keywords::choose(tokenizer, source, target, recipe.random_spans, rng)?;
        let jitter = || (recipe.jitter * rng.sample::<f64, _>(StandardNormal)).round() as isize;
        masked.push(controller.mask(target, &spans, target.len(), jitter));
        let weight = |at| if spans.iter().any(|span| span.contains(&at)) { recipe.keyword_weight as f32 } else { 1.0 };
        weights.extend((0..row.length).map(weight));
    }
    let hints = controller.hints(&model.encoder, &model.network, &masked, rows);
    let frozen = model.network.bind(&batch.sources, rows)(noisy, sigmas).z0;
    let prediction = controller.bind(&batch.sources, rows, &hints)(&frozen, noisy, sigmas);
    Ok(noised.loss(prediction, batch, Some(floats(weights, noisy.device()))))
}

/// The prediction's loss and, with a length predictor, its likelihood.
pub fn denoiser(recipe: &DenoiserRecipe, model: &Model, batch: &Loaded, rng: &mut ChaCha8Rng) -> Result<Loss> {
    let noised = Noised::new(recipe.log_normal_sigma, recipe.condition_dropout, model, batch, rng)?;
    let prediction = model.network.bind(&batch.sources, &noised.rows)(&noised.noisy, &noised.sigmas);
    let (mut loss, device) = (noised.loss(prediction, batch, None), noised.noisy.device());
    if let Some(predictor) = &model.network.lengths.predictor {
        let (mean, log_deviation) =
            predictor.forward(&batch.sources, &batch.rows().zip(batch.distances.clone()).collect::<Vec<_>>());
        let log_ratio =
            |row: usize| (batch.target_tokens[row].len() as f32 / batch.source_tokens[row].len() as f32).ln();
        let deviate = (floats(batch.rows().map(log_ratio), device) - mean) / log_deviation.exp();
        let surprise = (deviate.square() * 0.5 + log_deviation).mean(Kind::Float);
        loss.total = &loss.total + &surprise * 0.1;
        loss.parts.push(("length", surprise));
    }
    Ok(loss)
}

/// Cross-entropy `[T]` on the summed probability of every anchor and source row that holds the right token.
/// `probabilities` is `[T, anchors + S]`. A token that no component holds, and padding, add nothing.
fn mixture_entropy(
    probabilities: &Tensor,
    anchor_tokens: &Tensor,
    sources: &[&[u32]],
    targets: &[Vec<u32>],
    layout: &Layout,
) -> Tensor {
    const NO_TOKEN: usize = u32::MAX as usize;
    let (device, slots) = (layout.device(), (probabilities.size()[1] - anchor_tokens.size()[0]) as usize);
    let fill = |tokens: &[u32], length: usize, filler: usize| -> Vec<usize> {
        tokens.iter().map(|&token| token as usize).chain(std::iter::repeat(filler)).take(length).collect()
    };
    let wanted = targets.iter().zip(layout.lengths()).flat_map(|(tokens, &length)| fill(tokens, length, NO_TOKEN + 1));
    let wanted = indices(wanted, device).unsqueeze(1);
    let offered =
        indices(sources.iter().flat_map(|tokens| fill(tokens, slots, NO_TOKEN)), device).view([-1, slots as i64]);
    let holds = Tensor::cat(
        &[anchor_tokens.eq_tensor(&wanted), offered.index_select(0, &layout.sequence).eq_tensor(&wanted)],
        1,
    );
    let log_right = ((probabilities * &holds).sum_dim_intlist(1, false, Kind::Float) + 1e-20).log();
    -(log_right * holds.any_dim(1, false))
}

/// The decoder's cross-entropy on the target, given the source and a plan as flawed as a sampled one.
pub fn adapter(
    recipe: &AdapterRecipe,
    model: &Model,
    tokenizer: &Tokenizer,
    batch: &Loaded,
    rng: &mut ChaCha8Rng,
) -> Result<Loss> {
    let (plans, stops) = flawed_plans(recipe, model, batch, rng)?;
    let reading = |row: usize| Reading {
        source: row,
        sigma: (!rng.random_bool(recipe.plan_dropout)).then_some(stops[row]),
        distance: batch.distances[row],
    };
    let memory =
        model.reader.memory(&model.network, &batch.sources, &plans, &batch.rows().map(reading).collect::<Vec<_>>())?;

    let vocabulary = |(source, target): (&Vec<u32>, &Vec<u32>)| {
        Ok([&**source, target, &recased(&tokenizer.decode(source)?, tokenizer)?].concat())
    };
    let vocabularies =
        batch.source_tokens.iter().zip(&batch.target_tokens).map(vocabulary).collect::<Result<Vec<_>>>()?;
    let shortlist = model.head.shortlist(&vocabularies);
    let entropy =
        -token_log_probs(&model.reader.decoder, &memory, &shortlist, &batch.target_tokens)?.values.mean(Kind::Float);
    Ok(Loss { total: entropy.shallow_clone(), parts: vec![("token", entropy)] })
}

/// Plans sampled from around each damaged target, and the noise levels at which they stopped.
///
/// The solver starts above the stop, so some of a plan's words are the denoiser's own, as all are
/// when serving. That teaches the decoder to check a plan against the source.
fn flawed_plans(
    recipe: &AdapterRecipe,
    model: &Model,
    batch: &Loaded,
    rng: &mut ChaCha8Rng,
) -> Result<(Packed, Vec<f64>)> {
    let _no_gradients = tch::no_grad_guard();
    let tokens_in_batch = batch.targets.values.size()[0] as usize;
    let damage = |row: usize| {
        let mut rows: Vec<usize> = batch.targets.layout.span(row).collect();
        let inner = 1..rows.len() - 1;
        for own in &mut rows[inner] {
            if rng.random_bool(recipe.swap) {
                *own = rng.random_range(0..tokens_in_batch);
            }
        }
        let lengthen = rng.random_bool(0.5);
        for _ in 0..rng.random_range(0..=2 + rows.len() / 24) {
            if rows.len() > 3 {
                let at = rng.random_range(1..rows.len() - 1);
                if !lengthen {
                    rows.remove(at);
                } else if rows.len() < model.config.max_tokens {
                    rows.insert(at, rows[at]);
                }
            }
        }
        rows
    };
    let damaged = batch.plans(model, batch.rows().map(damage).collect());

    let [lowest, highest] = recipe.stop_sigma;
    let stops: Vec<f64> = batch.rows().map(|_| lowest * (highest / lowest).powf(rng.random())).collect();
    let trajectory = |&stop: &f64| {
        let start = stop * recipe.start_factor.powf(rng.random());
        let sigmas = match recipe.solver_steps {
            steps if steps > 1 && start > stop => Schedule::Geometric { max_sigma: start }.sigmas(steps, stop),
            _ => vec![stop],
        };
        Trajectory { sampler: model.config.sampling.sampler, sigmas }
    };
    let plan_row = |row: usize| PlanRow {
        source: Some(row),
        length: damaged.layout.lengths()[row],
        distance: batch.distances[row],
    };
    let sampling = Sampling {
        network: &model.network,
        sources: &batch.sources,
        rows: &batch.rows().map(plan_row).collect::<Vec<_>>(),
        trajectories: &stops.iter().map(trajectory).collect::<Vec<_>>(),
        guidance: &vec![1.0; stops.len()],
        generators: &mut batch.rows().map(|_| ChaCha8Rng::from_rng(rng)).collect::<Vec<_>>(),
        controls: &[],
    };
    let plans =
        sampling.run(&damaged.values.randn_like(), Some(damaged.values.shallow_clone()), &mut |_, _, _, _| Ok(()))?;
    Ok((plans, stops))
}
