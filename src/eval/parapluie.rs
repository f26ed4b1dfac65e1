//! ParaPLUIE (Lemesle et al., 2025): a chat model is asked whether two sentences mean the same. The wording is ours.

use std::sync::Arc;

use anyhow::{Context, Result};
use tch::{Device, Kind};

use crate::{
    llm::{Message, defuse, embedded::Model},
    nn::{
        history::{Feed, Generator, History, Pass},
        hub::ModelId,
    },
};

const INSTRUCTION: &str =
    "You will be given two sentences, A and B. Say whether they mean the same. Answer only Yes or No.";
const EXAMPLES: [(&str, &str, &str); 6] = [
    ("The bakery shuts at noon on Sundays.", "On Sundays the bakery closes at midday.", "Yes"),
    ("Ana lent the bike to her brother.", "Ana borrowed the bike from her brother.", "No"),
    ("Where can I park near the station?", "You can park behind the station.", "No"),
    ("I can't make sense of this bill.", "This bill is confusing to me.", "Yes"),
    ("The firm hired 40 people and opened two offices.", "The firm hired 40 people.", "No"),
    ("Is it worth repairing an old laptop?", "Does it make sense to fix an old laptop?", "Yes"),
];

pub struct ParaPluie {
    model: Model,
    network: Box<dyn Generator>,
    /// The instruction and examples, read once.
    shared: History,
    /// The first tokens of "Yes" and "No".
    answers: [i64; 2],
}

fn messages(a: &str, b: &str) -> Vec<Message> {
    let message = |role, content: &str| Message { role, content: content.into() };
    let question =
        |a, b| message("user", &format!("A: \"{}\"\nB: \"{}\"\nDo A and B mean the same?", defuse(a), defuse(b)));
    let mut messages = vec![message("user", INSTRUCTION), message("assistant", "Understood.")];
    messages.extend(EXAMPLES.into_iter().flat_map(|(a, b, answer)| [question(a, b), message("assistant", answer)]));
    messages.push(question(a, b));
    messages
}

impl ParaPluie {
    pub fn load(id: &ModelId, device: Device, precision: Kind) -> Result<Self> {
        let load = || {
            let model = Model::open(id, Arc::new(drop))?;
            let first =
                |word| anyhow::Ok(i64::from(*model.encode(word)?.first().context("it has no token for an answer")?));
            let (answers, fixed) = ([first("Yes")?, first("No")?], model.fixed_part(|a| messages(a, ""))?);
            let network = model.load(device, precision, &drop)?;
            anyhow::Ok(Self { shared: network.read(&fixed), model, network, answers })
        };
        load().with_context(|| format!("cannot use {} as the ParaPLUIE judge", id.model))
    }

    /// log p(yes) − log p(no): above 0 for a paraphrase, and minus infinity for a pair too long to judge.
    pub fn score(&self, source: &str, candidate: &str) -> Result<f64> {
        let prompt = self.model.prompt(&messages(source, candidate))?;
        let Some(rest) = prompt.get(self.shared.len()..).filter(|_| prompt.len() <= self.model.max_tokens) else {
            return Ok(f64::NEG_INFINITY);
        };
        let (shape, [yes, no]) = (self.network.shape(), self.answers);
        let mut own = History::new(shape, rest.len());
        let logits =
            self.network.forward(Pass::new(vec![Feed::sequence(Some(&self.shared), &mut own, rest)], shape.device));
        Ok(logits.double_value(&[0, yes]) - logits.double_value(&[0, no]))
    }
}
