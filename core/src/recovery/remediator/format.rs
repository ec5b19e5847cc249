//! The stored format: `"YNGM"`, a version byte, the revision (8 bytes), the episode count, then the
//! episodes. Each is `stage`, `lapse_count`, `dry_run_logged`, `raised`, `delivered` and the name's length
//! (1 byte each), `since`, `clear_since`, `started` and `order_id` (8 bytes each), then the name.
//! Integers are big-endian.

use super::state::Episode;
use super::{RemediatorError, Stage, State};

const MAGIC: &[u8] = b"YNGM";
const VERSION: u8 = 1;

impl<'a> State<'a> {
    /// Decodes the output of this or an earlier release's [`encode`](Self::encode). `None` is the empty state.
    pub fn decode(stored: Option<&'a [u8]>) -> Result<Self, RemediatorError> {
        let Some(stored) = stored else { return Ok(Self::default()) };
        match stored.strip_prefix(MAGIC).and_then(<[u8]>::split_first) {
            Some((&VERSION, rest)) => Self::decode_first_version(rest).ok_or(RemediatorError::Corrupt),
            Some((2.., _)) => Err(RemediatorError::NewerVersion),
            _ => Err(RemediatorError::Corrupt),
        }
    }

    /// Passes the next revision's bytes to `write` in chunks. Store them without an expiry.
    pub fn encode(&self, mut write: impl FnMut(&[u8])) {
        write(MAGIC);
        write(&[VERSION]);
        write(&self.revision.wrapping_add(1).to_be_bytes());
        write(&[self.episodes.len() as u8]);
        for episode in &self.episodes {
            let Episode {
                name,
                stage,
                since,
                clear_since,
                started,
                order_id,
                lapse_count,
                dry_run_logged,
                raised,
                delivered,
            } = *episode;
            write(&[stage as u8, lapse_count, dry_run_logged.into(), raised, delivered, name.len() as u8]);
            for number in [since, clear_since, started, order_id] {
                write(&number.to_be_bytes());
            }
            write(name.as_bytes());
        }
    }

    fn decode_first_version(mut bytes: &'a [u8]) -> Option<Self> {
        let mut state = Self { revision: u64::from_be_bytes(read_array(&mut bytes)?), ..Self::default() };
        let [count] = read_array(&mut bytes)?;
        for _ in 0..count {
            let [stage, lapse_count, dry_run_logged, raised, delivered, name_len] = read_array(&mut bytes)?;
            let mut read_u64 = || read_array(&mut bytes).map(u64::from_be_bytes);
            let (since, clear_since, started, order_id) =
                (read_u64()?, read_u64()?, read_u64()?, read_u64()?);
            let name = str::from_utf8(bytes.split_off(..usize::from(name_len))?).ok()?;
            let (stage, dry_run_logged) = (Stage::from_number(stage.into())?, dry_run_logged != 0);
            let episode = Episode {
                name,
                stage,
                since,
                clear_since,
                started,
                order_id,
                lapse_count,
                dry_run_logged,
                raised,
                delivered,
            };
            state.episodes.push(episode).ok()?;
        }
        bytes.is_empty().then_some(state)
    }
}

fn read_array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
