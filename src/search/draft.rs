//! Guesses at a sequence's next tokens, which a model can check in the same pass as its last one.

/// A guess looks this many tokens back.
const CONTEXT: usize = 4;
const LONGEST: usize = 4;

/// Up to `count` tokens of `likely`: those after the place that best matches the end of `written`.
pub fn draft<'a>(likely: &'a [u32], written: &[u32], count: usize) -> &'a [u32] {
    let matched = |end: usize| {
        likely[..end].iter().rev().zip(written.iter().rev()).take(CONTEXT).take_while(|(a, b)| a == b).count()
    };
    // Of equal matches, the one that is about as far along.
    let best = (1..likely.len()).max_by_key(|&end| (matched(end), std::cmp::Reverse(end.abs_diff(written.len()))));
    let rest = best.filter(|&end| matched(end) > 0).map_or(&[][..], |end| &likely[end..]);
    &rest[..count.min(LONGEST).min(rest.len())]
}

#[cfg(test)]
mod tests {
    use super::draft;

    #[test]
    fn the_longest_match_is_continued() {
        let likely = [1, 2, 3, 4, 2, 5, 6];
        assert_eq!(draft(&likely, &[9, 2], 2), [3, 4]);
        assert_eq!(draft(&likely, &[4, 2], 3), [5, 6]);
        assert!(draft(&likely, &[1, 9], 3).is_empty() && draft(&[], &[1], 3).is_empty());
    }
}
