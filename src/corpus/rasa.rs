//! Finds the intents' examples in a Rasa NLU file by their lines, so that all else, comments included, stays as written.

use std::{ops::Range, sync::LazyLock};

use anyhow::{Result, anyhow, bail};
use regex::Regex;
use saphyr_parser::{Event, Parser, ScalarStyle, Span};

use super::{
    Source,
    examples::{Part, Visit},
};
use crate::text::pattern;

static QUOTED: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^(?:'(?:[^']|'')*'|"(?:[^"\\]|\\.)*")"#));

enum Node {
    Scalar(String, ScalarStyle, Span),
    /// A sequence's items, or a mapping's keys and values in turn.
    Collection {
        is_mapping: bool,
        children: Vec<Node>,
        span: Span,
    },
    Alias(Span),
}

impl Node {
    fn parse(yaml: &str) -> Result<Vec<Self>, saphyr_parser::ScanError> {
        let (mut open, mut nodes) = (Vec::new(), Vec::new());
        for event in Parser::new_from_str(yaml) {
            match event? {
                (Event::Scalar(text, style, ..), span) => nodes.push(Self::Scalar(text.into(), style, span)),
                (Event::Alias(_), span) => nodes.push(Self::Alias(span)),
                (Event::SequenceStart(..) | Event::MappingStart(..), span) => open.push((nodes.len(), span)),
                (end @ (Event::SequenceEnd | Event::MappingEnd), _) => {
                    let Some((first, span)) = open.pop() else { continue };
                    let children = nodes.split_off(first);
                    nodes.push(Self::Collection { is_mapping: end == Event::MappingEnd, children, span });
                }
                _ => {}
            }
        }
        Ok(nodes)
    }

    /// The line of `key`, from 0, and its value.
    fn get(&self, key: &str) -> Option<(usize, &Self)> {
        let Self::Collection { is_mapping: true, children, .. } = self else { return None };
        let is_key = |[name, _]: &&[Self; 2]| matches!(name, Self::Scalar(name, ..) if name == key);
        children.as_chunks().0.iter().find(is_key).map(|[name, value]| (name.line(), value))
    }

    fn items(&self) -> &[Self] {
        if let Self::Collection { is_mapping: false, children, .. } = self { children } else { &[] }
    }

    /// From 0.
    fn line(&self) -> usize {
        let (Self::Scalar(_, _, span) | Self::Collection { span, .. } | Self::Alias(span)) = self;
        span.start.line().saturating_sub(1)
    }
}

struct Example {
    /// All that a paraphrase copies, metadata included.
    lines: Range<usize>,
    /// The line that holds the text, and the text's bytes there.
    place: (usize, Range<usize>),
    text: String,
    /// Whether it stands outside a block, where YAML's syntax applies.
    needs_quotes: bool,
}

