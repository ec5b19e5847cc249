use yanagi::config::Preset;
use yanagi::{Config, Settings};

use super::peer::RetryStrategy;
use super::{aws, dotnet, grpc};
use crate::Result;

/// The policy or retry strategy under test.
pub enum Contender {
    /// One policy per layer, outermost first. A single policy is used for every layer of the scenario.
    Policies(Vec<Config>),
    /// Creates one client's retry strategy from a seed.
    Strategy(Box<dyn Fn(u64) -> Box<dyn RetryStrategy>>),
}

/// The name and description of each built-in peer.
pub const PEERS: &[(&str, &str)] = &[
    ("default", "yanagi's default policy"),
    ("no-retry", "yanagi with one attempt, and no budget or breaker"),
    ("plain-retry", "yanagi's default retries in every layer, with no budget or breaker"),
    ("dotnet-standard", "yanagi's dotnet-standard preset"),
    ("dotnet-model", "a model of .NET's standard resilience handler, from its source"),
    ("aws-model", "a model of the AWS SDKs' standard retry mode, from botocore's source"),
    ("grpc-model", "a model of gRPC's retries and throttling, with the example values in its design"),
];

impl Contender {
    /// Returns the built-in peer called `name`.
    pub fn from_peer_name(name: &str) -> Option<Self> {
        match name {
            "default" => Some(Self::Policies(vec![Config::DEFAULT])),
            "no-retry" => Self::create_no_retry().ok(),
            "plain-retry" => Self::create_retry_only(r#"{"nested": true}"#).ok(),
            "dotnet-standard" => Some(Self::Policies(vec![Preset::DotnetStandard.config()])),
            "dotnet-model" => {
                Some(Self::Strategy(Box::new(|seed| Box::new(dotnet::DotnetStrategy::new(seed)))))
            }
            "aws-model" => Some(Self::Strategy(Box::new(|seed| Box::new(aws::AwsStrategy::new(seed))))),
            "grpc-model" => Some(Self::Strategy(Box::new(|seed| Box::new(grpc::GrpcStrategy::new(seed))))),
            _ => None,
        }
    }

    pub(crate) fn create_no_retry() -> Result<Self> {
        Self::create_retry_only("false")
    }

    fn create_retry_only(retry_section: &str) -> Result<Self> {
        let document = format!(r#"{{"retry": {retry_section}, "budget": false, "breaker": false}}"#);
        Ok(Self::Policies(vec![*Settings::from_json(document)?.config()]))
    }
}
