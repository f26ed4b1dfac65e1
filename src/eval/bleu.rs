//! Corpus BLEU as sacreBLEU's defaults give it: the 13a tokenizer, mixed case, exponential smoothing.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use regex::Regex;

const ORDERS: usize = 4;

/// The 13a rules, in order: symbols stand alone; so do stops and commas unless between digits; so do dashes after digits.
static RULES: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    [
        (r"([[:punct:]&&[^'.,\-]])", " $1 "),
        (r"([^0-9])([.,])", "$1 $2 "),
        (r"([.,])([^0-9])", " $1 $2"),
        (r"([0-9])-", "$1 - "),
    ]
    .map(|(pattern, replacement)| (Regex::new(pattern).expect("the pattern is a tested constant"), replacement))
});

fn tokenize(text: &str) -> Vec<String> {
    let entities = [("<skipped>", ""), ("&quot;", "\""), ("&amp;", "&"), ("&lt;", "<"), ("&gt;", ">")];
    let text = entities.iter().fold(format!(" {text} "), |text, (entity, plain)| text.replace(entity, plain));
    let text = RULES.iter().fold(text, |text, (rule, replacement)| rule.replace_all(&text, *replacement).into_owned());
    text.split_whitespace().map(str::to_owned).collect()
}

/// From 0 to 100, with one reference for each output.
pub fn corpus_bleu(outputs: &[&str], references: &[&str]) -> f64 {
    let (mut matched, mut total, mut reference_length) = ([0; ORDERS], [0; ORDERS], 0);
    for (output, reference) in outputs.iter().zip(references) {
        let (output, reference) = (tokenize(output), tokenize(reference));
        reference_length += reference.len();
        for order in 0..ORDERS {
            let mut unused: HashMap<&[String], usize> = HashMap::new();
            reference.windows(order + 1).for_each(|ngram| *unused.entry(ngram).or_default() += 1);
            for ngram in output.windows(order + 1) {
                total[order] += 1;
                if let Some(left @ 1..) = unused.get_mut(ngram) {
                    *left -= 1;
                    matched[order] += 1;
                }
            }
        }
    }
    if matched[0] == 0 || total.contains(&0) {
        return 0.0;
    }
    let (mut log_precision, mut smoothed) = (0.0, 1.0);
    for (matched, total) in matched.into_iter().zip(total) {
        if matched == 0 {
            smoothed /= 2.0;
        }
        log_precision +=
            (if matched == 0 { smoothed } else { f64::from(matched) } / f64::from(total)).ln() / ORDERS as f64;
    }
    let log_brevity = (1.0 - reference_length as f64 / f64::from(total[0])).min(0.0);
    100.0 * (log_precision + log_brevity).exp()
}

/// The percentage of the outputs' n-grams, taken all together, that are distinct.
pub fn distinct_ngrams(outputs: &[&str], size: usize) -> f64 {
    let outputs: Vec<Vec<String>> = outputs.iter().map(|output| tokenize(output)).collect();
    let ngrams = || outputs.iter().flat_map(|tokens| tokens.windows(size));
    100.0 * ngrams().collect::<HashSet<_>>().len() as f64 / ngrams().count().max(1) as f64
}
