//! A simulated radio link and the server behind it. Put your own driver in its place.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use embassy_time::{Instant, Timer};

const OUTAGE_SECONDS: core::ops::Range<u64> = 20..60;
const COMMANDS: u32 = 6;

static PACKETS: AtomicU32 = AtomicU32::new(1);
static DELIVERIES: AtomicU32 = AtomicU32::new(0);
static READINGS: AtomicU32 = AtomicU32::new(0);

#[derive(defmt::Format)]
pub struct NoCarrier;

pub struct Command {
    pub id: u32,
    pub valve_percent: u8,
}

pub async fn publish(sequence: u32) -> Result<(), NoCarrier> {
    exchange(|| _ = READINGS.fetch_or(1 << sequence, Relaxed)).await
}

/// Asks for the next command. The server delivers each one more than once.
pub async fn poll() -> Result<Option<Command>, NoCarrier> {
    exchange(|| ()).await?;
    let delivery = DELIVERIES.fetch_add(1, Relaxed);
    let id = 100 + delivery / 2;
    Ok((delivery < 2 * COMMANDS).then_some(Command { id, valve_percent: (id * 15 % 100) as u8 }))
}

pub fn count_received_readings() -> u32 {
    READINGS.load(Relaxed).count_ones()
}

async fn exchange(at_server: impl FnOnce()) -> Result<(), NoCarrier> {
    let packet = PACKETS.fetch_add(1, Relaxed);
    if OUTAGE_SECONDS.contains(&Instant::now().as_secs()) || packet.is_multiple_of(5) {
        return Err(NoCarrier);
    }
    at_server();
    if packet.is_multiple_of(7) {
        // The reply is lost.
        core::future::pending::<()>().await;
    }
    Timer::after_millis(50).await;
    Ok(())
}
