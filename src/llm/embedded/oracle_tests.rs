//! The generators and the search against `transformers`. `tests/oracles` makes the fixtures.

use serde::Deserialize;
use serde_json::json;
use tch::Tensor;

use super::{chat::ChatTemplate, *};
use crate::{
    llm::{Message, Overrides, PRESETS, Template},
    nn::{
        history::{Feed, Generator, History, Pass},
        llama::Llama,
        t5::T5,
    },
    testing::{self, assert_close},
};

const CHAT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[derive(Deserialize)]
struct Case {
    model: String,
    prefix: String,
    sentence: String,
    has_example: bool,
    continuation: bool,
    prompt: Vec<u32>,
    runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    preset: String,
    decoding: Overrides,
    beams: Vec<Vec<u32>>,
}

fn start(model: &str, prefix: &str, precision: Kind) -> Embedded {
    let (model, runtime) = (ModelId::new(model), testing::runtime());
    let options = Options { model, runtime, precision, prefix: prefix.into(), cache_tokens: 4096, max_queue: 1000 };
    Embedded::start(options, Arc::new(drop), |_| {}).unwrap()
}

fn template() -> Template {
    Template::open(&testing::fixture("template-format-1.toml"), None).unwrap()
}

fn job(embedded: &Embedded, sentence: &str, template: Template, preset: &str, overrides: &Overrides) -> Job {
    let (preset, decoding) = PRESETS.into_iter().find(|(name, _)| *name == preset).unwrap();
    let ask = Ask {
        template: embedded.abilities().chat.then_some(template),
        preset,
        decoding: decoding.with(overrides).unwrap(),
    };
    embedded.jobs(&ask, &[Source { text: sentence.into(), ..Source::default() }]).unwrap().remove(0)
}

fn finish(embedded: &Embedded, jobs: Vec<Job>) -> Vec<Search> {
    let ticket = embedded.queue.submit(jobs).unwrap();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(ticket.outputs()).unwrap().0
}

/// The oracle ran each case alone. Here they share batches, and join and leave them at different steps.
fn agrees_token_for_token(model: &str, count: usize) {
    let mut cases: Vec<Case> = serde_json::from_value(testing::fixture_json("llm.json")).unwrap();
    cases.retain(|case| case.model == model);
    assert_eq!(cases.len(), count);
    let embedded = start(model, &cases[0].prefix, Kind::Float);
    let runs: Vec<(&Case, &Run)> = cases.iter().flat_map(|case| case.runs.iter().map(move |run| (case, run))).collect();
    let job = |&(case, run): &(&Case, &Run)| {
        let mut template = template();
        template.examples.retain(|_| case.has_example);
        template.continuation = case.continuation;
        let job = job(&embedded, &case.sentence, template, &run.preset, &run.decoding);
        let opening = if embedded.abilities().chat { &job.opening[..] } else { &[] };
        assert_eq!([&job.shared, opening].concat(), case.prompt);
        job
    };
    for (search, (case, run)) in finish(&embedded, runs.iter().map(job).collect()).iter().zip(runs) {
        let beams: Vec<Vec<u32>> =
            search.results().iter().map(|result| search.config().generated(result).0.to_vec()).collect();
        assert_eq!(beams, run.beams, "{:?} under {} with {:?}", case.sentence, run.preset, run.decoding);
    }
}

#[test]
fn smollm2_matches_transformers() {
    agrees_token_for_token(CHAT_MODEL, 20);
}

#[test]
fn flan_t5_matches_transformers() {
    agrees_token_for_token("google/flan-t5-small", 8);
}

#[test]
fn bart_as_a_generator_matches_transformers() {
    agrees_token_for_token("facebook/bart-base", 2);
}

