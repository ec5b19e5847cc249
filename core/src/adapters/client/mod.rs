//! What the tower layer and the reqwest middleware share.

mod call;
mod classify;
mod request_body;
mod response_body;
mod target;
mod transfer;

pub(super) use call::{AttemptRequest, ClientCall};
#[cfg(feature = "reqwest")]
pub(super) use classify::read_response;
pub(super) use classify::{ClientError, ClientResponse, classify_transport_error};
pub use request_body::RequestBody;
pub(super) use request_body::Source;
#[cfg(feature = "reqwest")]
pub(super) use response_body::PermitGuard;
pub use response_body::ResponseBody;
pub use target::InvalidBaseUrls;
pub(super) use target::Target;
