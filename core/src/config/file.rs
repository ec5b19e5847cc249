//! Policy files, read at run time or at build time.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::vec::Vec;
use std::{env, format, fs, println};

use super::{MAX_DOCUMENT_LEN, Settings};

impl Settings {
    /// Reads a policy file. An invalid document is an error of kind `InvalidData`, which holds the
    /// [`ConfigError`](super::ConfigError).
    pub fn load(path: impl AsRef<Path>) -> io::Result<Self> {
        let mut json = Vec::new();
        fs::File::open(path)?.take(MAX_DOCUMENT_LEN as u64 + 1).read_to_end(&mut json)?;
        Self::from_json(json).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

/// For a build script: turns the policy file at `path` into a constant, which
/// [`include_config!`](crate::include_config) reads under `name`. A bad file fails the build.
pub fn embed(name: &str, path: impl AsRef<Path>) {
    let path = path.as_ref();
    let written = Settings::load(path).and_then(|settings| {
        let output_directory =
            PathBuf::from(env::var_os("OUT_DIR").ok_or(io::Error::other("OUT_DIR is not set"))?);
        fs::write(
            output_directory.join(format!("{name}.yanagi.rs")),
            format!("{:?}", settings.config().to_words()),
        )
    });
    println!("cargo::rerun-if-changed={}", path.display());
    if let Err(error) = written {
        println!("cargo::error={}: {error}", path.display());
    }
}
