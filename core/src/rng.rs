/// The generator behind all jitter (SplitMix64). Not for secrets.
///
/// Neighbouring seeds give unrelated streams, so a serial number is a good seed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rng(pub(crate) u64);

impl Rng {
    /// Any seed is valid, including zero.
    pub const fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// The next 32 random bits.
    pub fn next_u32(&mut self) -> u32 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed >> 32) as u32
    }

    /// A uniform draw from `low..=high`. If `high <= low` it returns `low` without advancing the generator.
    pub fn draw_between(&mut self, low: u32, high: u32) -> u32 {
        let span = high.saturating_sub(low);
        if span == 0 {
            return low;
        }
        // Rejection sampling needs no division and has no modulo bias.
        loop {
            let offset = self.next_u32() >> span.leading_zeros();
            if offset <= span {
                return low + offset;
            }
        }
    }
}
