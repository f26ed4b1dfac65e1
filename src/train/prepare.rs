//! Streams a corpus through the recipe's filters and the encoder into datasets.

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use super::{
    Options, cache_file,
    dataset::{Dataset, Example},
    encodings::{Encodings, Writer},
    key,
    meaning::Meaning,
};
use crate::{
    corpus::{Corpus, Pair},
    nn::{bart::Encoder, tokenizer::Tokenizer},
    pipeline::passes_text_checks,
    progress::Progress,
    text::{distance::edit_distance, lexicon::Lexicon},
};

/// Pairs that are filtered and encoded together.
const CHUNK: usize = 1024;
/// Without a validation file, every this-many-th pair is held out, up to [`MAX_HELD_OUT`].
const HOLD_OUT_EVERY: u64 = 50;
const MAX_HELD_OUT: u64 = 200;

pub struct Data {
    pub encodings: Encodings,
    pub train: Dataset,
    /// Empty for a corpus too small to spare any.
    pub validation: Dataset,
    /// The SHA-256 of the pairs that were read.
    pub digest: [u8; 32],
}

/// Raised when the deadline passes. What was scored and encoded stays in the cache.
#[derive(Debug, thiserror::Error)]
#[error("out of time")]
pub struct OutOfTime;

/// `pairs` is the size of the corpus, which has been checked.
pub fn prepare(options: &Options, pairs: u64, tokenizer: &Tokenizer, encoder: &Encoder, width: i64) -> Result<Data> {
    let recipe = &options.recipe;
    let encodings = Encodings::open(&cache_file(&options.cache, "encodings", &recipe.model.base), width)?;
    let meaning =
        recipe.data.meaning.as_ref().map(|filter| Meaning::open(filter, &options.cache, options.runtime.device));
    let mut sieve = Sieve {
        options,
        tokenizer,
        encoder,
        writer: encodings.writer()?,
        lexicon: recipe.data.checks.then(|| Lexicon::new(tokenizer.whole_words())),
        meaning: meaning.transpose()?,
        tally: Tally::default(),
    };
    let (mut train, mut validation, mut kept) = (Dataset::new(&options.work)?, Dataset::new(&options.work)?, 0);

    let digest = sieve.run(&options.corpus, Some(Progress::new("preparing pairs", pairs)), &mut |example| {
        kept += 1;
        if options.validation.is_none() && kept % HOLD_OUT_EVERY == 0 && validation.len() < MAX_HELD_OUT {
            return validation.push(example);
        }
        train.push(example)?;
        if recipe.data.both_ways {
            train.push(Example { source: example.target, target: example.source, ..example })?;
        }
        Ok(())
    })?;
    let Tally { read, too_long, distance, checks, meaning } = sieve.tally;
    let summary = format!(
        "of {read} pairs, {too_long} were over {} tokens, {distance} were outside data.distance, {checks} failed data.checks and {meaning} failed data.meaning",
        recipe.model.max_tokens
    );
    ensure!(train.len() > 0, "no pair is left to train on: {summary}");
    if let Some(corpus) = &options.validation {
        sieve.run(corpus, None, &mut |example| validation.push(example))?;
    }
    tracing::info!("{summary}; training on {} examples, validating on {}", train.len(), validation.len());
    drop(sieve);
    Ok(Data { encodings, train, validation, digest })
}

#[derive(Clone, Copy, Default)]
struct Tally {
    read: usize,
    too_long: usize,
    distance: usize,
    checks: usize,
    meaning: usize,
}

struct Sieve<'a> {
    options: &'a Options,
    tokenizer: &'a Tokenizer,
    encoder: &'a Encoder,
    writer: Writer<'a>,
    /// Present with `data.checks`.
    lexicon: Option<Lexicon>,
    meaning: Option<Meaning>,
    tally: Tally,
}

/// A pair that has passed the cheap filters.
struct Survivor {
    texts: [String; 2],
    tokens: [Vec<u32>; 2],
    distance: f64,
}

impl Sieve<'_> {
    /// Returns the SHA-256 of the corpus's pairs.
    fn run(
        &mut self,
        corpus: &Corpus,
        mut progress: Option<Progress>,
        keep: &mut dyn FnMut(Example) -> Result<()>,
    ) -> Result<[u8; 32]> {
        let (mut hasher, mut chunk) = (Sha256::new(), Vec::new());
        corpus.for_each(|pair| {
            hasher.update(format!("{}\t{}\n", pair.source, pair.target));
            chunk.extend(self.screen(pair)?);
            if chunk.len() == CHUNK {
                self.finish_chunk(std::mem::take(&mut chunk), keep)?;
                ensure!(!self.options.is_out_of_time(), OutOfTime);
            }
            progress.iter_mut().for_each(|progress| progress.advance(1));
            Ok(())
        })?;
        self.finish_chunk(chunk, keep)?;
        Ok(hasher.finalize().into())
    }

    fn screen(&mut self, Pair { source, target }: Pair) -> Result<Option<Survivor>> {
        let recipe = &self.options.recipe;
        self.tally.read += 1;
        let tokens = [self.tokenizer.encode(&source)?, self.tokenizer.encode(&target)?];
        if tokens.iter().any(|tokens| tokens.len() > recipe.model.max_tokens) {
            self.tally.too_long += 1;
            return Ok(None);
        }
        let (distance, [lowest, highest]) = (edit_distance(&source, &target), recipe.data.distance);
        if !(lowest..=highest).contains(&distance) {
            self.tally.distance += 1;
            return Ok(None);
        }
        let passes = self.lexicon.as_ref().is_none_or(|lexicon| passes_text_checks(&source, &target, lexicon));
        self.tally.checks += usize::from(!passes);
        Ok(passes.then_some(Survivor { texts: [source, target], tokens, distance }))
    }

    fn finish_chunk(&mut self, mut chunk: Vec<Survivor>, keep: &mut dyn FnMut(Example) -> Result<()>) -> Result<()> {
        if let Some(meaning) = &mut self.meaning {
            let before = chunk.len();
            for premise in [0, 1] {
                let pairs: Vec<(&str, &str)> =
                    chunk.iter().map(|pair| (&*pair.texts[premise], &*pair.texts[1 - premise])).collect();
                let mut verdicts = meaning.entails(&pairs)?.into_iter();
                chunk.retain(|_| verdicts.next() == Some(true));
            }
            self.tally.meaning += before - chunk.len();
        }
        let sentences =
            chunk.iter().flat_map(|pair| [0, 1].map(|side| (key(&pair.texts[side]), pair.tokens[side].as_slice())));
        let entries =
            self.writer.ensure(&sentences.collect::<Vec<_>>(), self.encoder, self.options.runtime.batch_tokens())?;
        let example =
            |(pair, &[source, target]): (&Survivor, &[_; 2])| Example { source, target, distance: pair.distance };
        chunk.iter().zip(entries.as_chunks().0).map(example).try_for_each(keep)
    }
}
