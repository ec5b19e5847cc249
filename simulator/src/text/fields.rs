use std::ops::RangeInclusive;

use yanagi::bindings::Duration;
use yanagi::config::parse_duration;

use super::node::{Node, is_same_name, truncate_text};
use crate::{Error, Result};

const MAX_PATH_CHARS: usize = 160;

/// A value and its path in the file, for error messages.
#[derive(Clone, Debug)]
pub(crate) struct Field<'a> {
    pub node: &'a Node,
    pub path: String,
}

impl<'a> Field<'a> {
    pub fn from_root(node: &'a Node) -> Self {
        Self { node, path: String::new() }
    }

    pub fn get_member(&self, key: &str, node: &'a Node) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        self.create_child(format_args!("{dot}{}", truncate_text(key)), node)
    }

    /// A long path is truncated at its start, so that paths use no more memory than the values.
    fn create_child(&self, step: std::fmt::Arguments, node: &'a Node) -> Self {
        let path = match self.path.char_indices().nth_back(MAX_PATH_CHARS) {
            Some((start, _)) => format!("...{}{step}", &self.path[start..]),
            None => format!("{}{step}", self.path),
        };
        Self { node, path }
    }

    pub fn create_error(&self, message: impl std::fmt::Display) -> Error {
        Error(if self.path.is_empty() { message.to_string() } else { format!("{}: {message}", self.path) })
    }

    pub fn create_expected_error(&self, allowed: impl std::fmt::Display) -> Error {
        let actual = match self.node {
            Node::Null => "null".into(),
            Node::Scalar(text) => format!("{:?}", truncate_text(text)),
            Node::List(_) => "a list".into(),
            Node::Object(_) => "an object".into(),
        };
        self.create_error(format_args!("{actual} is not allowed; expected {allowed}"))
    }

    pub fn to_object(&self) -> Result<Fields<'a>> {
        match self.node {
            Node::Object(members) => Ok(Fields { field: self.clone(), members, known_keys: Vec::new() }),
            _ => Err(self.create_expected_error("an object")),
        }
    }

    pub fn to_list(&self) -> Result<Vec<Self>> {
        let Node::List(items) = self.node else { return Err(self.create_expected_error("a list")) };
        let item = |(index, node)| self.create_child(format_args!("[{index}]"), node);
        Ok(items.iter().enumerate().map(item).collect())
    }

    /// Parses this scalar with `read`. `allowed` describes the valid values for the error message.
    pub fn parse_scalar<T>(&self, allowed: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let value = if let Node::Scalar(text) = self.node { read(text.trim()) } else { None };
        value.ok_or_else(|| self.create_expected_error(allowed))
    }

    pub fn to_text(&self) -> Result<&'a str> {
        self.parse_scalar("text", Some)
    }

    /// Returns the value of the entry of `variants` whose name matches this scalar.
    pub fn to_enum<T: Copy>(&self, variants: &[(&str, T)]) -> Result<T> {
        let names: Vec<_> = variants.iter().map(|(name, _)| *name).collect();
        self.parse_scalar(&format!("one of {}", names.join(", ")), |text| {
            variants.iter().find(|(name, _)| is_same_name(name, text)).map(|(_, value)| *value)
        })
    }

    pub fn to_bool(&self) -> Result<bool> {
        self.to_enum(&[("true", true), ("false", false)])
    }

    pub fn to_number(&self, range: RangeInclusive<f64>) -> Result<f64> {
        let allowed = format!("a number from {} to {}", range.start(), range.end());
        self.parse_scalar(&allowed, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    pub fn to_integer(&self, range: RangeInclusive<u32>) -> Result<u32> {
        let allowed = format!("a whole number from {} to {}", range.start(), range.end());
        self.parse_scalar(&allowed, |text| {
            let number: f64 = text.parse().ok()?;
            Some(number as u32).filter(|whole| f64::from(*whole) == number && range.contains(whole))
        })
    }

    pub fn to_ratio(&self) -> Result<f64> {
        self.parse_scalar("a ratio from 0 to 1, such as 0.1 or \"10%\"", |text| {
            // Scale with an exponent, since 99.8 / 100 is not the same float as 0.998.
            let ratio = text.strip_suffix('%').map_or(text.into(), |share| format!("{}e-2", share.trim()));
            ratio.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio))
        })
    }

    /// Parses a duration in policy syntax, and returns milliseconds.
    pub fn to_duration_ms(&self, range: RangeInclusive<u64>) -> Result<u64> {
        let (min, max) = (Duration(*range.start()), Duration(*range.end()));
        let allowed = format!("a duration with its unit, in whole milliseconds, from \"{min}\" to \"{max}\"");
        self.parse_scalar(&allowed, |text| parse_duration(text).filter(|ms| range.contains(ms)))
    }
}

/// The members of an object. It tracks the requested keys in order to detect unknown ones.
pub(crate) struct Fields<'a> {
    pub field: Field<'a>,
    members: &'a [(String, Node)],
    known_keys: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    /// Returns the member `name`. A null member is treated as absent.
    pub fn get_optional(&mut self, name: &'static str) -> Result<Option<Field<'a>>> {
        if !self.known_keys.contains(&name) {
            self.known_keys.push(name);
        }
        let mut found = (self.members.iter())
            .filter(|(key, _)| is_same_name(key, name))
            .map(|(key, node)| self.field.get_member(key, node));
        match (found.next(), found.next()) {
            (_, Some(duplicate)) => Err(duplicate.create_error("duplicate key")),
            (first, None) => Ok(first.filter(|field| *field.node != Node::Null)),
        }
    }

    pub fn get_required(&mut self, name: &'static str) -> Result<Field<'a>> {
        self.get_optional(name)?
            .ok_or_else(|| self.field.get_member(name, &Node::Null).create_error("missing required key"))
    }

    /// Applies `read` to the member `name`, if it is present.
    pub fn read_optional<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get_optional(name)?.map(read).transpose()
    }

    /// Returns the object at `name`, or an empty object if it is absent.
    pub fn get_section(&mut self, name: &'static str) -> Result<Self> {
        let empty =
            Self { field: self.field.get_member(name, &Node::Null), members: &[], known_keys: Vec::new() };
        self.get_optional(name)?.map_or(Ok(empty), |field| field.to_object())
    }

    /// Returns the list at `name`, or an empty list if it is absent.
    pub fn get_items(&mut self, name: &'static str) -> Result<Vec<Field<'a>>> {
        Ok(self.read_optional(name, |field| field.to_list())?.unwrap_or_default())
    }

    /// Returns the members whose keys were never requested.
    pub fn get_unread_members(&self) -> impl Iterator<Item = Field<'a>> {
        (self.members.iter())
            .filter(|(key, _)| !self.known_keys.iter().any(|name| is_same_name(key, name)))
            .map(|(key, node)| self.field.get_member(key, node))
    }

    /// Returns an error for the first member whose key was never requested.
    pub fn deny_unknown_keys(&self) -> Result<()> {
        match self.get_unread_members().next() {
            Some(field) => Err(field
                .create_error(format_args!("unknown key; expected one of {}", self.known_keys.join(", ")))),
            None => Ok(()),
        }
    }
}
