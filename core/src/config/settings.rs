use core::fmt::{self, Write};

use super::keys::Key;
use super::kind::Kind;
use super::print::{self, Quoted};
use super::{Config, ConfigError, Document, Origin};

/// A validated policy document: its [`Config`], name and origins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub(super) config: Config,
    pub(super) document: Document,
}

impl Default for Settings {
    fn default() -> Self {
        Self { config: Config::DEFAULT, document: Document::new() }
    }
}

impl Document {
    /// Fills in the defaults and checks the keys against each other.
    pub fn finish(self) -> Result<Settings, ConfigError> {
        Ok(Settings { config: self.resolve()?, document: self })
    }
}

impl Settings {
    /// What the engine reads.
    pub const fn config(&self) -> &Config {
        &self.config
    }

    /// The document's `name`.
    pub fn name(&self) -> &str {
        if self.document.name.is_empty() { "default" } else { &self.document.name }
    }

    /// The document as written, for overriding keys. Defaults are resolved again when it is finished.
    pub fn amend(&self) -> Document {
        Document { seen: Default::default(), ..self.document.clone() }
    }

    /// The entries of `http.propagate_to`, in normalised form.
    pub fn origins(&self) -> impl Iterator<Item = &str> {
        self.document.origins.split_terminator(' ')
    }

    /// Whether requests to this URL or origin carry the deadline, attempt number and request id.
    pub fn propagates_to(&self, url: &str) -> bool {
        Origin::from_url(url).is_some_and(|origin| self.origins().any(|pattern| origin.matches(pattern)))
    }

    /// Writes every effective setting as a JSON document, which loads to the same fingerprint.
    pub fn write_json(&self, out: &mut dyn Write) -> fmt::Result {
        self.write_object(None, out)
    }

    fn write_object(&self, section: Option<Key>, out: &mut dyn Write) -> fmt::Result {
        let mut separator = "{";
        for key in Key::iter_section(section).filter(|key| *key != Key::Preset) {
            print::write_all(out, &[separator, "\"", key.name(), "\": "])?;
            separator = ", ";
            match key.kind() {
                Kind::Section if self.config.get(key) == 0 => out.write_str("false"),
                Kind::Section | Kind::Group => self.write_object(Some(key), out),
                Kind::Text => Quoted(self.name()).write(out),
                Kind::Origins => {
                    print::write_list(out, self.origins(), |out, origin| Quoted(origin).write(out))
                }
                _ => print::write_setting(out, &self.config, key),
            }?;
        }
        out.write_str("}")
    }
}
