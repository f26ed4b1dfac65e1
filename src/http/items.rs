//! The `text` and `keywords` fields, and their limits.

use serde::Deserialize;
use serde_json::Value;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ArrayBuilder, ObjectBuilder, OneOfBuilder, Type},
};

use super::{Limits, body, error::ApiError};
use crate::pipeline::Keywords;

const MAX_KEYWORD_CHARS: usize = 200;
/// As JSON. A request keeps its ids parsed, which takes many times their size.
const MAX_ID_BYTES: usize = 1000;

pub fn text_schema() -> OneOfBuilder {
    let item = OneOfBuilder::new().item(String::schema()).item(Item::schema());
    OneOfBuilder::new()
        .description(Some(
            "One text, or an array of texts and `{id, text, keywords}` objects. A text may hold several sentences.",
        ))
        .item(String::schema())
        .item(ArrayBuilder::new().items(item).min_items(Some(1)))
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Item {
    /// Any JSON value of up to 1,000 bytes. The reply echoes it.
    #[serde(default)]
    pub id: Option<Value>,
    pub text: String,
    #[serde(default)]
    #[schema(schema_with = keywords_schema)]
    pub keywords: Value,
}

pub fn keywords_schema() -> OneOfBuilder {
    OneOfBuilder::new()
        .description(Some(
            "Words or phrases that every paraphrase must keep, or `auto` to steer by the longest words and enforce none.",
        ))
        .item(ArrayBuilder::new().items(String::schema()))
        .item(ObjectBuilder::new().schema_type(Type::String).enum_values(Some(["auto"])))
        .item(ObjectBuilder::new().schema_type(Type::Null))
}

/// `inherited`, with those of the field `param`.
pub fn keywords(value: &Value, param: &str, inherited: &Keywords, limits: &Limits) -> Result<Keywords, ApiError> {
    let invalid = |param: &str, rule: &str| ApiError::field("invalid_value", param, format!("{param} must be {rule}"));
    let values = match value {
        Value::Null => return Ok(inherited.clone()),
        Value::String(word) if word == "auto" => return Ok(Keywords { auto: true, ..inherited.clone() }),
        Value::Array(values) => values,
        _ => return Err(invalid(param, "an array of strings, or \"auto\"")),
    };
    let (count, limit) = (inherited.listed.len() + values.len(), limits.max_keywords);
    if count > limit {
        let message = format!("a text would have {count} keywords and the limit is {limit}");
        return Err(ApiError::field("too_many_keywords", param, message));
    }
    let mut keywords = inherited.clone();
    for (index, value) in values.iter().enumerate() {
        let keyword =
            value.as_str().map(str::trim).filter(|word| (1..=MAX_KEYWORD_CHARS).contains(&word.chars().count()));
        let rule =
            || invalid(&format!("{param}[{index}]"), &format!("a string of 1 to {MAX_KEYWORD_CHARS} characters"));
        let keyword = keyword.ok_or_else(rule)?.to_owned();
        if !keywords.listed.contains(&keyword) {
            keywords.listed.push(keyword);
        }
    }
    Ok(keywords)
}

/// A lone text's fault fails the request. An array's item carries its own.
pub fn items(text: Value, limits: &Limits) -> Result<Vec<(Item, Option<ApiError>)>, ApiError> {
    let wrong_type =
        |param: &str, kinds: &str| ApiError::field("invalid_value", param, format!("{param} must be {kinds}"));
    let values = match text {
        Value::String(text) => {
            return fault(&text, "text", limits)
                .map_or(Ok(vec![(Item { id: None, text, keywords: Value::Null }, None)]), Err);
        }
        Value::Array(values) => values,
        _ => return Err(wrong_type("text", "a string or an array")),
    };
    if values.is_empty() {
        return Err(ApiError::field("blank_text", "text", "text is an empty array"));
    }
    if values.len() > limits.max_texts {
        let message = format!("text has {} items and the limit is {}", values.len(), limits.max_texts);
        return Err(ApiError::field("too_many_texts", "text", message));
    }
    let item = |(index, value)| {
        let param = format!("text[{index}]");
        let item = match value {
            Value::String(text) => Item { id: None, text, keywords: Value::Null },
            Value::Object(_) => body::from_value(value, &format!("{param}."))?,
            _ => return Err(wrong_type(&param, "a string or an object with a text")),
        };
        if item.id.as_ref().is_some_and(|id| id.to_string().len() > MAX_ID_BYTES) {
            return Err(wrong_type(&format!("{param}.id"), &format!("at most {MAX_ID_BYTES} bytes of JSON")));
        }
        let error = fault(&item.text, &param, limits);
        Ok((item, error))
    };
    values.into_iter().enumerate().map(item).collect()
}

/// Why `text` cannot be taken, if it is blank or overlong.
pub fn fault(text: &str, param: &str, limits: &Limits) -> Option<ApiError> {
    let (length, limit) = (text.chars().count(), limits.max_text_chars);
    if text.trim().is_empty() {
        return Some(ApiError::field("blank_text", param, format!("{param} is blank")));
    }
    (length > limit).then(|| {
        ApiError::field("text_too_long", param, format!("{param} has {length} characters and the limit is {limit}"))
    })
}
