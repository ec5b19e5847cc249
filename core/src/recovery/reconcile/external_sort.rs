//! An external merge sort of entries: an id and a one-byte tag.
//!
//! In scratch storage an entry is its id's length (2 bytes), its tag, then its id.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::vec::Vec;

/// The maximum number of runs that are merged at once.
const MAX_FAN_IN: usize = 64;
/// The size of each read from or write to scratch storage.
const BLOCK_SIZE: usize = 64 * 1024;
const HEADER_SIZE: usize = 3;

type Entry<'a> = (&'a [u8], u8);

fn encode_entry(output: &mut Vec<u8>, (id, tag): Entry) {
    output.extend_from_slice(&(id.len() as u16).to_le_bytes());
    output.push(tag);
    output.extend_from_slice(id);
}

fn decode_entry(bytes: &[u8], offset: usize) -> Option<Entry<'_>> {
    let (&[low, high, tag], rest) = bytes.get(offset..)?.split_first_chunk::<HEADER_SIZE>()?;
    Some((rest.get(..u16::from_le_bytes([low, high]).into())?, tag))
}

#[derive(Debug)]
pub(super) struct ExternalSorter<S> {
    scratch: S,
    /// The number of bytes of `scratch` that are in use.
    len: u64,
    /// The byte range of each sorted run in `scratch`.
    runs: Vec<Range<u64>>,
    last_written: Vec<u8>,
    unsorted: Vec<u8>,
    offsets: Vec<u32>,
    buffer_size: usize,
}

impl<S: Read + Write + Seek> ExternalSorter<S> {
    pub(super) fn new(scratch: S, buffer_size: usize) -> Self {
        let (runs, last_written, unsorted, offsets) = Default::default();
        Self { scratch, len: 0, runs, last_written, unsorted, offsets, buffer_size }
    }

    pub(super) fn add_entry(&mut self, id: &[u8], tag: u8) -> io::Result<()> {
        if self.unsorted.len() + size_of_val(self.offsets.as_slice()) + HEADER_SIZE + id.len()
            > self.buffer_size
        {
            self.spill_buffer()?;
        }
        self.offsets.push(self.unsorted.len() as u32);
        encode_entry(&mut self.unsorted, (id, tag));
        Ok(())
    }

    /// Returns the scratch storage and a sorted stream of every entry.
    pub(super) fn finish(mut self) -> io::Result<(S, Merge)> {
        self.spill_buffer()?;
        (self.unsorted, self.offsets) = Default::default();
        while self.runs.len() > MAX_FAN_IN {
            let (start, mut block) = (self.len, Vec::new());
            let mut merge = Merge::from_runs(self.runs.drain(..MAX_FAN_IN), &mut self.scratch)?;
            while let Some(entry) = merge.peek() {
                encode_entry(&mut block, entry);
                merge.advance(&mut self.scratch)?;
                if block.len() >= BLOCK_SIZE || merge.peek().is_none() {
                    append_block(&mut self.scratch, &mut self.len, &mut block)?;
                }
            }
            self.runs.push(start..self.len);
        }
        let merge = Merge::from_runs(self.runs.into_iter(), &mut self.scratch)?;
        Ok((self.scratch, merge))
    }

    fn spill_buffer(&mut self) -> io::Result<()> {
        let entry = |offset: &u32| decode_entry(&self.unsorted, *offset as usize);
        self.offsets.sort_unstable_by_key(entry);
        let (Some(first), Some(last)) =
            (self.offsets.first().and_then(entry), self.offsets.last().and_then(entry))
        else {
            return Ok(());
        };
        let (mut end, mut block) = (self.len, Vec::new());
        for entry in self.offsets.iter().filter_map(entry) {
            encode_entry(&mut block, entry);
            if block.len() >= BLOCK_SIZE {
                append_block(&mut self.scratch, &mut end, &mut block)?;
            }
        }
        append_block(&mut self.scratch, &mut end, &mut block)?;
        match self.runs.last_mut() {
            // Extending the last run keeps a sorted input of any length in one run.
            Some(run) if decode_entry(&self.last_written, 0) <= Some(first) => run.end = end,
            _ => self.runs.push(self.len..end),
        }
        self.len = end;
        self.last_written.clear();
        encode_entry(&mut self.last_written, last);
        self.unsorted.clear();
        self.offsets.clear();
        Ok(())
    }
}

fn append_block(scratch: &mut (impl Write + Seek), len: &mut u64, block: &mut Vec<u8>) -> io::Result<()> {
    scratch.seek(SeekFrom::Start(*len))?;
    scratch.write_all(block)?;
    *len += block.len() as u64;
    block.clear();
    Ok(())
}

/// A position in one run. Cursors are ordered by their current entries.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    id: Vec<u8>,
    tag: u8,
    unread: (u64, u64),
    offset: usize,
    block: Vec<u8>,
}

impl Cursor {
    /// Moves to the next entry, and returns whether there is one.
    fn advance(&mut self, scratch: &mut (impl Read + Seek)) -> io::Result<bool> {
        loop {
            if let Some((id, tag)) = decode_entry(&self.block, self.offset) {
                self.id.clear();
                self.id.extend_from_slice(id);
                (self.tag, self.offset) = (tag, self.offset + HEADER_SIZE + id.len());
                return Ok(true);
            }
            let (start, end) = self.unread;
            if start == end {
                return Ok(false);
            }
            self.block.drain(..self.offset);
            let (carried_len, read_len) = (self.block.len(), (end - start).min(BLOCK_SIZE as u64));
            self.block.resize(carried_len + read_len as usize, 0);
            scratch.seek(SeekFrom::Start(start))?;
            scratch.read_exact(self.block.get_mut(carried_len..).unwrap_or_default())?;
            (self.unread, self.offset) = ((start + read_len, end), 0);
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Merge(BinaryHeap<Reverse<Cursor>>);

impl Merge {
    fn from_runs(
        runs: impl Iterator<Item = Range<u64>>,
        scratch: &mut (impl Read + Seek),
    ) -> io::Result<Self> {
        let mut cursors = BinaryHeap::new();
        for Range { start, end } in runs {
            let mut cursor =
                Cursor { id: Vec::new(), tag: 0, unread: (start, end), offset: 0, block: Vec::new() };
            if cursor.advance(scratch)? {
                cursors.push(Reverse(cursor));
            }
        }
        Ok(Self(cursors))
    }

    pub(super) fn peek(&self) -> Option<Entry<'_>> {
        self.0.peek().map(|Reverse(cursor)| (cursor.id.as_slice(), cursor.tag))
    }

    pub(super) fn advance(&mut self, scratch: &mut (impl Read + Seek)) -> io::Result<()> {
        if let Some(mut smallest) = self.0.peek_mut()
            && !smallest.0.advance(scratch)?
        {
            PeekMut::pop(smallest);
        }
        Ok(())
    }
}
