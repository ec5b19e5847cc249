//! The known errors of Python libraries.

use super::kind::ErrorKind::{
    self, Aws, Grpc, Http, Interrupted, Mysql, NotSent, Permanent, PoolTimeout, Postgres, Rejected, Wrapper,
};

/// Top-level packages, a kind, and the names of that kind. A name is that of a class, or an error code.
/// Items are separated by spaces.
const ROWS: &[(&str, ErrorKind, &str)] = &[
    ("builtins", NotSent, "ConnectionRefusedError"),
    ("builtins", Interrupted, "ConnectionError TimeoutError"),
    ("errno", Interrupted, "EHOSTDOWN EHOSTUNREACH ENETDOWN ENETRESET ENETUNREACH"),
    ("socket", NotSent, "gaierror"),
    ("asyncio concurrent", Interrupted, "IncompleteReadError TimeoutError"),
    ("anyio", Interrupted, "EndOfStream"),
    ("ssl", Interrupted, "SSLError"),
    ("ssl", Permanent, "SSLCertVerificationError"),
    // Hosts look these up only for an error in a TLS handshake: OpenSSL's reason, and then `handshake`.
    ("ssl", Permanent, "RECORD_LAYER_FAILURE WRONG_VERSION_NUMBER"),
    ("ssl", Permanent, "TLSV1_ALERT_PROTOCOL_VERSION UNSUPPORTED_PROTOCOL"),
    ("ssl", NotSent, "handshake"),
    ("http", Interrupted, "BadStatusLine IncompleteRead"),
    ("urllib", Http, "HTTPError"),
    ("urllib", Wrapper, "URLError"),
    ("httpx httpx2", Http, "HTTPStatusError Response"),
    ("httpx httpx2", PoolTimeout, "PoolTimeout"),
    ("httpx httpx2", NotSent, "ConnectError ConnectTimeout ProxyError"),
    ("httpx httpx2", Interrupted, "NetworkError RemoteProtocolError TimeoutException"),
    // The errors for a refused connection and a failed name lookup are subclasses of `ConnectTimeoutError`.
    ("urllib3", NotSent, "ConnectTimeoutError"),
    ("urllib3", PoolTimeout, "EmptyPoolError"),
    ("urllib3", Wrapper, "MaxRetryError ProtocolError ProxyError SSLError TimeoutError"),
    ("requests", Http, "HTTPError Response"),
    ("requests", NotSent, "ConnectTimeout"),
    ("requests", Wrapper, "ChunkedEncodingError ConnectionError RetryError Timeout"),
    ("aiohttp", Http, "ClientResponse ClientResponseError"),
    ("aiohttp", NotSent, "ClientConnectorError ClientHttpProxyError ConnectionTimeoutError"),
    ("aiohttp", Permanent, "ClientConnectorCertificateError ServerFingerprintMismatch"),
    ("aiohttp", Interrupted, "ClientConnectionError ClientPayloadError HttpProcessingError"),
    ("botocore", Aws, "ClientError"),
    ("botocore", NotSent, "ConnectTimeoutError EndpointConnectionError"),
    // `ProxyConnectionError` is also raised for a connection that drops after the request was sent.
    ("botocore", Wrapper, "ConnectionError HTTPClientError"),
    ("botocore", Interrupted, "EventStreamError IncompleteReadError"),
    ("grpc", Grpc, "RpcError"),
    ("redis", Wrapper, "ConnectionError TimeoutError"),
    ("redis", NotSent, "BusyLoadingError ReadOnlyError"),
    ("redis", PoolTimeout, "MaxConnectionsError"),
    ("redis", Interrupted, "ClusterDownError TryAgainError"),
    ("redis", Permanent, "AuthenticationError AuthorizationError"),
    ("psycopg psycopg2", Postgres, "Error"),
    ("psycopg_pool", PoolTimeout, "PoolTimeout"),
    ("pymysql", Mysql, "Error"),
    ("openai anthropic", Http, "APIStatusError"),
    ("openai anthropic", Wrapper, "APIConnectionError"),
    // The codes of an error event in a stream whose status was 200.
    ("openai anthropic", Interrupted, "api_error overloaded_error rate_limit_error server_error"),
    // It has status 429, but lasts until the account is paid for.
    ("openai", Permanent, "insufficient_quota"),
    ("yanagi", Rejected, "Rejected"),
];

/// Returns the kind of the class or error code `name` of the top-level `package`. Hosts try an error's code, then
/// each class in its method resolution order.
pub fn find_kind(package: &str, name: &str) -> Option<ErrorKind> {
    let contains = |list: &str, expected| list.split(' ').any(|item| item == expected);
    ROWS.iter().find(|row| contains(row.0, package) && contains(row.2, name)).map(|row| row.1)
}
