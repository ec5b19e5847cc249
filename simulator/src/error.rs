use std::fmt;

/// Invalid input, or a run that exceeded a limit. The message names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub String);

pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<yanagi::ConfigError> for Error {
    fn from(error: yanagi::ConfigError) -> Self {
        Self(error.to_string())
    }
}
