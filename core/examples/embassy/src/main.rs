//! Two tasks share one policy: one reports a reading every three seconds over a flaky link, and one
//! fetches commands and obeys each once.

#![no_std]
#![no_main]

mod clock;
mod link;

use defmt::{info, unwrap, warn};
use defmt_semihosting as _;
use embassy_executor::Spawner;
use embassy_sync::blocking_mutex::raw::{CriticalSectionRawMutex, NoopRawMutex};
use embassy_sync::signal::Signal;
use embassy_time::{Instant, Timer};
use static_cell::StaticCell;
use yanagi::driver::{Notice, embassy};
use yanagi::idempotency::{Claim, Lru, Retention, Slot};
use yanagi::{CallOptions, Config, Outcome, Step};

/// Both tasks run on one executor, so they need no real lock.
type Policy = embassy::Policy<NoopRawMutex>;

const READINGS: u32 = 30;
const REPEATABLE: CallOptions = CallOptions::new().idempotent(true);
// On hardware, read the seed from the chip's unique id and the secret from its random generator.
const SERIAL_NUMBER: u64 = 4711;
const SECRET: [u8; 16] = *b"not yet a secret";

static CONFIG: Config = yanagi::include_config!("telemetry");
static POLICY: StaticCell<Policy> = StaticCell::new();
static ALL_SENT: Signal<CriticalSectionRawMutex, ()> = Signal::new();

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    clock::start(unwrap!(cortex_m::Peripherals::take()).SYST);
    info!("policy {=u64:016x}", CONFIG.fingerprint().0);
    let policy = &*POLICY.init(Policy::share(yanagi::Policy::new(&CONFIG, SERIAL_NUMBER)).listen(log));
    spawner.spawn(unwrap!(report(policy)));
    obey(policy).await;
    ALL_SENT.wait().await;
    semihosting::process::exit(0);
}

fn log(notice: Notice) {
    if matches!(notice, Notice::Breaker { .. } | Notice::Step(Step::Wait(_))) {
        info!("{}", notice);
    }
}

#[embassy_executor::task]
async fn report(policy: &'static Policy) {
    for sequence in 0..READINGS {
        Timer::at(Instant::from_secs(3 * u64::from(sequence))).await;
        while let Err(error) =
            policy.run(REPEATABLE, async |_| link::publish(sequence).await, |_| Outcome::Transient).await
        {
            warn!("reading {} kept for later: {}", sequence, error);
            Timer::after_secs(3).await;
        }
    }
    info!("sent {} readings; the server has {}", READINGS, link::count_received_readings());
    ALL_SENT.signal(());
}

async fn obey(policy: &Policy) {
    let mut obeyed = Lru::new([Slot::EMPTY; 8], Retention::DEFAULT, SECRET);
    let (mut commands, mut valve_moves) = (0, 0);
    loop {
        Timer::after_secs(3).await;
        let command = match policy.run(REPEATABLE, async |_| link::poll().await, |_| Outcome::Transient).await
        {
            Ok(Some(command)) => command,
            Ok(None) => break,
            Err(_) => continue,
        };
        commands += 1;
        let now = Instant::now().as_millis();
        match unwrap!(obeyed.claim(b"valve", &command.id.to_le_bytes(), &[command.valve_percent], now)) {
            Claim::Fresh(ticket) => {
                info!("valve to {}%", command.valve_percent);
                valve_moves += 1;
                unwrap!(obeyed.complete(ticket, now));
            }
            Claim::Replay(_) => info!("dropped duplicate command {}", command.id),
            other => warn!("rejected command {}: {}", command.id, other),
        }
    }
    info!("received {} commands; the valve moved {} times", commands, valve_moves);
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    defmt::error!("{}", info);
    semihosting::process::exit(1)
}
