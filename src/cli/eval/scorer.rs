//! Scores each system's outputs as they come, and prints its report.

use std::{fmt::Display, fs::File, io::Write};

use anyhow::{Context, Result};
use serde::Serialize;

use super::Args;
use crate::{
    corpus::Pair,
    eval::{self, Drawn, Judge, ParaJudge, Study},
    llm::{Ask, embedded::DEFAULT_MODEL},
    nn::{hub::ModelId, runtime::Runtime},
    text::lexicon::Lexicon,
};

/// The template and preset behind a report on the LLM route.
#[derive(Clone, Copy, Serialize)]
pub struct Cell<'a> {
    template: Option<&'a str>,
    preset: &'a str,
}

impl<'a> From<&'a Ask> for Cell<'a> {
    fn from(ask: &'a Ask) -> Self {
        Self { template: ask.template.as_ref().map(|template| &*template.name), preset: ask.preset }
    }
}

#[derive(Serialize)]
struct Labelled<'a, T> {
    #[serde(flatten)]
    cell: Option<Cell<'a>>,
    #[serde(flatten)]
    report: T,
}

pub struct Scorer<'a> {
    args: &'a Args,
    pairs: &'a [Pair],
    judge: Judge,
    study: Option<Study>,
    /// Made with the first outputs.
    saved: Option<File>,
}

impl<'a> Scorer<'a> {
    pub fn new(args: &'a Args, pairs: &'a [Pair], runtime: Runtime) -> Result<Self> {
        let usual = if args.para_judge == ParaJudge::Parapluie { DEFAULT_MODEL } else { eval::JUDGE };
        let model = ModelId::new(args.judge.as_deref().unwrap_or(usual));
        let judge = Judge { model, device: runtime.device, precision: args.judge_precision.kind(runtime) };
        let study = || {
            let tokenizer = args.checkpoint()?.config.base.fetch()?.tokenizer()?;
            Study::new(args.para_judge, &judge, Lexicon::new(tokenizer.whole_words()))
        };
        Ok(Self { study: args.is_study().then(study).transpose()?, args, pairs, judge, saved: None })
    }

    pub fn score(&mut self, cell: Option<Cell>, drawn: &[Drawn]) -> Result<()> {
        self.save(drawn)?;
        if let Some(study) = &mut self.study {
            return study
                .rows(&super::sources(self.pairs), drawn)?
                .into_iter()
                .try_for_each(|row| self.print(cell, row));
        }
        let Self { args, pairs, judge, .. } = &*self;
        if let Some(n) = args.sampling.checked {
            return self.print(cell, eval::score_replies(pairs, drawn, n.into(), &args.measures, judge)?);
        }
        let step = |sigma, text: &dyn Fn(&Drawn) -> String| {
            let report = eval::score(pairs, &drawn.iter().map(text).collect::<Vec<_>>(), &args.measures, judge)?;
            self.print(cell, eval::Report { sigma, ..report })
        };
        let Some(traced) = drawn.iter().find(|drawn| !drawn.trace.is_empty()) else {
            return step(None, &|drawn| drawn.text.clone());
        };
        traced.trace.iter().enumerate().try_for_each(|(at, (sigma, _))| {
            step(Some(*sigma), &|drawn| drawn.trace.get(at).map(|(_, text)| text.clone()).unwrap_or_default())
        })
    }

    fn save(&mut self, drawn: &[Drawn]) -> Result<()> {
        let Some(path) = &self.args.save_outputs else { return Ok(()) };
        let line = |drawn: &Drawn| drawn.others.iter().fold(drawn.text.clone(), |line, text| line + "\t" + text) + "\n";
        let lines: String = drawn.iter().map(line).collect();
        let file = self.saved.take().map_or_else(|| File::create_new(path), Ok);
        let written = file.and_then(|file| self.saved.insert(file).write_all(lines.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    fn print(&self, cell: Option<Cell>, report: impl Serialize + Display) -> Result<()> {
        let label = cell.map(|cell| {
            format!(
                "{:<7} {:<7}{}",
                cell.template.unwrap_or("-"),
                cell.preset,
                if self.study.is_some() { "" } else { "\n" }
            )
        });
        let text = match self.args.json {
            true => serde_json::to_string(&Labelled { cell, report })?,
            false => format!("{}{report}", label.unwrap_or_default()),
        };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}
