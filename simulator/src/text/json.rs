use jsonc_parser::ast::Value;
use jsonc_parser::{ParseOptions, parse_to_ast};

use super::node::{Node, check_length_and_strip_bom};
use crate::{Error, Result};

impl Node {
    /// Parses JSON, allowing comments and trailing commas.
    pub(crate) fn from_json(text: &str) -> Result<Self> {
        // If missing commas were allowed, `[1 000]` would parse as two numbers.
        let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
        let parsed = parse_to_ast(check_length_and_strip_bom(text)?, &Default::default(), &options).map_err(
            |error| {
                let (line, column) = (error.line_display(), error.column_display());
                Error(format!("invalid JSON at line {line}, column {column}: {}", error.kind()))
            },
        )?;
        parsed.value.map(convert_value).ok_or_else(|| Error("the file is empty".into()))
    }
}

fn convert_value(value: Value) -> Node {
    match value {
        Value::NullKeyword(_) => Node::Null,
        Value::StringLit(text) => Node::Scalar(text.value.into()),
        Value::NumberLit(number) => Node::Scalar(number.value.into()),
        Value::BooleanLit(flag) => Node::Scalar(flag.value.to_string()),
        Value::Array(list) => Node::List(list.elements.into_iter().map(convert_value).collect()),
        Value::Object(object) => Node::Object(
            object
                .properties
                .into_iter()
                .map(|it| (it.name.into_string(), convert_value(it.value)))
                .collect(),
        ),
    }
}

/// Serializes all effective settings of a policy as JSON.
pub fn to_effective_json(settings: &yanagi::Settings) -> String {
    let mut json = String::new();
    settings.write_json(&mut json).expect("writing to a String cannot fail");
    json
}
