//! Which templates and presets of the LLM route to score.

use anyhow::Result;

use crate::llm::{Abilities, Ask, Choices, Overrides, Templates};

const STUDY_PRESETS: [&str; 3] = ["none", "small", "huge"];

#[derive(clap::Args)]
pub struct GridArgs {
    /// Score the LLM route in place of a checkpoint
    #[arg(long, env = "PARAPHRASED_LLM", group = "route")]
    llm: bool,
    /// As --llm --study, and by default over every template and the study's three presets
    #[arg(long, env = "PARAPHRASED_GRID", group = "route")]
    pub grid: bool,
    /// The templates to score [default: the server's]
    #[arg(long, env = "PARAPHRASED_TEMPLATES", value_name = "NAMES", value_delimiter = ',', requires = "route")]
    templates: Vec<String>,
    /// The presets to score with each [default: the server's]
    #[arg(long, env = "PARAPHRASED_PRESETS", value_name = "NAMES", value_delimiter = ',', requires = "route")]
    presets: Vec<String>,
    /// Overrides of each preset, as a request's `decoding`
    #[arg(long, env = "PARAPHRASED_DECODING", value_name = "JSON", requires = "route", value_parser = |json: &str| serde_json::from_str::<Overrides>(json))]
    decoding: Option<Overrides>,
}

impl GridArgs {
    pub fn is_chosen(&self) -> bool {
        self.llm || self.grid
    }

    /// Each template with each preset. A whole grid holds those that the backend can run.
    pub fn cells(&self, templates: &Templates, abilities: Abilities) -> Result<Vec<Ask>> {
        let named = |given: &[String], all: Vec<String>| -> Vec<Option<String>> {
            let names = if given.is_empty() && self.grid { all } else { given.to_vec() };
            if names.is_empty() { vec![None] } else { names.into_iter().map(Some).collect() }
        };
        let presets = abilities.presets().map(|(name, _)| name).filter(|name| STUDY_PRESETS.contains(name));
        let presets = named(&self.presets, presets.map(String::from).collect());
        let mut cells = Vec::new();
        for template in named(&self.templates, abilities.templates(templates)) {
            for preset in presets.iter().cloned() {
                let choices = Choices {
                    template: template.clone(),
                    preset,
                    overrides: self.decoding.clone().unwrap_or_default(),
                    examples: None,
                };
                cells.push(choices.settle(templates, abilities)?);
            }
        }
        Ok(cells)
    }
}