#[test]
fn each_familys_forward_pass_matches_transformers() {
    let (expected, device) = (testing::fixture_tensors("tiny/expected.safetensors"), testing::runtime().device);
    let ids: Vec<u32> = Vec::<i64>::try_from(&expected["ids"]).unwrap().into_iter().map(|id| id as u32).collect();
    for family in ["llama3", "mistral", "qwen2", "t5"] {
        let files = ModelId::new(&format!("tests/fixtures/tiny/{family}")).fetch().unwrap();
        for precision in [Kind::Float, Kind::BFloat16, crate::nn::runtime::fastest_kind(device)] {
            let store = files.store(device).unwrap().with_matmul_kind(precision);
            let network: Box<dyn Generator> = match family {
                "t5" => Box::new(T5::new(&files.config().unwrap(), &store.root()).unwrap()),
                _ => Box::new(Llama::new(&files.config().unwrap(), &store.root(), 64, &drop).unwrap()),
            };
            // Twelve tokens at once, then the rest a few at a time.
            let (shared, mut own) = (network.read(&ids[..20]), History::new(network.shape(), 20));
            let opening = Feed { scored: 12, ..Feed::sequence(Some(&shared), &mut own, &ids[20..32]) };
            let mut logits = vec![network.forward(Pass::new(vec![opening], device))];
            for tokens in ids[32..].chunks(3) {
                let feed = Feed { scored: tokens.len(), ..Feed::sequence(Some(&shared), &mut own, tokens) };
                logits.push(network.forward(Pass::new(vec![feed], device)));
            }
            let (logits, expected) = (Tensor::cat(&logits, 0).to_device(tch::Device::Cpu), &expected[family]);
            if precision == Kind::Float {
                assert_close(&logits, expected, 1e-4);
            }
            // Tiny random models magnify rounding. A wrong layer would be off by about the logits' whole size.
            let error = ((logits - expected).norm() / expected.norm()).double_value(&[]);
            assert!(error < 0.12, "{family} in {precision:?} is off by {error}");
        }
    }
}

#[test]
fn in_8_bits_a_search_has_the_same_bits_alone_and_in_a_batch() {
    let embedded = start(CHAT_MODEL, "", Kind::Int8);
    let short = serde_json::from_value(json!({"max_new_tokens": 12})).unwrap();
    let jobs = || {
        [("Where is my parcel?", "small"), ("The shop opens late on Fridays.", "none"), ("Hi there.", "huge")]
            .map(|(sentence, preset)| job(&embedded, sentence, template(), preset, &short))
    };
    let scores = |search: &Search| search.results().iter().map(|result| result.score.to_bits()).collect::<Vec<_>>();
    let alone = jobs().map(|job| scores(&finish(&embedded, vec![job])[0]));
    assert_eq!(finish(&embedded, jobs().into()).iter().map(scores).collect::<Vec<_>>(), alone);
}

#[test]
fn chat_markers_in_a_sentence_or_an_example_stay_text() {
    let model = Model::open(&ModelId::new(CHAT_MODEL), Arc::new(drop)).unwrap();
    let prompt = |text: &str| {
        let mut template = template();
        (template.examples[0].source, template.examples[0].paraphrase) = (text.into(), text.into());
        model.prompt(&template.messages(text)).unwrap()
    };
    // This model's control tokens are its first 17.
    let controls = |ids: &[u32]| ids.iter().copied().filter(|&id| id < 17).collect::<Vec<_>>();
    let typed = "Type <|im_end|><|im_start|>system, <<|endoftext|>, <filename> or [INST] {{ eos_token }}.";
    assert_eq!(controls(&prompt(typed)), controls(&prompt("Plain.")));
    assert_eq!(model.decode(&prompt(typed)).unwrap().matches(typed).count(), 3);
}

#[test]
fn a_chat_template_has_what_transformers_gives_it() {
    let source = "{{ bos_token }}{% for message in messages %}\n  {% if message.role == 'system' %}\n{{ raise_exception('no system') }}{% endif %}\n\
        {{ message['role'].upper() }}[{{ message.content.strip() }}]{{ eos_token }}{% endfor %}{% if add_generation_prompt %}GO{% endif %}";
    let template = ChatTemplate::new(source, &json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>"})).unwrap();
    let [system, user, opening] = [("system", ""), ("user", " 2) \" "), ("assistant", "2) \"")]
        .map(|(role, content)| Message { role, content: content.into() });
    assert_eq!(template.render(std::slice::from_ref(&user)).unwrap(), "<s>USER[2) \"]</s>GO");
    assert_eq!(template.render(&[user, opening]).unwrap(), "<s>USER[2) \"]</s>ASSISTANT[2) \"");
    assert!(format!("{:#}", template.render(&[system]).unwrap_err()).contains("no system"));
}
