//! The binary form of a config.

use yanagi::Config;
use yanagi::config::DecodeError;
use yanagi::snapshot::SnapshotError;

use crate::support::parse_config;

const DOCUMENTS: &str = include_str!("../../../tests/conformance/documents.txt");

/// Version 1 of the format, and every setting that each file stands for. Every release must read them.
const FIXTURES_V1: [(&str, &str); 2] = [
    (include_str!("stored/config-default-v1.hex"), include_str!("stored/config-default-v1.json")),
    (include_str!("stored/config-changed-v1.hex"), include_str!("stored/config-changed-v1.json")),
];

fn encode_config(config: &Config) -> Vec<u8> {
    let mut buffer = [0; Config::MAX_ENCODED_LEN];
    let len = config.encode(&mut buffer).unwrap();
    buffer[..len].to_vec()
}

/// Encodes `json`, applies `edit` to everything before the checksum, and decodes the result.
fn decode_edited(json: &str, edit: impl FnOnce(&mut Vec<u8>)) -> Result<Config, DecodeError> {
    let mut bytes = encode_config(&parse_config(json));
    bytes.truncate(bytes.len() - 4);
    edit(&mut bytes);
    bytes.extend(crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC).checksum(&bytes).to_le_bytes());
    Config::decode(&bytes)
}

#[test]
fn every_valid_document_round_trips() {
    let documents: Vec<_> = DOCUMENTS.lines().filter_map(|line| line.split_once(" => ok")).collect();
    assert!(documents.len() > 10);
    for (json, _) in documents {
        let config = parse_config(json);
        assert_eq!(Config::decode(&encode_config(&config)), Ok(config), "{json}");
    }
}

#[test]
fn version_1_fixtures_keep_their_meaning() {
    for (encoded, json) in FIXTURES_V1 {
        let decoded = Config::decode(&hex::decode(encoded.trim()).unwrap());
        assert_eq!(decoded, Ok(parse_config(json)), "a changed default or id needs a new format version");
    }
}

#[test]
fn only_changed_keys_take_space() {
    assert_eq!(encode_config(&Config::DEFAULT).len(), 9);
    assert_eq!(encode_config(&parse_config(r#"{"budget":{"burst":5}}"#)).len(), 12);
    assert!(encode_config(&parse_config(r#"{"preset":"device"}"#)).len() <= 64);
    assert_eq!(Config::DEFAULT.encode(&mut [0; 8]), Err(SnapshotError::TooSmall));
}

#[test]
fn corrupted_or_truncated_config_is_damaged() {
    let valid = encode_config(&parse_config(r#"{"preset":"device"}"#));
    for bit in 0..valid.len() * 8 {
        let mut corrupted = valid.clone();
        corrupted[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(Config::decode(&corrupted), Err(DecodeError::Damaged));
        assert_eq!(Config::decode(&valid[..bit / 8]), Err(DecodeError::Damaged));
    }
    let malformed_entries: [&[u8]; 4] = [&[1], &[1, 2], &[1, 2, 0x80], &[1, 2, 0xFF, 0xFF, 0xFF, 0xFF, 0x10]];
    for entry in malformed_entries {
        assert_eq!(decode_edited("{}", |bytes| bytes.extend(entry)), Err(DecodeError::Damaged));
    }
    assert_eq!(decode_edited("{}", |bytes| bytes[3] = b'P'), Err(DecodeError::Damaged));
}

#[test]
fn unsupported_version_key_or_value_is_newer() {
    assert_eq!(decode_edited("{}", |bytes| bytes[4] = 2), Err(DecodeError::Newer));
    assert_eq!(decode_edited("{}", |bytes| bytes.extend([1, 2, 3])), Err(DecodeError::Newer));
    for (json, last_byte) in [
        (r#"{"retry":{"jitter":"none"}}"#, 4),
        (r#"{"retry":{"nested":true}}"#, 2),
        (r#"{"breaker":{"probes":2}}"#, 0),
        (r#"{"breaker":{"probes":2}}"#, 11),
    ] {
        let decoded = decode_edited(json, |bytes| *bytes.last_mut().unwrap() = last_byte);
        assert_eq!(decoded, Err(DecodeError::Newer), "{json}");
    }
}
