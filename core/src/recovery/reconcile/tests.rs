use std::collections::BTreeSet;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::vec;
use std::vec::Vec;

use proptest::collection::vec as vec_of;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn result_equals_set_difference_for_any_buffer_size(
        entries in vec_of((vec_of(0u8..4, 1..6), any::<bool>()), 0..600),
        buffer_size in prop_oneof![1usize..64, 64usize..10_000],
    ) {
        let mut reconciler = Reconciler::with_buffer_size(Cursor::new(vec![0xff; 100]), buffer_size);
        for (id, handled) in &entries {
            if *handled { reconciler.add_handled(id)? } else { reconciler.add_recorded(id)? }
        }
        let ids = |is_handled| entries.iter().filter(move |entry| entry.1 == is_handled).map(|entry| entry.0.clone());
        let expected = &ids(false).collect::<BTreeSet<_>>() - &ids(true).collect();
        prop_assert_eq!(reconciler.find_missing()?.collect::<io::Result<Vec<_>>>()?, Vec::from_iter(expected));
    }
}

/// Returns how many times each entry was written, for ids that span many blocks.
fn count_passes(order: impl Fn(u32) -> u32) -> io::Result<usize> {
    const COUNT: u32 = 10_000;
    let id = |number: u32| number.to_be_bytes().repeat(10);
    let mut scratch = Cursor::new(Vec::new());
    let mut reconciler = Reconciler::with_buffer_size(&mut scratch, 200);
    (0..COUNT).try_for_each(|number| reconciler.add_recorded(&id(order(number))))?;
    (1..COUNT).try_for_each(|number| reconciler.add_handled(&id(order(number))))?;
    assert_eq!(reconciler.find_missing()?.collect::<io::Result<Vec<_>>>()?, [id(order(0))]);
    Ok(scratch.get_ref().len().div_ceil(2 * COUNT as usize * 43))
}

#[test]
fn sorted_ids_take_one_pass_and_unsorted_ids_three() -> io::Result<()> {
    assert_eq!(count_passes(|number| number)?, 1);
    assert_eq!(count_passes(|number| number.wrapping_mul(2_654_435_761))?, 3);
    Ok(())
}

/// Scratch storage that records the size of each write.
#[derive(Default)]
struct RecordingStorage(Cursor<Vec<u8>>, Vec<usize>);

impl Write for RecordingStorage {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.push(bytes.len());
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for RecordingStorage {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes)
    }
}

impl Seek for RecordingStorage {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}

/// Returns the write sizes for ids in descending order. Each takes 64 bytes in scratch, and 4 more in memory.
fn record_write_sizes(id_count: u32, buffer_size: Option<usize>) -> io::Result<Vec<usize>> {
    let mut scratch = RecordingStorage::default();
    let mut reconciler = match buffer_size {
        Some(buffer_size) => Reconciler::with_buffer_size(&mut scratch, buffer_size),
        None => Reconciler::new(&mut scratch),
    };
    (0..id_count)
        .rev()
        .try_for_each(|number| reconciler.add_recorded(std::format!("{number:061}").as_bytes()))?;
    reconciler.find_missing()?;
    Ok(scratch.1)
}

#[test]
fn buffer_spills_only_when_full_and_writes_whole_blocks() -> io::Result<()> {
    assert_eq!(record_write_sizes(4, Some(3 * 68 + 64))?, [256]);
    assert_eq!(record_write_sizes(4, Some(3 * 68 + 63))?, [192, 64]);
    assert_eq!(record_write_sizes(2049, None)?, [65_536, 65_536, 64]);
    assert_eq!(record_write_sizes(64, Some(64))?, [64; 64], "64 runs are merged in one pass");
    assert_eq!(record_write_sizes(65, Some(64))?.last(), Some(&4096));
    Ok(())
}

#[test]
fn id_recorded_at_the_cutoff_is_excluded() -> io::Result<()> {
    let missing = reconcile([("a", 49), ("b", 50)], [["c"]], 50, Cursor::new(Vec::new()))?;
    assert_eq!(missing.collect::<io::Result<Vec<_>>>()?, [b"a"]);
    Ok(())
}

#[test]
fn invalid_id_or_full_disk_is_an_error() {
    let get_error_kind = |id: &[u8], storage: &mut [u8]| {
        reconcile([(id, 0)], [[b"x"]], 1, Cursor::new(storage)).err().map(|error| error.kind())
    };
    assert_eq!(get_error_kind(&[0; MAX_ID_LEN], &mut [0; 5000]), None);
    assert_eq!(get_error_kind(&[0; MAX_ID_LEN + 1], &mut [0; 5000]), Some(io::ErrorKind::InvalidInput));
    assert_eq!(get_error_kind(b"", &mut [0; 5000]), Some(io::ErrorKind::InvalidInput));
    assert_eq!(get_error_kind(b"id", &mut [0; 4]), Some(io::ErrorKind::WriteZero));
}
