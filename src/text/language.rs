//! Tells English from other languages, in texts as short as a search query.

use whatlang::{Lang, Script};

use super::{
    lexicon::Lexicon,
    words::{expanded, is_function_word, words},
};

/// A text in the Latin script is foreign only if a detector says so and most of its words are not English.
/// Either sign alone misjudges short texts. Names and numbers count for neither side.
pub fn is_foreign(text: &str, lexicon: &Lexicon) -> bool {
    if whatlang::detect_script(text).is_some_and(|script| script != Script::Latin) {
        return true;
    }
    let (mut english, mut other) = (0, 0);
    for (index, word) in words(text).map(|word| word.as_str()).enumerate() {
        let lower = expanded(word).swap_remove(0);
        let is_name = word.starts_with(char::is_uppercase) && (index > 0 || lexicon.is_known_name(word));
        // A vocabulary also holds short words of other languages: "der", "est", "una".
        let is_unclear = lower.len() <= 3 && lexicon.is_frequent(&lower);
        if is_function_word(&lower) || lower.len() > 3 && lexicon.is_common(&lower) {
            english += 1;
        } else if !is_name && !is_unclear && !word.contains(char::is_numeric) {
            other += 1;
        }
    }
    other >= 2 && other > english && whatlang::detect_lang(text).is_some_and(|language| language != Lang::Eng)
}