/// A line from 0, and what is wrong there.
type Fault = (usize, &'static str);

/// Synonyms, lookups, regular expressions, stories and responses are left alone.
pub(super) fn read(source: Source, visit: Visit) -> Result<()> {
    let lines = source.read_lines()?;
    let invalid = |error: saphyr_parser::ScanError| {
        anyhow!(source.at(error.marker().line() as u64, &format!("it is not valid YAML: {}", error.info())))
    };
    let documents = Node::parse(&(lines.join("\n") + "\n")).map_err(invalid)?;
    let sections: Vec<&Node> = documents.iter().filter_map(|document| Some(document.get("nlu")?.1)).collect();
    if sections.is_empty() {
        bail!("{} has no nlu section, as a Rasa NLU file has", source.path.display());
    }
    let intents = sections.into_iter().flat_map(Node::items).filter(|item| item.get("intent").is_some());
    let found = intents
        .filter_map(|intent| intent.get("examples"))
        .flat_map(|(key, examples)| examples_in(examples, key, &lines));

    let mut copied = 0;
    let keep = |range: Range<usize>, visit: Visit| match range.is_empty() {
        true => Ok(()),
        false => visit(range.start as u64 + 1, Ok(Part { lines: lines[range].join("\n"), example: None })),
    };
    for example in found {
        let Example { lines: range, place: (line, bytes), text, needs_quotes } = match example {
            Ok(example) => example,
            Err((line, fault)) => {
                visit(line as u64 + 1, Err(fault.into()))?;
                continue;
            }
        };
        keep(copied..range.start, visit)?;
        copied = range.end;
        let variant = |text: &str| {
            let (mut copy, text) =
                (lines[range.clone()].to_vec(), if needs_quotes { serde_json::to_string(text)? } else { text.into() });
            copy[line - range.start].replace_range(bytes.clone(), &text);
            Ok(copy.join("\n"))
        };
        visit(line as u64 + 1, Ok(Part::new(lines[range.clone()].join("\n"), &text, &variant)))?;
    }
    keep(copied..lines.len(), visit)
}

/// `key` is the line of `examples:`.
fn examples_in(examples: &Node, key: usize, lines: &[String]) -> Vec<Result<Example, Fault>> {
    match examples {
        Node::Scalar(block, ScalarStyle::Literal, _) => {
            let listed = |line: usize| {
                let text = lines[line].trim().strip_prefix('-').ok_or((line, "an example must start with a dash"))?;
                Ok(in_block(line..line + 1, line, text.trim(), lines))
            };
            block_lines(block, key, lines).filter(|&line| !lines[line].trim().starts_with('#')).map(listed).collect()
        }
        Node::Scalar(text, ..) if matches!(text.as_str(), "" | "~" | "null") => Vec::new(),
        list if !list.items().is_empty() => list.items().iter().map(|item| with_metadata(item, lines)).collect(),
        other => {
            vec![Err((other.line(), "examples must be a block after `examples: |`, or a list of `- text:` entries"))]
        }
    }
}

/// The lines, but for blank ones, of a literal block whose key is at line `key`.
fn block_lines(block: &str, key: usize, lines: &[String]) -> impl Iterator<Item = usize> {
    let count = block.lines().filter(|line| !line.trim().is_empty()).count();
    // The block's bar may have a line to itself.
    let bar = (key..lines.len()).find(|&line| lines[line].contains('|')).unwrap_or(key);
    (bar + 1..lines.len()).filter(|&line| !lines[line].trim().is_empty()).take(count)
}

/// `text` is the end of its line.
fn in_block(range: Range<usize>, line: usize, text: &str, lines: &[String]) -> Example {
    let end = lines[line].trim_end().len();
    Example { lines: range, place: (line, end - text.len()..end), text: text.into(), needs_quotes: false }
}

/// An entry of the form `- text: …`.
fn with_metadata(entry: &Node, lines: &[String]) -> Result<Example, Fault> {
    let (first, indent) = (entry.line(), |line: usize| lines[line].len() - lines[line].trim_start().len());
    let opens_line = lines[first].trim_start().starts_with("- ");
    let Some((key, Node::Scalar(text, style, span))) = entry.get("text").filter(|_| opens_line) else {
        return Err((first, "an example in a list must start `- text:`; for plain examples, write `examples: |`"));
    };
    let below =
        (first + 1..lines.len()).filter(|&line| !lines[line].trim().is_empty() && !lines[line].trim().starts_with('#'));
    let range = first..below.take_while(|&line| indent(line) > indent(first)).last().unwrap_or(first) + 1;
    let one_line = (key, "an example's text must stand on one line");
    if *style == ScalarStyle::Literal {
        let [line] = block_lines(text, key, lines).collect::<Vec<_>>()[..] else { return Err(one_line) };
        return Ok(in_block(first..range.end.max(line + 1), line, lines[line].trim(), lines));
    }
    let line = span.start.line() - 1;
    if *style == ScalarStyle::Folded || span.end.line() != span.start.line() || !range.contains(&line) {
        return Err(one_line);
    }
    let byte = |column: usize| lines[line].char_indices().nth(column).map_or(lines[line].len(), |(at, _)| at);
    // A quoted scalar's span takes in the comment after it.
    let start = byte(span.start.col());
    let place =
        (line, start..QUOTED.find(&lines[line][start..]).map_or(byte(span.end.col()), |quoted| start + quoted.end()));
    Ok(Example { lines: range, place, text: text.clone(), needs_quotes: true })
}
