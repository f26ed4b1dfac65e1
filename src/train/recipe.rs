//! A recipe file: the model to make, the pairs to keep, and how to train each stage.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::diffusion::{config::ModelConfig, controller_file::MAX_STRENGTH, schedule::Schedule};

const BUILT_IN: [(&str, &str); 3] = [
    ("compact", include_str!("../../models/recipes/compact.toml")),
    ("gpu", include_str!("../../models/recipes/gpu.toml")),
    ("paper", include_str!("../../models/recipes/paper.toml")),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    #[serde(default)]
    pub seed: u64,
    /// Run linear layers in bfloat16. Weights and optimizer state stay in float32.
    #[serde(default)]
    pub bf16: bool,
    pub model: ModelConfig,
    pub data: DataRecipe,
    pub denoiser: DenoiserRecipe,
    /// Present exactly when the model has an adapter.
    pub adapter: Option<AdapterRecipe>,
    /// Used only by a run that trains a controller, so it is no part of another run's fingerprint.
    #[serde(skip_serializing)]
    pub controller: Option<ControllerRecipe>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataRecipe {
    /// Also train from target to source.
    pub both_ways: bool,
    /// Keep pairs whose edit distance is in this range.
    pub distance: [f64; 2],
    /// Keep pairs whose target would pass the server's text checks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checks: bool,
    pub meaning: Option<MeaningFilter>,
}

/// Keeps pairs that an entailment model accepts in both directions.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MeaningFilter {
    pub model: String,
    pub min: f32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DenoiserRecipe {
    pub optimizer: OptimizerRecipe,
    /// The share of rows that see the null source.
    pub condition_dropout: f64,
    /// The median noise level and the deviation of its logarithm. Without it, time is uniform on the cosine schedule.
    pub log_normal_sigma: Option<[f64; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdapterRecipe {
    pub optimizer: OptimizerRecipe,
    /// The range of noise levels at which training plans stop.
    pub stop_sigma: [f64; 2],
    /// A plan starts from the noised target at up to this many times its stop, and takes `solver_steps` from there.
    pub start_factor: f64,
    pub solver_steps: usize,
    /// The share of a target's rows that are swapped for other sentences'.
    pub swap: f64,
    /// The share of rows decoded without a plan.
    pub plan_dropout: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ControllerRecipe {
    pub optimizer: OptimizerRecipe,
    /// The share of examples whose keywords are random runs of words, not the longest ones.
    pub random_spans: f64,
    /// The deviation, in tokens, of a keyword's place in the hint from its place in the target.
    pub jitter: f64,
    /// How many times a keyword's token counts in the token loss.
    pub keyword_weight: f64,
    /// As the denoiser's. Keywords matter most at the high noise levels, where words are chosen.
    pub log_normal_sigma: Option<[f64; 2]>,
    /// Scales both zero layers when serving.
    pub strength: f64,
}

/// A stage ends at `steps` or after `minutes` of training, whichever comes first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OptimizerRecipe {
    pub steps: Option<u64>,
    pub minutes: Option<f64>,
    /// Target tokens in a batch.
    pub batch_tokens: usize,
    /// Batches in a step.
    #[serde(default = "one")]
    pub accumulate: usize,
    pub learning_rate: f64,
    #[serde(default)]
    pub warmup_steps: u64,
    /// The share of the stage, at its end, over which the rate falls to zero.
    #[serde(default)]
    pub cooldown: f64,
    #[serde(default)]
    pub weight_decay: f64,
}

fn one() -> usize {
    1
}

impl OptimizerRecipe {
    /// How much of the stage is done, from 0 to 1.
    pub fn progress(&self, step: u64, seconds: f64) -> f64 {
        let share =
            |done: f64, total: Option<f64>| total.map_or(0.0, |total| if done < total { done / total } else { 1.0 });
        share(step as f64, self.steps.map(|steps| steps as f64)).max(share(seconds / 60.0, self.minutes))
    }

    pub fn rate(&self, step: u64, progress: f64) -> f64 {
        let warmup = ((step + 1) as f64 / self.warmup_steps.max(1) as f64).min(1.0);
        let cooldown = if self.cooldown > 0.0 { ((1.0 - progress) / self.cooldown).min(1.0) } else { 1.0 };
        self.learning_rate * warmup * cooldown
    }

    fn validate(&self) -> Result<()> {
        ensure!(
            self.steps.is_some() || self.minutes.is_some_and(|minutes| minutes >= 0.0),
            "it needs steps or minutes"
        );
        ensure!(self.batch_tokens > 0 && self.accumulate > 0, "batch_tokens and accumulate must be at least 1");
        ensure!(
            self.learning_rate > 0.0 && self.weight_decay >= 0.0,
            "learning_rate must be positive, and weight_decay not negative"
        );
        ensure!(is_share(self.cooldown), "cooldown must be from 0 to 1");
        Ok(())
    }
}

fn is_share(value: f64) -> bool {
    (0.0..=1.0).contains(&value)
}

impl Recipe {
    /// A built-in recipe by name, or a file, with `KEY=VALUE` overrides such as `adapter.optimizer.minutes=5`.
    pub fn load(name: &str, overrides: &[String]) -> Result<Self> {
        let load = || -> Result<Self> {
            let mut table: toml::Table = match BUILT_IN.iter().find(|recipe| recipe.0 == name) {
                Some((_, text)) => text.parse()?,
                None => std::fs::read_to_string(Path::new(name))
                    .context("it is not compact, gpu, paper or a readable file")?
                    .parse()?,
            };
            overrides
                .iter()
                .try_for_each(|setting| set(&mut table, setting).with_context(|| format!("--set {setting}")))?;
            let recipe: Self =
                serde_path_to_error::deserialize(serde_json::to_value(table)?).map_err(|e| anyhow::anyhow!("{e}"))?;
            recipe.validate().map(|()| recipe)
        };
        load().with_context(|| format!("cannot use the recipe {name}"))
    }

    fn validate(&self) -> Result<()> {
        let Self { model, data, denoiser, adapter, controller, .. } = self;
        model.validate().context("model")?;
        ensure!(data.distance[0] <= data.distance[1], "data.distance must be [lowest, highest]");
        denoiser.optimizer.validate().context("denoiser.optimizer")?;
        ensure!(
            is_share(denoiser.condition_dropout) && (denoiser.condition_dropout > 0.0) == (model.null_tokens > 0),
            "denoiser.condition_dropout must be from 0 to 1, and above 0 exactly when model.null_tokens is"
        );
        match denoiser.log_normal_sigma {
            Some([median, deviation]) => {
                ensure!(median > 0.0 && deviation >= 0.0, "denoiser.log_normal_sigma must be positive")
            }
            None => ensure!(
                matches!(model.schedule, Schedule::Cosine { .. }),
                "a geometric schedule needs denoiser.log_normal_sigma"
            ),
        }
        ensure!(
            adapter.is_some() == model.decoder.adapter_rank.is_some(),
            "[adapter] and model.decoder.adapter_rank go together"
        );
        if let Some(adapter) = adapter {
            adapter.optimizer.validate().context("adapter.optimizer")?;
            ensure!(
                0.0 < adapter.stop_sigma[0] && adapter.stop_sigma[0] <= adapter.stop_sigma[1],
                "adapter.stop_sigma must be [lowest, highest]"
            );
            ensure!(
                adapter.start_factor >= 1.0 && adapter.solver_steps >= 1,
                "adapter.start_factor and solver_steps must be at least 1"
            );
            ensure!(
                is_share(adapter.swap) && is_share(adapter.plan_dropout),
                "adapter.swap and plan_dropout must be from 0 to 1"
            );
        }
        if let Some(controller) = controller {
            controller.optimizer.validate().context("controller.optimizer")?;
            ensure!(
                is_share(controller.random_spans) && controller.jitter >= 0.0 && controller.keyword_weight >= 1.0,
                "controller.random_spans must be from 0 to 1, jitter at least 0, and keyword_weight at least 1"
            );
            ensure!(
                (0.0..=MAX_STRENGTH).contains(&controller.strength),
                "controller.strength must be from 0 to {MAX_STRENGTH}"
            );
            ensure!(
                controller.log_normal_sigma.is_none_or(|[median, deviation]| median > 0.0 && deviation >= 0.0),
                "controller.log_normal_sigma must be positive"
            );
        }
        Ok(())
    }
}

/// The value is TOML, or else a bare string. An empty one removes the key.
fn set(table: &mut toml::Table, setting: &str) -> Result<()> {
    let (path, value) = setting.split_once('=').context("expected KEY=VALUE")?;
    let (parents, key) = path.rsplit_once('.').unwrap_or(("", path));
    let mut table = table;
    for parent in parents.split_terminator('.') {
        let entry = table.entry(parent).or_insert_with(|| toml::Table::new().into());
        table = entry.as_table_mut().with_context(|| format!("{parent} is not a table"))?;
    }
    match value {
        "" => table.remove(key),
        _ => table.insert(key.into(), value.parse().unwrap_or_else(|_| value.into())),
    };
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_recipes_are_valid_and_take_overrides() {
        for (name, _) in BUILT_IN {
            let settings = ["model.name=mine", "denoiser.optimizer.steps=5", "data.meaning="].map(String::from);
            let recipe = Recipe::load(name, &settings).unwrap();
            assert_eq!((recipe.model.name.as_str(), recipe.denoiser.optimizer.steps), ("mine", Some(5)));
            assert!(recipe.data.meaning.is_none());
        }
    }

    #[test]
    fn a_misspelt_setting_is_named() {
        let error = Recipe::load("compact", &["denoiser.optimizer.stepz=5".into()]).unwrap_err();
        assert!(format!("{error:#}").contains("denoiser.optimizer.stepz"), "{error:#}");
    }
}
