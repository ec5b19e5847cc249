//! The errors of Node, undici, axios, node-postgres, the AWS, OpenAI and Anthropic SDKs, and each host's `fetch`.
//!
//! JavaScript errors share a few classes, so each entry is a regular expression for the whole of an error's
//! `syscall`, `code`, `name`, class name or `message`. A message may contain a URL, so an entry that starts or ends
//! with a wildcard cannot match one. The lists are compiled into TypeScript, and add nothing to the WebAssembly.

/// A failure to connect.
pub const NOT_SENT: &[&str] = &[
    "connect|getaddrinfo|ECONNREFUSED|UND_ERR_CONNECT_TIMEOUT",
    ".*disconnected before secure TLS.*",
    // node-postgres.
    "timeout expired|Connection terminated due to connection timeout",
];

/// A failure to connect in the `fetch` of Bun or Deno. Browsers and Workers do not report one.
pub const FETCH_NOT_SENT: &[&str] =
    &["ConnectionRefused|FailedToOpenSocket", r".*client error \(Connect\).*"];

/// Any network error of `fetch`, which does not say whether it had followed a redirect.
pub const FETCH_FAILED: &[&str] = &[
    "fetch failed|terminated|ConnectionClosed|ERR_NETWORK",
    r"Failed to fetch|Load failed|NetworkError when attempting to fetch resource\.|Network connection lost\.",
];

/// A failure after the request may have been sent.
pub const INTERRUPTED: &[&str] = &[
    "E(CONNRESET|CONNABORTED|PIPE|TIMEDOUT|HOSTUNREACH|NETUNREACH)|TimeoutError",
    "UND_ERR_(SOCKET|HEADERS_TIMEOUT|BODY_TIMEOUT|RES_CONTENT_LENGTH_MISMATCH)",
    "APIConnection(Timeout)?Error",
    // axios.
    "stream has been aborted",
    // node-postgres.
    "Connection terminated unexpectedly|Query read timeout",
];

/// node-postgres had no free connection.
pub const POOL_TIMEOUT: &[&str] = &["timeout exceeded when trying to connect"];

/// An invalid certificate, port or argument, or a server with no TLS version or cipher in common.
pub const PERMANENT: &[&str] = &[
    r"\w*(CERT|UNABLE_TO_VERIFY)\w*|UND_ERR_(INVALID_ARG|NOT_SUPPORTED)|bad port",
    ".*SSL routines.*(wrong version number|packet length too long|handshake failure|protocol|unrecognized name).*",
    // Bun, then Deno.
    "EPROTO: The TLS handshake failed.*",
    r".*client error \(Connect\): (received corrupt message|invalid peer certificate).*",
];

/// A failure that occurs after the request was sent, and would recur.
pub const UNUSABLE_RESPONSE: &[&str] = &[
    // Node.
    "redirect (count exceeded|could not be followed)|unexpected redirect|URL scheme must be .*",
    "proxy authentication required|ERR_INVALID_URL|UND_ERR_REQ_CONTENT_LENGTH_MISMATCH",
    // Bun.
    "TooManyRedirects|UnexpectedRedirect|UnsupportedRedirectProtocol",
    // Deno.
    "Fetch failed: (Maximum number of redirects|Encountered redirect|Can not redirect).*",
];

/// The default timeout of the OpenAI SDK, which sends its timeout in a header only if the request overrides it.
pub const SDK_DEFAULT_TIMEOUT_MS: u32 = 600_000;
