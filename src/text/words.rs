//! Words, and the closed classes of English ones.

use std::{collections::HashSet, sync::LazyLock};

use regex::{Match, Regex};

use super::pattern;

static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:['’]\p{L}+)*"));

pub const ARTICLES: &str = "a an the";
pub const AUXILIARIES: &str =
    "am is are was were be been being do does did have has had having will would shall should can could may might must";
pub const QUESTION_WORDS: &str = "what which who whom whose when where why how";
pub const PREPOSITIONS: &str = "of to in on at by for with from into onto about as than over under between among through \
    during before after without within against toward towards up down out off";
pub const CONJUNCTIONS: &str =
    "and or but nor if because although though while whether so that since unless until till";
const OTHERS: &str = "i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his himself \
    she her hers herself it its itself they them their theirs themselves this these those there here not no some any all \
    both each such one s then also too very just doing";

/// Whether `list`, which spaces separate, holds `word`.
pub fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// `word` is in lower case.
pub fn is_function_word(word: &str) -> bool {
    static ALL: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        let lists = [ARTICLES, AUXILIARIES, QUESTION_WORDS, PREPOSITIONS, CONJUNCTIONS, OTHERS];
        lists.into_iter().flat_map(str::split_whitespace).collect()
    });
    ALL.contains(word)
}

/// Runs of letters and digits, with the apostrophes inside them.
pub fn words(text: &str) -> impl Iterator<Item = Match<'_>> {
    WORD.find_iter(text)
}

/// A word without what an apostrophe joins to its end, such as `'s`. "O'Brien" stays whole.
pub fn without_clitic(word: &str) -> &str {
    match word.rsplit_once(['\'', '’']) {
        Some((head, tail)) if is_in("s t m d ll re ve", &tail.to_lowercase()) => head,
        _ => word,
    }
}

/// The words in lower case, with contractions written out. A possessive's `s` is a word.
pub fn expanded(text: &str) -> Vec<String> {
    let mut all = Vec::new();
    for word in words(text).map(|word| word.as_str().to_lowercase().replace('’', "'")) {
        let parts: &[&str] = match word.rsplit_once('\'') {
            None if word == "cannot" => &["can", "not"],
            None if word == "awhile" => &["a", "while"],
            Some(("can", "t")) => &["can", "not"],
            Some(("won", "t")) => &["will", "not"],
            Some(("let", "s")) => &["let", "us"],
            Some((head, "t")) if head.ends_with('n') => &[&head[..head.len() - 1], "not"],
            Some((head, "s")) => &[head, if is_function_word(head) { "is" } else { "s" }],
            Some((head, "m")) => &[head, "am"],
            Some((head, "re")) => &[head, "are"],
            Some((head, "ve")) => &[head, "have"],
            Some((head, "ll")) => &[head, "will"],
            Some((head, "d")) => &[head, "would"],
            _ => &[&word],
        };
        all.extend(parts.iter().map(|&part| part.to_owned()));
    }
    all
}

/// `word` with its first letter in upper case.
pub fn capitalized(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contractions_are_written_out() {
        assert_eq!(expanded("I can’t; it's Tom's, isn't it?").join(" "), "i can not it is tom s is not it");
        assert_eq!(["Tom’s", "O'Brien"].map(without_clitic), ["Tom", "O'Brien"]);
    }
}
