//! Orders a sentence's checked candidates: by meaning and fluency, and by difference from the source and from each other.

use super::pool::{Candidate, Draft};
use crate::text::distance::edit_distance;

/// A difference beyond this earns nothing more: past it, samples drift more than they vary.
const ENOUGH_DISTANCE: f64 = 0.3;
/// The weights beside the log-odds of `meaning`.
const FLUENCY: f64 = 4.0;
/// Takes the place of [`FLUENCY`] for a draft that has a review.
const LIKELIHOOD: f64 = 2.0;
const DISTANCE: f64 = 2.0;
const CHANGED_WORD: f64 = -0.2;
const VARIETY: f64 = 3.0;

/// Moves the `n` best to the front, best first. A slight change comes after all that are not.
pub(super) fn rank(candidates: &mut [Candidate], n: usize) {
    for place in 0..n.min(candidates.len()) {
        let (chosen, rest) = candidates.split_at_mut(place);
        let worth = |candidate: &Candidate| {
            let distances = chosen.iter().map(|other| edit_distance(&other.draft.text, &candidate.draft.text));
            quality(candidate) + VARIETY * distances.fold(ENOUGH_DISTANCE, f64::min)
        };
        let keys = rest.iter().map(|candidate| (!candidate.is_slight(), worth(candidate))).enumerate();
        if let Some((best, _)) = keys.max_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))) {
            rest.swap(0, best);
        }
    }
}

fn quality(candidate: &Candidate) -> f64 {
    let meaning = f64::from(candidate.meaning.unwrap_or(0.0)).clamp(1e-3, 1.0 - 1e-3);
    let Draft { review, fluency, .. } = candidate.draft;
    (meaning / (1.0 - meaning)).ln()
        + review.map_or(FLUENCY * f64::from(fluency), |review| LIKELIHOOD * f64::from(review.likelihood))
        + DISTANCE * candidate.distance.min(ENOUGH_DISTANCE)
        + CHANGED_WORD * candidate.changed_words as f64
}

#[cfg(test)]
mod tests {
    use super::{super::pool::Review, *};

    #[test]
    fn a_review_outweighs_a_little_meaning() {
        let candidate = |(meaning, likelihood)| Candidate {
            draft: Draft { review: Some(Review { likelihood, min: -3.0 }), ..Draft::default() },
            meaning: Some(meaning),
            distance: 0.4,
            changed_words: 1,
        };
        let mut candidates = [(0.99, -2.5), (0.98, -1.5)].map(candidate);
        rank(&mut candidates, 1);
        assert_eq!(candidates[0].meaning, Some(0.98));
    }

    #[test]
    fn the_best_leads_its_twin_gives_way_and_a_slight_change_is_last() {
        let candidate = |(text, meaning, distance): (&str, f32, f64)| Candidate {
            draft: Draft { text: text.into(), complete: true, is_valid: true, fluency: -0.3, ..Draft::default() },
            meaning: Some(meaning),
            distance,
            changed_words: 1,
        };
        let mut candidates = [
            ("Lock this door.", 0.995, 0.1),
            ("Secure the doors.", 0.984, 0.4),
            ("The door must be locked.", 0.98, 0.6),
            ("Secure the door.", 0.985, 0.4),
        ]
        .map(candidate);
        rank(&mut candidates, 4);
        assert_eq!(
            candidates.map(|candidate| candidate.draft.text),
            ["Secure the door.", "The door must be locked.", "Secure the doors.", "Lock this door."]
        );
    }
}
