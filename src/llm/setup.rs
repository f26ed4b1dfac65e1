//! Sets up the search for one sentence, in the tokens of whichever model will run it.

use std::collections::{BTreeSet, HashMap};

use super::{
    Decoding, Source,
    decoding::BAN,
    markers::{defuse, pieces},
};
use crate::{
    search::{Penalties, SearchConfig},
    text::words::capitalized,
};

/// A word's tokens within a sentence are those that follow this word's.
const LEAD: &str = "a";

/// The tokens that end and pad a model's sequences.
#[derive(Clone)]
pub struct Endings {
    pub end_tokens: Vec<u32>,
    pub pad_token: Option<u32>,
}

/// The words whose tokens a search must know.
pub struct Setup<'a> {
    decoding: &'a Decoding,
    /// The source's words, if their pairs cost anything.
    words: Vec<String>,
    spared: Vec<String>,
    /// With a bonus: each wanted word's spellings, and the unwanted words.
    wanted: BTreeSet<Vec<String>>,
    unwanted: Vec<String>,
}

impl<'a> Setup<'a> {
    pub fn new(decoding: &'a Decoding, source: &Source) -> Self {
        let (has_cost, has_bonus) = (decoding.source_penalty > 0.0, decoding.detail_bonus > 0.0);
        let words =
            |text: &String| pieces(&defuse(text)).flat_map(str::split_whitespace).map(String::from).collect::<Vec<_>>();
        let literals = source.literals.iter().filter(|_| has_cost || has_bonus);
        let spared: Vec<String> = source.keywords.iter().chain(literals).flat_map(words).collect();
        let spellings =
            |forms: &Vec<String>| forms.iter().flat_map(|word| [word.to_lowercase(), capitalized(word)]).collect();
        let needed = source.needed.iter().map(spellings);
        let wanted = spared.iter().map(|word| vec![word.clone()]).chain(needed);
        Self {
            decoding,
            words: if has_cost { words(&source.text) } else { Vec::new() },
            wanted: wanted.filter(|_| has_bonus).collect(),
            unwanted: source.refused.iter().filter(|_| has_bonus).map(|&word| word.into()).collect(),
            spared,
        }
    }

    /// What to tokenize for [`Self::config`].
    pub fn texts(&self) -> BTreeSet<String> {
        let anywhere = || self.spared.iter().chain(self.wanted.iter().flatten()).cloned();
        let spaced = self.words.iter().chain(&self.unwanted).cloned().chain(anywhere());
        let bare =
            anywhere().chain(self.words.first().cloned()).chain(self.unwanted.iter().map(|word| capitalized(word)));
        spaced.flat_map(|word| [LEAD.into(), format!("{LEAD} {word}")]).chain(bare).collect()
    }

    /// The search starts from a prefix of `prefix_length` tokens, of which the first `prompt_length` are not its own.
    pub fn config(
        &self,
        tokens: &HashMap<String, Vec<u32>>,
        endings: &Endings,
        prefix_length: usize,
        prompt_length: usize,
    ) -> SearchConfig {
        let bare = |word: &str| tokens.get(word).map_or(&[][..], Vec::as_slice);
        let spaced = |word: &str| bare(&format!("{LEAD} {word}")).get(bare(LEAD).len()..).unwrap_or_default();
        let decoding = self.decoding;
        let cost = if decoding.source_penalty >= BAN { f32::INFINITY } else { decoding.source_penalty };
        // Only pairs that span two words count: a ban within a word would force a misspelling.
        let mut pairs = BTreeSet::new();
        for (at, pair) in self.words.windows(2).enumerate() {
            let ends = spaced(&pair[0]).last().into_iter().chain(bare(&pair[0]).last().filter(|_| at == 0));
            pairs.extend(ends.filter_map(|&end| Some([end, *spaced(&pair[1]).first()?])));
        }
        // A lone space, as before a digit, starts any number of things.
        let start = |word: &String| {
            [bare(word).first(), spaced(word).first().filter(|_| spaced(word).get(1..) != Some(bare(word)))]
        };
        let single = |word: &String| {
            [spaced(word), bare(&capitalized(word))].into_iter().filter(|tokens| tokens.len() == 1).flatten()
        };
        SearchConfig {
            beams: decoding.beams,
            groups: decoding.beam_groups,
            end_tokens: endings.end_tokens.clone(),
            pad_token: endings.pad_token,
            max_length: prefix_length.max(prompt_length + decoding.max_new_tokens),
            prompt_length,
            length_penalty: decoding.length_penalty,
            penalties: Penalties {
                diversity: decoding.diversity_penalty,
                repetition: decoding.repetition_penalty,
                no_repeat_ngram: decoding.no_repeat_ngram_size,
                pairs: pairs.into_iter().map(|pair| (pair, cost)).collect(),
                spared: self.spared.iter().flat_map(|word| [bare(word), spaced(word)].concat()).collect(),
                bonus: decoding.detail_bonus,
                wanted: self
                    .wanted
                    .iter()
                    .map(|spellings| spellings.iter().flat_map(start).flatten().copied().collect())
                    .collect(),
                unwanted: self.unwanted.iter().flat_map(single).copied().collect(),
            },
            sampling: None,
        }
    }
}
