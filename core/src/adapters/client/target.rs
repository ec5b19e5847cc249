use core::fmt;
use std::string::String;
use std::sync::Arc;
use std::vec;

use crate::components::{Endpoint, MAX_ENDPOINTS};
use crate::driver::tokio::Policy;
use crate::http::is_base_url;

/// A client's policy, and the base URL of each of its endpoints.
#[derive(Clone, Debug, Default)]
pub(in crate::adapters) struct Target {
    pub(super) policy: Policy,
    pub(super) base_urls: Arc<[String]>,
}

impl Target {
    pub(in crate::adapters) fn new(policy: Policy) -> Self {
        Self { policy, base_urls: Arc::default() }
    }

    pub(in crate::adapters) fn with_base_urls(
        self,
        urls: impl IntoIterator<Item = String>,
    ) -> Result<Self, InvalidBaseUrls> {
        let base_urls: Arc<[String]> = urls.into_iter().map(|url| url.trim_end_matches('/').into()).collect();
        if let Some(index) =
            base_urls.iter().position(|url| !is_base_url(url) || url.parse::<http::Uri>().is_err())
        {
            return Err(InvalidBaseUrls::Malformed { index });
        }
        let (url_count, endpoint_count) = (base_urls.len(), self.policy.get_endpoint_count());
        let policy = match endpoint_count {
            0 => self
                .policy
                .endpoints(vec![Endpoint::new(); url_count])
                .map_err(|_| InvalidBaseUrls::TooMany { url_count })?,
            _ if endpoint_count == url_count => self.policy,
            _ => return Err(InvalidBaseUrls::CountMismatch { url_count, endpoint_count }),
        };
        Ok(Self { policy, base_urls })
    }
}

/// Why a client's base URLs were rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvalidBaseUrls {
    /// One is not an `http` or `https` URL, or has credentials, a query or a fragment.
    Malformed {
        /// Its index in the list.
        index: usize,
    },
    /// There are more than 32.
    TooMany {
        /// The number of URLs.
        url_count: usize,
    },
    /// The policy has another number of endpoints.
    CountMismatch {
        /// The number of URLs.
        url_count: usize,
        /// The number of endpoints.
        endpoint_count: usize,
    },
}

impl fmt::Display for InvalidBaseUrls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // The message omits the URL, which may contain credentials.
            Self::Malformed { index } => {
                write!(
                    f,
                    "base_urls[{index}] must be an http or https URL with no credentials, query or fragment"
                )
            }
            Self::TooMany { url_count } => {
                write!(f, "base_urls has {url_count} entries; the limit is {MAX_ENDPOINTS}")
            }
            Self::CountMismatch { url_count, endpoint_count } => {
                write!(f, "base_urls has {url_count} entries, but the policy has {endpoint_count} endpoints")
            }
        }
    }
}

impl core::error::Error for InvalidBaseUrls {}
