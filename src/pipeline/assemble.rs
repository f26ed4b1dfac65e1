//! Puts each text back together from its sentences' paraphrases, and explains what is missing.

use std::collections::BTreeSet;

use super::{
    Request,
    document::{Document, Sentence},
    pool::{Candidate, Pool},
    reply::{DropReason, Dropped, Note, Paraphrase, Paraphrases, Score, TraceStep},
};

/// `out_of_time` says that sampling stopped before its budget was spent.
pub(super) fn all(request: &Request, documents: &[Document], pools: &[Pool], out_of_time: bool) -> Vec<Paraphrases> {
    let assemble = |(text, Document { sentences, absent_keywords }): (&super::Text, &Document)| {
        let text = Text { text: &text.text, sentences, pools };
        let mut result = text.paraphrases(request);
        if !absent_keywords.is_empty() {
            let message =
                format!("these keywords are not in the text, and were ignored: {}", absent_keywords.join(", "));
            result.notes.push(Note { code: "keyword_not_found", message, ..Note::default() });
        }
        if out_of_time
            && sentences.iter().any(|sentence| sentence.pool.is_ok_and(|pool| pools[pool].missing(request.n) > 0))
        {
            let message = "no more samples were drawn, so as to meet the deadline; send fewer texts at a time".into();
            result.notes.push(Note { code: "out_of_time", message, ..Note::default() });
        }
        result
    };
    request.texts.iter().zip(documents).map(assemble).collect()
}

struct Text<'a> {
    text: &'a str,
    sentences: &'a [Sentence],
    pools: &'a [Pool],
}

impl<'a> Text<'a> {
    fn paraphrases(&self, request: &Request) -> Paraphrases {
        let own_pools: BTreeSet<usize> = self.sentences.iter().filter_map(|sentence| sentence.pool.ok()).collect();
        let mut dropped: Dropped = own_pools.iter().map(|&pool| &self.pools[pool].dropped).collect();
        let mut result = Paraphrases { paraphrases: Vec::new(), notes: self.unchanged_notes() };

        let available = own_pools.iter().map(|&pool| self.pools[pool].kept.len()).max().unwrap_or(0);
        for variant in 0..available.min(request.n) {
            let paraphrase = self.variant(variant, request);
            // Sentences that stay as they were can pull the whole text under the limit.
            if paraphrase.score.edit_distance < request.min_distance {
                dropped.add(DropReason::TooClose, 1);
                continue;
            }
            if self.choices(variant).any(|candidate| !candidate.draft.complete) {
                let message =
                    format!("the sample at index {variant} reached the decoder's length limit and is unfinished");
                result.notes.push(Note { code: "cut_off", message, ..Note::default() });
            }
            result.paraphrases.push(paraphrase);
        }

        if result.paraphrases.len() < request.n {
            let reasons = if own_pools.is_empty() {
                "the model could take no sentence".into()
            } else {
                dropped.phrases().join(", ")
            };
            let message = format!("{} of {}: {reasons}", result.paraphrases.len(), request.n);
            result.notes.push(Note {
                code: "fewer_than_requested",
                message,
                dropped: Some(dropped),
                ..Note::default()
            });
        }
        result
    }

    /// A sentence's `variant`-th best, or its best when it has fewer.
    fn choice(&self, sentence: &Sentence, variant: usize) -> Option<&'a Candidate> {
        let kept = &self.pools[sentence.pool.ok()?].kept;
        kept.get(variant).or(kept.first())
    }

    fn choices(&self, variant: usize) -> impl Iterator<Item = &'a Candidate> {
        self.sentences.iter().filter_map(move |sentence| self.choice(sentence, variant))
    }

    fn variant(&self, variant: usize, request: &Request) -> Paraphrase {
        let text = self.rewrite(variant, |candidate| &candidate.draft.text);
        let trace = self.choices(variant).next().filter(|_| request.settings.trace).map(|first| {
            let step = |(at, step): (usize, &TraceStep)| TraceStep {
                sigma: step.sigma,
                text: self.rewrite(variant, |candidate| &candidate.draft.trace[at].text),
            };
            first.draft.trace.iter().enumerate().map(step).collect()
        });
        let meaning = self.choices(variant).filter_map(|candidate| candidate.meaning).min_by(f32::total_cmp);
        Paraphrase {
            score: meaning.into_iter().fold(Score::distances(self.text, &text), Score::with_meaning),
            text,
            trace,
        }
    }

    /// The text with each sentence that has a paraphrase replaced by `words` of it.
    fn rewrite(&self, variant: usize, words: impl Fn(&'a Candidate) -> &'a str) -> String {
        let (mut output, mut copied) = (String::new(), 0);
        for sentence in self.sentences {
            if let Some(candidate) = self.choice(sentence, variant) {
                output += &self.text[copied..sentence.range.start];
                output += words(candidate);
                copied = sentence.range.end;
            }
        }
        output + &self.text[copied..]
    }

    fn unchanged_notes(&self) -> Vec<Note> {
        let note = |sentence: &Sentence| {
            let reason = match sentence.pool {
                Err(skipped) => skipped.to_string(),
                // For a lone sentence, `fewer_than_requested` says it all.
                Ok(pool) if self.pools[pool].kept.is_empty() && self.sentences.len() > 1 => {
                    "no sample passed the checks".into()
                }
                Ok(_) => return None,
            };
            let start = self.text[..sentence.range.start].chars().count();
            let end = start + self.text[sentence.range.clone()].chars().count();
            let message = format!("the sentence at characters {start} to {end} was left as it is: {reason}");
            Some(Note { code: "sentence_unchanged", message, start: Some(start), end: Some(end), dropped: None })
        };
        self.sentences.iter().filter_map(note).collect()
    }
}
