//! Scores a system's outputs against their sources and references.

mod bert_score;
mod bleu;
mod parapluie;
mod replies;
mod report;
mod sample;
mod study;
#[cfg(test)]
mod tests;
mod usable;

use anyhow::Result;
use clap::ValueEnum;
use tch::{Device, Kind};

pub use self::{
    replies::{Replies, Route},
    report::Report,
    sample::{Drawn, draw},
    study::{ParaJudge, Study},
    usable::JUDGE,
};
use crate::{
    corpus::Pair,
    nn::hub::ModelId,
    text::{
        distance::{edit_distance, jaccard_distance},
        keywords,
    },
};

/// The measures that need a model. The others cost nothing and are always given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Measure {
    /// Only BLEU, div-4 and the distances
    Text,
    /// The usable rate and perplexity (BART-large-MNLI and GPT-2)
    Usable,
    /// BERTScore and iBScore (RoBERTa-large)
    BertScore,
}

/// The model that decides whether the meaning is kept, and how it runs.
pub struct Judge {
    pub model: ModelId,
    pub device: Device,
    pub precision: Kind,
}

/// `outputs` holds one for each pair; an empty one is a miss.
pub fn score(pairs: &[Pair], outputs: &[String], measures: &[Measure], judge: &Judge) -> Result<Report> {
    let _no_gradients = tch::no_grad_guard();
    let outputs: Vec<&str> = outputs.iter().map(|output| output.trim()).collect();
    let (sources, references): (Vec<&str>, Vec<&str>) = pairs.iter().map(|pair| (&*pair.source, &*pair.target)).unzip();
    let answered: Vec<(&str, &str)> =
        sources.iter().copied().zip(outputs.iter().copied()).filter(|(_, output)| !output.is_empty()).collect();
    let mean = |measure: fn(&str, &str) -> f64| {
        answered.iter().map(|(source, output)| measure(source, output)).sum::<f64>() / answered.len().max(1) as f64
    };
    let mut report = Report {
        pairs: pairs.len(),
        missing: pairs.len() - answered.len(),
        keyword_recall: keyword_recall(&sources, &outputs),
        bleu: bleu::corpus_bleu(&outputs, &references),
        source_bleu: bleu::corpus_bleu(&outputs, &sources),
        div4: bleu::distinct_ngrams(&outputs, 4),
        words: mean(|_, output| output.split_whitespace().count() as f64),
        edit_distance: mean(edit_distance),
        jaccard_distance: mean(jaccard_distance),
        ..Report::default()
    };
    if measures.contains(&Measure::Usable) {
        let verdicts = usable::judge(&answered, judge)?;
        let percent = |count: usize| Some(100.0 * count as f64 / pairs.len() as f64);
        report.usable = percent(verdicts.iter().filter(|verdict| verdict.is_usable()).count());
        report.same_meaning = percent(verdicts.iter().filter(|verdict| verdict.same_meaning).count());
        report.different = percent(verdicts.iter().filter(|verdict| verdict.different).count());
        report.fluent = percent(verdicts.iter().filter(|verdict| verdict.fluent).count());
        report.perplexity = usable::perplexity(&verdicts);
    }
    if measures.contains(&Measure::BertScore) {
        let score = 100.0 * bert_score::f1_scores(&outputs, &references, judge.device)?.iter().sum::<f64>()
            / pairs.len() as f64;
        (report.bert_score, report.ib_score) = (Some(score), Some(score - report.source_bleu));
    }
    Ok(report)
}

/// As [`score`] for each reply's first paraphrase, with the figures of the whole replies, which asked for `n`.
pub fn score_replies(
    pairs: &[Pair],
    replies: &[Drawn],
    n: usize,
    measures: &[Measure],
    judge: &Judge,
) -> Result<Report> {
    let firsts: Vec<String> = replies.iter().map(|reply| reply.text.clone()).collect();
    let mut report = score(pairs, &firsts, measures, judge)?;
    let full = replies.iter().filter(|reply| !reply.text.is_empty() && reply.others.len() + 1 == n).count();
    report.full_replies = Some(100.0 * full as f64 / pairs.len() as f64);
    if let Some(rate) = report.same_meaning {
        let _no_gradients = tch::no_grad_guard();
        let others: Vec<(&str, &str)> = pairs
            .iter()
            .zip(replies)
            .flat_map(|(pair, reply)| reply.others.iter().map(|text| (&*pair.source, &**text)))
            .collect();
        let kept = rate * pairs.len() as f64 + 100.0 * usable::count_same_meaning(&others, judge)? as f64;
        report.all_same_meaning = Some(kept / (pairs.len() - report.missing + others.len()).max(1) as f64);
    }
    Ok(report)
}

/// The percentage of the words that `"keywords": "auto"` picks which stand in the outputs, in any letter case.
fn keyword_recall(sources: &[&str], outputs: &[&str]) -> f64 {
    let is_kept = |(source, output): (&&str, &&str)| -> Vec<bool> {
        keywords::longest(source).into_iter().map(|word| !keywords::find(output, &source[word]).is_empty()).collect()
    };
    let kept: Vec<bool> = sources.iter().zip(outputs).flat_map(is_kept).collect();
    100.0 * kept.iter().filter(|&&is_kept| is_kept).count() as f64 / kept.len().max(1) as f64
}
