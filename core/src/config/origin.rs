//! URL origins, which key per-origin state and `http.propagate_to`.

use heapless::string::StringView;

use super::number::parse_digits;

pub(super) const MAX_ORIGIN_LEN: usize = 280;

/// A normalized scheme, host and port: lowercase, with no credentials and no default port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin(heapless::String<MAX_ORIGIN_LEN>);

impl Origin {
    /// The maximum number of distinct origin labels on a metric. Exporters never evict a label value.
    #[doc(hidden)]
    pub const MAX_METRIC_LABELS: usize = 256;

    /// Parses the origin of an `http` or `https` URL with an ASCII host.
    pub fn from_url(url: &str) -> Option<Self> {
        let (scheme, authority, _) = split_url(url.as_bytes())?;
        let mut origin = heapless::String::new();
        Self::append_normalized(scheme, authority.rsplit(|byte| *byte == b'@').next()?, "", &mut origin)?;
        Some(Self(origin))
    }

    /// Parses an entry of `propagate_to`: an origin with no path, whose host may start with `*.`. It is written
    /// directly to `out`, to save stack. After a failure, `out` may hold a part of it.
    pub(super) fn append_pattern(text: &str, out: &mut StringView) -> Option<()> {
        match split_url(text.as_bytes())? {
            (scheme, [b'*', b'.', domain @ ..], b"" | b"/") => {
                Self::append_normalized(scheme, domain, "*.", out)
            }
            (scheme, authority, b"" | b"/") => Self::append_normalized(scheme, authority, "", out),
            _ => None,
        }
    }

    /// Returns the origin as text, such as `https://api.example.com:8443`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn matches(&self, pattern: &str) -> bool {
        let mut parts = pattern.as_bytes().splitn(2, |byte| *byte == b'*');
        match (parts.next(), parts.next()) {
            (Some(scheme), Some(domain)) => {
                self.0.as_bytes().starts_with(scheme) && self.0.as_bytes().ends_with(domain)
            }
            _ => self.0 == pattern,
        }
    }

    fn append_normalized(secure: bool, authority: &[u8], prefix: &str, out: &mut StringView) -> Option<()> {
        let (scheme, default_port) = if secure { ("https://", 443) } else { ("http://", 80) };
        let mut parts = authority.rsplitn(2, |byte| *byte == b':');
        let (host, normalized) = match (parts.next()?, parts.next()) {
            ([.., b']'], _) | (_, None) => (authority, authority),
            (port, Some(host)) => match parse_digits(port).filter(|port| *port <= 65_535)? {
                port if port == default_port => (host, host),
                _ => (host, authority),
            },
        };
        let valid = match host {
            [b'[', address @ .., b']'] => {
                address.iter().all(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte))
            }
            name => {
                !name.is_empty()
                    && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(byte))
            }
        };
        for byte in scheme.bytes().chain(prefix.bytes()).chain(normalized.iter().copied()) {
            out.push(byte.to_ascii_lowercase().into()).ok()?;
        }
        (valid && scheme.len() + prefix.len() + normalized.len() <= MAX_ORIGIN_LEN).then_some(())
    }
}

/// Splits `url` into whether its scheme is `https`, its authority, and the remainder.
pub(crate) fn split_url(url: &[u8]) -> Option<(bool, &[u8], &[u8])> {
    let strip_scheme = |scheme: &[u8]| {
        url.split_at_checked(scheme.len())
            .filter(|(start, _)| start.eq_ignore_ascii_case(scheme))
            .map(|(_, rest)| rest)
    };
    let (secure, rest) = strip_scheme(b"https://")
        .map(|rest| (true, rest))
        .or_else(|| Some((false, strip_scheme(b"http://")?)))?;
    let (authority, rest) =
        rest.split_at_checked(rest.iter().take_while(|byte| !b"/?#\\".contains(byte)).count())?;
    Some((secure, authority, rest))
}
