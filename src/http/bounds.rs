//! Checks a field's value against its range or choices.

use std::{fmt::Display, ops::RangeInclusive};

use super::error::ApiError;

pub fn within<T: PartialOrd + Display>(
    param: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>, ApiError> {
    match value {
        Some(value) if !range.contains(&value) => {
            let message = format!("{param} must be from {} to {}, not {value}", range.start(), range.end());
            Err(ApiError::field("invalid_value", param, message))
        }
        value => Ok(value),
    }
}

pub fn count(param: &str, value: Option<i64>, range: RangeInclusive<usize>) -> Result<Option<usize>, ApiError> {
    Ok(within(param, value, *range.start() as i64..=*range.end() as i64)?.map(|value| value as usize))
}

pub fn refuse_if(refused: bool, param: &str, message: &str) -> Result<(), ApiError> {
    if refused { Err(ApiError::field("unsupported_option", param, message)) } else { Ok(()) }
}

/// The index of `name` among `names`.
pub fn choice<'a>(
    code: &'static str,
    param: &str,
    name: &str,
    names: impl Iterator<Item = &'a str>,
) -> Result<usize, ApiError> {
    let names: Vec<&str> = names.collect();
    names.iter().position(|known| *known == name).ok_or_else(|| {
        let message = match names.is_empty() {
            true => format!("no {param} is loaded; leave the field out"),
            false => format!("{param} must be one of: {}", names.join(", ")),
        };
        ApiError::field(code, param, message)
    })
}
