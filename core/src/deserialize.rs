//! Policy documents from any self-describing serde format, such as a section of a TOML or YAML file.

use alloc::format;
use alloc::string::{String, ToString};
use core::fmt;

use serde_core::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::{ConfigError, Document, Settings, Value};

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut document = Document::new();
        deserializer.deserialize_map(Writer { document: &mut document, position: Position::Root })?;
        document.finish().map_err(de::Error::custom)
    }
}

#[derive(Clone, Copy)]
enum Position<'a> {
    Root,
    Key(&'a str),
    Item(&'a str),
}

/// Writes one value into the document. The document rejects an unexpected object or list before its members are
/// read, which bounds the recursion.
struct Writer<'a> {
    document: &'a mut Document,
    position: Position<'a>,
}

impl Writer<'_> {
    fn write<E: de::Error>(&mut self, value: Value) -> Result<(), E> {
        match self.position {
            Position::Root if value == Value::Object => Ok(()),
            Position::Root => Err(ConfigError::for_non_object()),
            Position::Key(path) => self.document.set(path, value).map(drop),
            Position::Item(path) => self.document.push(path, value).map(drop),
        }
        .map_err(E::custom)
    }
}

impl<'de> DeserializeSeed<'de> for Writer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Writer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a policy document")
    }

    fn visit_unit<E: de::Error>(mut self) -> Result<(), E> {
        self.write(Value::Null)
    }

    fn visit_bool<E: de::Error>(mut self, flag: bool) -> Result<(), E> {
        self.write(flag.into())
    }

    fn visit_i64<E: de::Error>(mut self, number: i64) -> Result<(), E> {
        self.write(Value::Number(&number.to_string()))
    }

    fn visit_u64<E: de::Error>(mut self, number: u64) -> Result<(), E> {
        self.write(Value::Number(&number.to_string()))
    }

    fn visit_f32<E: de::Error>(mut self, number: f32) -> Result<(), E> {
        self.write(Value::Number(&number.to_string()))
    }

    fn visit_f64<E: de::Error>(mut self, number: f64) -> Result<(), E> {
        self.write(Value::Number(&number.to_string()))
    }

    fn visit_str<E: de::Error>(mut self, text: &str) -> Result<(), E> {
        self.write(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.write(Value::List)?;
        let Position::Key(path) = self.position else { return Ok(()) };
        while items
            .next_element_seed(Writer { document: self.document, position: Position::Item(path) })?
            .is_some()
        {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        self.write(Value::Object)?;
        while let Some(name) = members.next_key::<String>()? {
            let path =
                if let Position::Key(section) = self.position { format!("{section}.{name}") } else { name };
            members.next_value_seed(Writer { document: self.document, position: Position::Key(&path) })?;
        }
        Ok(())
    }
}
