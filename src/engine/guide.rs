//! Leans the decoder toward outputs that will pass the checks, by adding to the scores of a few tokens.

use std::collections::BTreeMap;

use anyhow::Result;

use super::shortlist::recased;
use crate::nn::tokenizer::Tokenizer;

/// For a missing phrase's first token: enough to win against a synonym, not against grammar.
const START: f32 = 1.5;
/// For the next token of a phrase that has been begun.
const FINISH: f32 = 12.0;
/// For a token that has reached its limit.
const OVERUSE: f32 = -5.0;
/// An output counts as a copy until it has this many new pairs of neighbouring tokens for each token of the source.
const NEW_PAIRS: f32 = 0.25;

#[derive(Clone, Debug, Default)]
pub struct Guide {
    /// The source's words in another letter case. They are allowed, and not pushed.
    pub recased: Vec<u32>,
    /// What an output must hold.
    pub phrases: Vec<Phrase>,
    /// Tokens, and how often each may be written.
    pub limits: Vec<(u32, usize)>,
    /// Each pair of neighbouring source tokens whose second begins a word that is free to change, and how hard to push it.
    pub free_pairs: Vec<([u32; 2], f32)>,
}

#[derive(Clone, Debug)]
pub struct Phrase {
    /// Its tokens after a space and, if the source has it so, without one. Only the first spelling is invited.
    pub spellings: Vec<Spelling>,
    /// How often it must occur.
    pub count: usize,
}

#[derive(Clone, Debug)]
pub struct Spelling {
    /// At least one.
    pub tokens: Vec<u32>,
    /// Once this many are written, they can begin nothing but the phrase.
    pub certain_after: usize,
}

pub fn occurrences(tokens: &[u32], part: &[u32]) -> usize {
    tokens.windows(part.len()).filter(|window| *window == part).count()
}

impl Guide {
    /// One that changes no score.
    pub fn neutral(text: &str, tokenizer: &Tokenizer) -> Result<Self> {
        Ok(Self { recased: recased(text, tokenizer)?, ..Self::default() })
    }

    /// The phrases' tokens, which the decoder must be able to write.
    pub fn tokens(&self) -> impl Iterator<Item = u32> {
        let spellings = self.phrases.iter().flat_map(|phrase| &phrase.spellings);
        spellings.flat_map(|spelling| spelling.tokens.iter().copied())
    }

    /// What to add to the log-probabilities of the token that follows `written`, which opens with the start token as `source` does.
    /// `copy_penalties` holds one for each free pair: what to take from a token that would carry on a copy of the source.
    pub fn nudges(&self, source: &[u32], written: &[u32], copy_penalties: &[f32]) -> BTreeMap<u32, f32> {
        let mut nudges = BTreeMap::new();
        let new_pairs = || written.windows(2).filter(|pair| occurrences(source, pair) == 0).count();
        if !self.free_pairs.is_empty() && (new_pairs() as f32) < NEW_PAIRS * source.len() as f32 {
            let copying =
                self.free_pairs.iter().zip(copy_penalties).filter(|((pair, _), _)| written.last() == Some(&pair[0]));
            nudges.extend(copying.map(|((pair, weight), penalty)| (pair[1], -penalty * weight)));
        }
        let spent = self.limits.iter().filter(|&&(token, limit)| occurrences(written, &[token]) >= limit);
        nudges.extend(spent.map(|&(token, _)| (token, OVERUSE)));

        let is_missing = |phrase: &&Phrase| {
            phrase.spellings.iter().map(|spelling| occurrences(written, &spelling.tokens)).sum::<usize>() < phrase.count
        };
        let spellings = self.phrases.iter().filter(is_missing).flat_map(|phrase| phrase.spellings.iter().enumerate());
        for (index, Spelling { tokens, certain_after }) in spellings {
            let begun = (1..tokens.len()).rfind(|&length| written.ends_with(&tokens[..length])).unwrap_or(0);
            // The plan chooses how a sentence opens.
            if begun > 0 || index == 0 && written.len() > 1 {
                let nudge = nudges.entry(tokens[begun]).or_insert(START);
                *nudge = nudge.max(if begun >= *certain_after { FINISH } else { START });
            }
        }
        nudges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nudges(guide: &Guide, written: &[u32]) -> Vec<(u32, f32)> {
        guide.nudges(&[0, 5, 6, 7, 8, 2], written, &[2.0]).into_iter().collect()
    }

    #[test]
    fn a_phrase_is_invited_then_finished_then_left_alone() {
        let phrases = vec![Phrase { spellings: vec![Spelling { tokens: vec![5, 6, 7], certain_after: 2 }], count: 1 }];
        let guide = Guide { phrases, ..Guide::default() };
        assert_eq!(nudges(&guide, &[0]), []);
        assert_eq!(nudges(&guide, &[0, 1]), [(5, START)]);
        assert_eq!(nudges(&guide, &[0, 5]), [(6, START)]);
        assert_eq!(nudges(&guide, &[0, 5, 6]), [(7, FINISH)]);
        assert_eq!(nudges(&guide, &[0, 5, 6, 7, 5, 6]), []);
    }

    #[test]
    fn repeats_are_discouraged_and_copying_only_until_the_output_is_new() {
        let guide = Guide { limits: vec![(5, 1)], free_pairs: vec![([7, 8], 1.0)], ..Guide::default() };
        assert_eq!(nudges(&guide, &[0, 5, 6, 7]), [(5, OVERUSE), (8, -2.0)]);
        assert_eq!(nudges(&guide, &[0, 9, 9, 7]), []);
    }
}
