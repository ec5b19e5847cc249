//! The result of an import.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Dotnet,
    Azure,
    Grpc,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::Dotnet, Self::Azure, Self::Grpc];

    pub fn name(self) -> &'static str {
        match self {
            Self::Dotnet => "dotnet",
            Self::Azure => "azure",
            Self::Grpc => "grpc",
        }
    }

    pub(super) fn describe_expected_input(self) -> &'static str {
        match self {
            Self::Dotnet => {
                "a .NET section with Retry, CircuitBreaker, TotalRequestTimeout, AttemptTimeout, RateLimiter or Hedging"
            }
            Self::Azure => "an Azure policy with httpRetryPolicy, timeoutPolicy or circuitBreakerPolicy",
            Self::Grpc => "a gRPC service config with methodConfig",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Imported {
    pub source: Source,
    /// The names that select it: a section path, or a gRPC service or method.
    pub names: Vec<String>,
    /// A validated policy document.
    pub policy: Value,
    pub notes: Vec<Note>,
}

/// Describes a source setting that the policy omits or handles differently.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub key: String,
    pub message: String,
}

impl Imported {
    pub fn to_json(&self) -> Value {
        let notes = self.notes.iter().map(|note| json!({"key": note.key, "message": note.message}));
        json!({"source": self.source.name(), "names": self.names, "policy": self.policy, "notes": notes.collect::<Value>()})
    }
}
