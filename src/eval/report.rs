//! One system's figures.

use std::fmt;

use serde::Serialize;

/// Rates and scores run from 0 to 100, distances from 0 to 1. `None` was not measured.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// In a trace, the noise level of the step that was scored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sigma: Option<f64>,
    pub pairs: usize,
    /// Pairs without an output. They count against BLEU, BERTScore and the rates.
    pub missing: usize,
    pub usable: Option<f64>,
    pub same_meaning: Option<f64>,
    pub different: Option<f64>,
    pub fluent: Option<f64>,
    /// Of checked replies: the share that have all `n` paraphrases.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full_replies: Option<f64>,
    /// Of checked replies: the share of all their paraphrases that keep the meaning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all_same_meaning: Option<f64>,
    /// The share of the sources' longest words that their outputs hold.
    pub keyword_recall: f64,
    pub bleu: f64,
    pub source_bleu: f64,
    pub div4: f64,
    pub perplexity: Option<f64>,
    pub bert_score: Option<f64>,
    pub ib_score: Option<f64>,
    pub edit_distance: f64,
    pub jaccard_distance: f64,
    pub words: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let margin = |rate: f64| 1.96 * (rate * (100.0 - rate) / self.pairs as f64).sqrt();
        let lines = [
            ("Noise level", self.sigma, 2),
            ("Pairs", Some(self.pairs as f64), 0),
            ("Without an output", Some(self.missing as f64), 0),
            ("Usable, %", self.usable, 1),
            ("  95% margin", self.usable.map(margin), 1),
            ("  Same meaning, %", self.same_meaning, 1),
            ("  Different enough, %", self.different, 1),
            ("  Fluent, %", self.fluent, 1),
            ("Full replies, %", self.full_replies, 1),
            ("All: same meaning, %", self.all_same_meaning, 1),
            ("Keyword recall, %", Some(self.keyword_recall), 1),
            ("BLEU", Some(self.bleu), 2),
            ("Source BLEU", Some(self.source_bleu), 2),
            ("div-4", Some(self.div4), 2),
            ("GPT-2 perplexity", self.perplexity, 1),
            ("BERTScore", self.bert_score, 2),
            ("iBScore", self.ib_score, 2),
            ("Edit distance", Some(self.edit_distance), 3),
            ("Jaccard distance", Some(self.jaccard_distance), 3),
            ("Words", Some(self.words), 1),
        ];
        let mut measured = lines.into_iter().filter_map(|(name, value, digits)| Some((name, value?, digits)));
        measured.try_for_each(|(name, value, digits)| writeln!(f, "{name:<22}{value:>9.digits$}"))
    }
}
