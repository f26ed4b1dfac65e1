//! Puts each text back together from its sentences' paraphrases, and explains what is missing.

use std::collections::BTreeSet;

use super::{
    Request,
    document::{Document, Sentence},
    pool::{Candidate, Pool},
    reply::{DropReason, Dropped, Note, Paraphrase, Paraphrases, Score, TraceStep},
};

/// Why an engine wrote no more.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shortfall {
    Budget,
    Deadline,
    /// A search has only so many.
    Beams(usize),
}

pub(super) fn all(request: &Request, documents: &[Document], pools: &[Pool], shortfall: Shortfall) -> Vec<Paraphrases> {
    let assemble = |(text, Document { sentences, absent_keywords }): (&super::Text, &Document)| {
        let text = Text { text: &text.text, sentences, pools };
        let mut result = text.paraphrases(request, shortfall);
        if !absent_keywords.is_empty() {
            let message =
                format!("these keywords are not in the text, and were ignored: {}", absent_keywords.join(", "));
            result.notes.push(Note { code: "keyword_not_found", message, ..Note::default() });
        }
        let own_pools = || sentences.iter().filter_map(|sentence| Some(&pools[sentence.pool.ok()?]));
        if own_pools().any(|pool| pool.is_approximate) {
            let message = "the LLM server gave too few log-probabilities to be sure of every step, so a better token may have been missed".into();
            result.notes.push(Note { code: "approximate_search", message, ..Note::default() });
        }
        if shortfall == Shortfall::Deadline && own_pools().any(|pool| pool.missing(request.n) > 0) {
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
    fn paraphrases(&self, request: &Request, shortfall: Shortfall) -> Paraphrases {
        let own_pools: BTreeSet<usize> = self.sentences.iter().filter_map(|sentence| sentence.pool.ok()).collect();
        let mut dropped: Dropped = own_pools.iter().map(|&pool| &self.pools[pool].dropped).collect();
        let mut result = Paraphrases { paraphrases: Vec::new(), notes: self.unchanged_notes() };

        let available = own_pools.iter().map(|&pool| self.pools[pool].kept.len()).max().unwrap_or(0);
        let most = if let Shortfall::Beams(beams) = shortfall { beams } else { usize::MAX };
        for variant in 0..available.min(request.n).min(most) {
            let paraphrase = self.variant(variant);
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
            let mut reasons = dropped.phrases();
            match shortfall {
                _ if own_pools.is_empty() => reasons.push("the model could take no sentence".into()),
                Shortfall::Beams(beams) if beams < request.n || reasons.is_empty() => {
                    reasons.push(format!("each beam yields at most one, and this decoding has {beams}"));
                }
                _ => {}
            }
            let reasons = reasons.join(", ");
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

    fn variant(&self, variant: usize) -> Paraphrase {
        let text = self.rewrite(variant, |candidate| &candidate.draft.text);
        let trace = self.choices(variant).next().filter(|first| !first.draft.trace.is_empty()).map(|first| {
            let step = |(at, step): (usize, &TraceStep)| TraceStep {
                sigma: step.sigma,
                text: self.rewrite(variant, |candidate| &candidate.draft.trace[at].text),
            };
            first.draft.trace.iter().enumerate().map(step).collect()
        });
        let meaning = self.choices(variant).filter_map(|candidate| candidate.meaning).min_by(f32::total_cmp);
        let completions: Vec<_> =
            self.choices(variant).filter_map(|candidate| candidate.draft.completion.as_ref()).collect();
        let answered = Some(completions.iter()).filter(|_| !completions.is_empty());
        Paraphrase {
            completion: answered
                .clone()
                .map(|parts| parts.map(|part| &*part.completion).collect::<Vec<_>>().join("\n")),
            followed_scheme: answered.map(|mut parts| parts.all(|part| part.followed_scheme)),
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
