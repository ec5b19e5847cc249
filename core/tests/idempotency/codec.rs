use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use yanagi::idempotency::codec::{Replay, encode_response};

type Response = (u16, Vec<(String, String)>, Vec<u8>);

fn encode_to_vec(status: u16, headers: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_response(status, headers.iter().copied(), body, |chunk| bytes.extend(chunk));
    bytes
}

/// Omits the replay marker, after checking it.
fn decode_response(bytes: &[u8]) -> Option<Response> {
    let replay = Replay::decode(bytes)?;
    let mut headers =
        Vec::from_iter(replay.headers().map(|(name, value)| (name.to_string(), value.to_string())));
    assert_eq!(headers.pop(), Some(("idempotent-replayed".into(), "true".into())));
    Some((replay.status, headers, replay.body.into()))
}

#[test]
fn encoding_keeps_the_layout_of_version_1() {
    let headers = [("Set-Cookie", "a=\"é\"\t\\\u{7f}😀"), ("Transfer-Encoding", "chunked"), ("x", "")];
    let head = r#"{"status":201,"headers":[["set-cookie","a=\"\u00e9\"\t\\\u007f\ud83d\ude00"],["x",""]]}"#;
    assert_eq!(encode_to_vec(201, &headers, b"\n\xff"), [b"\x01", head.as_bytes(), b"\n\n\xff"].concat());
}

#[test]
fn decoding_accepts_any_json_encoders_output() {
    for head in [
        r#"{"status":201,"headers":[["x","é/"]]}"#,
        r#" { "headers": [ [ "x", "\u00E9\/" ] ], "status": 201 } "#,
    ] {
        let expected = (201, vec![("x".into(), "é/".into())], b"tea".into());
        assert_eq!(decode_response(format!("\x01{head}\ntea").as_bytes()), Some(expected));
    }
}

#[test]
fn decoding_rejects_values_that_are_not_responses() {
    let bytes = encode_to_vec(200, &[("x", "y")], b"");
    assert!((0..bytes.len()).all(|len| decode_response(&bytes[..len]).is_none()));
    for value in [
        "\x02{\"status\":200,\"headers\":[]}\n",
        "\x01{\"status\":70000,\"headers\":[]}\n",
        "\x01{\"status\":200,\"status\":200}\n",
        "\x01{\"status\":200,\"headers\":[[\"x\"]]}\n",
        "\x01tea\n",
    ] {
        assert_eq!(decode_response(value.as_bytes()), None, "{value}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_response_round_trips(status: u16, characters: Vec<char>, body: Vec<u8>) {
        let value = String::from_iter(characters);
        let bytes = encode_to_vec(status, &[("x", &value)], &body);
        prop_assert_eq!(decode_response(&bytes), Some((status, vec![("x".into(), value)], body)));
    }
}
