use proptest::prelude::*;

use super::*;

const END: u32 = 0;

/// Searches a model whose probabilities depend on the last token alone, and shows it `shown(needed)` candidates.
fn search(table: &[Vec<f32>], config: SearchConfig, shown: impl Fn(usize) -> usize) -> Search {
    let mut search = Search::new(config, &[1]);
    while !search.live().is_empty() {
        let best = |tokens: &Vec<u32>| {
            let row = table[*tokens.last().unwrap() as usize].iter().zip(0..);
            let mut all: Vec<_> = row.map(|(p, token)| Candidate { token, log_prob: p.ln() }).collect();
            all.sort_by(|a, b| b.log_prob.total_cmp(&a.log_prob));
            all.truncate(shown(search.candidates_needed()));
            all
        };
        let candidates: Vec<_> = search.live().iter().map(best).collect();
        search.advance(&candidates.iter().map(Vec::as_slice).collect::<Vec<_>>());
    }
    search
}

fn sequences(search: &Search) -> Vec<Vec<u32>> {
    search.results().into_iter().map(|result| result.tokens).collect()
}

fn run(table: &[Vec<f32>], config: SearchConfig) -> Vec<Vec<u32>> {
    sequences(&search(table, config, |needed| needed))
}

#[test]
fn beams_find_what_greedy_misses() {
    let table = [vec![], vec![0.0, 0.0, 0.6, 0.4], vec![0.3, 0.25, 0.25, 0.2], vec![1.0, 0.0, 0.0, 0.0]];
    assert_eq!(run(&table, SearchConfig::new(1, END, 3, 0))[0], [1, 2, END]);
    assert_eq!(run(&table, SearchConfig::new(2, END, 3, 0))[0], [1, 3, END]);
}

#[test]
fn later_groups_and_listed_pairs_pay_unless_their_token_is_spared() {
    let table = [vec![], vec![0.0, 0.0, 0.6, 0.4]];
    let firsts = |penalties| run(&table, SearchConfig { groups: 2, penalties, ..SearchConfig::new(2, END, 2, 0) });
    let diverse = Penalties { diversity: 1.0, ..Penalties::default() };
    assert_eq!(firsts(diverse.clone()), [[1, 2], [1, 3]]);
    assert_eq!(firsts(Penalties { pairs: vec![([1, 2], f32::INFINITY)], ..diverse.clone() }), [[1, 3], [1, 3]]);
    assert_eq!(firsts(Penalties { bonus: 1.0, wanted: vec![vec![3]], ..Penalties::default() }), [[1, 3], [1, 3]]);
    assert_eq!(firsts(Penalties { bonus: 1.0, unwanted: [2].into(), ..Penalties::default() }), [[1, 3], [1, 3]]);
    assert_eq!(firsts(Penalties { pairs: vec![([1, 2], 9.0)], spared: [2].into(), ..diverse }), [[1, 2], [1, 2]]);
}

#[test]
fn sampling_follows_the_probabilities() {
    let table = [vec![], vec![0.0, 0.0, 0.8, 0.2]];
    let rare_draws = |temperature| {
        let config =
            |seed| SearchConfig { sampling: Some((temperature, [seed; 32])), ..SearchConfig::new(1, END, 2, 0) };
        (0..250).filter(|&seed| run(&table, config(seed))[0] == [1, 3]).count()
    };
    assert_eq!(rare_draws(0.0), 0);
    assert!((35..65).contains(&rare_draws(1.0)));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn enough_candidates_are_exact_fewer_say_when_they_are_not_and_limits_hold(
        table in prop::collection::vec(prop::collection::vec(0.01f32..1.0, 30), 30),
        size in 1usize..4,
        groups in 1usize..4,
        no_repeat_ngram in 1usize..4,
        diversity in 0f32..3.0,
        repetition in prop_oneof![Just(1.0), 1f32..2.0],
        bonus in 0f32..2.0,
        few in 2usize..8,
    ) {
        let (wanted, unwanted) = (if bonus > 1.0 { vec![vec![3, 4], vec![5]] } else { Vec::new() }, [6].into());
        let penalties = Penalties { diversity, repetition, no_repeat_ngram, bonus, wanted, unwanted, ..Penalties::default() };
        let config = SearchConfig { groups, pad_token: Some(END), penalties, ..SearchConfig::new(size * groups, END, 9, 0) };
        let whole = sequences(&search(&table, config.clone(), |_| 30));
        let sufficed = search(&table, config.clone(), |needed| needed);
        prop_assert!(sufficed.is_exact() && sequences(&sufficed) == whole);
        // No server gives fewer than can earn a bonus.
        let starved = search(&table, config, |_| if bonus > 1.0 { 20 } else { few });
        prop_assert!(!starved.is_exact() || sequences(&starved) == whole);
        prop_assert_eq!(whole.len(), size * groups);
        for tokens in whole {
            prop_assert!(tokens.len() == 9 || tokens.len() < 9 && tokens.last() == Some(&END));
            let ngrams: std::collections::HashSet<_> = tokens.windows(no_repeat_ngram).collect();
            prop_assert_eq!(ngrams.len(), tokens.windows(no_repeat_ngram).count());
        }
    }
}
