//! The schema as a JSON Schema, for editors, and as a table, for the manual.

use core::fmt::{self, Display, Write};

use super::Config;
use super::METHODS;
use super::keys::Key;
use super::kind::{Keyword, Kind, Unit};
use super::print::{self, Quoted};

const DURATION: &str = r#"{"type": "string", "pattern": "^ *([0-9.]+ *[A-Za-z]+ *)+$"}"#;

/// Writes a JSON Schema of the policy document, in the spellings that the manual uses.
pub fn write_json_schema(out: &mut dyn Write) -> fmt::Result {
    write!(
        out,
        r#"{{"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "yanagi policy", "#
    )?;
    write!(out, r#""type": "object", "additionalProperties": false, "properties": {{"#)?;
    write!(out, "\n  \"$schema\": {{\"type\": \"string\"}},")?;
    write_properties(out, None)?;
    writeln!(out, "\n}}}}")
}

/// Writes a Markdown table of every key.
pub fn write_reference(out: &mut dyn Write) -> fmt::Result {
    writeln!(out, "| Key | Default | Meaning | Takes |\n|---|---|---|---|")?;
    for key in Key::ALL.iter().copied() {
        write!(out, "| `{}` | `{}` | {} | ", key.path(), DefaultValue(key), key.description())?;
        print::write_allowed_values(out, key.kind())?;
        writeln!(out, " |")?;
    }
    Ok(())
}

struct DefaultValue(Key);

impl Display for DefaultValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        print::write_setting(f, &Config::DEFAULT, self.0)
    }
}

fn write_properties(out: &mut dyn Write, section: Option<Key>) -> fmt::Result {
    let indent = if section.is_some() { "    " } else { "  " };
    for (index, key) in Key::iter_section(section).enumerate() {
        let (comma, description) = (if index == 0 { "" } else { "," }, Quoted(key.description()));
        write!(out, "{comma}\n{indent}\"{}\": {{\"description\": {description}, ", key.name())?;
        write!(out, "\"default\": {}, ", DefaultValue(key))?;
        write_constraints(out, key)?;
        write!(out, "}}")?;
    }
    Ok(())
}

fn write_constraints(out: &mut dyn Write, key: Key) -> fmt::Result {
    let words = |out: &mut dyn Write, words: &[&str]| {
        print::write_list(out, words.iter(), |out, word| Quoted(word).write(out))
    };
    match key.kind() {
        kind @ (Kind::Section | Kind::Group) => {
            let types = if kind == Kind::Section { r#"["object", "boolean"]"# } else { r#""object""# };
            write!(out, r#""type": {types}, "additionalProperties": false, "properties": {{"#)?;
            write_properties(out, Some(key))?;
            write!(out, "\n  }}")
        }
        Kind::Text => write!(out, r#""type": "string", "minLength": 1, "maxLength": 128"#),
        Kind::Flag => write!(out, r#""type": "boolean""#),
        Kind::Word(allowed) => write!(out, r#""enum": "#).and_then(|()| words(out, allowed)),
        Kind::Number { unit, min, max, or } => {
            write!(out, r#""anyOf": ["#)?;
            match unit {
                Unit::Count => write!(out, r#"{{"type": "integer", "minimum": {min}, "maximum": {max}}}"#),
                Unit::Milliseconds => out.write_str(DURATION),
                Unit::Millionths => {
                    let bound = if min == 0 { "minimum" } else { "exclusiveMinimum" };
                    write!(out, r#"{{"type": "number", "{bound}": 0, "maximum": 1}}, "#)?;
                    write!(out, r#"{{"type": "string", "pattern": "^[0-9.]+ *%$"}}"#)
                }
            }?;
            out.write_str(match or {
                Keyword::None => "]",
                Keyword::Unlimited => r#", {"const": "unlimited"}]"#,
                Keyword::False => r#", {"const": false}]"#,
            })
        }
        Kind::Factor => {
            write!(out, r#""anyOf": [{{"const": 1}}, {{"type": "number", "minimum": 1.01, "maximum": 100}}]"#)
        }
        Kind::Thousandths => write!(out, r#""type": "number", "minimum": 0, "maximum": 1000000"#),
        Kind::DelayOrQuantile => {
            write!(
                out,
                r#""anyOf": [{DURATION}, {{"type": "string", "pattern": "^p[5-9][0-9](\\.[0-9])?$"}}]"#
            )
        }
        Kind::Origins => write!(
            out,
            r#""type": "array", "items": {{"type": "string", "pattern": "^https?://[^/?#@]+/?$"}}"#
        ),
        Kind::Statuses => write!(
            out,
            r#""type": "array", "items": {{"anyOf": [{{"type": "integer", "minimum": 400, "maximum": 599}}, {{"const": "5xx"}}]}}"#
        ),
        Kind::Methods => {
            write!(out, r#""type": "array", "items": {{"enum": "#)?;
            words(out, METHODS)?;
            write!(out, "}}")
        }
    }
}
