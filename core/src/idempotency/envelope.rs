//! The envelopes in which SNS and EventBridge deliver a message to a queue.

use core::fmt::Write as _;

use super::json::{ByteSink, Parser};

/// Passes the payload of a message `body` to `put`, in chunks. It excludes the envelope of SNS or EventBridge,
/// whose id, time and signature differ each time that a producer publishes the same message.
///
/// ```
/// let body = br#"{"Type": "Notification", "MessageId": "1", "TopicArn": "t", "Message": "{\"id\": 7}"}"#;
/// let mut payload = Vec::new();
/// yanagi::idempotency::batch::write_payload(body, |chunk| payload.extend_from_slice(chunk));
/// assert_eq!(payload, br#"{"id": 7}"#);
/// ```
pub fn write_payload(body: &[u8], mut put: impl FnMut(&[u8])) {
    let find_members = |text| {
        let names =
            ["Type", "MessageId", "TopicArn", "Message", "id", "time", "source", "detail-type", "detail"];
        Parser::new(text).parse_members(names)
    };
    match core::str::from_utf8(body).ok().and_then(find_members) {
        Some([Some(r#""Notification""#), Some(_), Some(_), Some(message), ..]) => {
            match Parser::new(message).parse_string() {
                // A `ByteSink` never fails.
                Some(text) => write!(ByteSink(put), "{text}").unwrap_or_default(),
                None => put(body),
            }
        }
        Some([.., Some(_), Some(_), Some(source), Some(detail_type), Some(detail)]) => {
            [source, detail_type, detail].into_iter().for_each(|member| put(member.as_bytes()));
        }
        _ => put(body),
    }
}
