//! A time driver on SysTick. On hardware, your chip's embassy HAL brings one.

use core::cell::RefCell;
use core::task::Waker;

use cortex_m::peripheral::{SYST, syst::SystClkSource};
use embassy_sync::blocking_mutex::CriticalSectionMutex;
use embassy_time_driver::{Driver, TICK_HZ, time_driver_impl};
use embassy_time_queue_utils::Queue;

const CORE_HZ: u64 = 25_000_000;

struct Clock(CriticalSectionMutex<RefCell<(u64, Queue)>>);

time_driver_impl!(static CLOCK: Clock = Clock(CriticalSectionMutex::new(RefCell::new((0, Queue::new())))));

impl Driver for Clock {
    fn now(&self) -> u64 {
        self.0.lock(|state| state.borrow().0)
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        self.0.lock(|state| state.borrow_mut().1.schedule_wake(at, waker));
    }
}

#[cortex_m_rt::exception]
fn SysTick() {
    CLOCK.0.lock(|state| {
        let (now, queue) = &mut *state.borrow_mut();
        *now += 1;
        queue.next_expiration(*now);
    });
}

pub fn start(mut systick: SYST) {
    systick.set_clock_source(SystClkSource::Core);
    systick.set_reload((CORE_HZ / TICK_HZ - 1) as u32);
    systick.enable_interrupt();
    systick.enable_counter();
}
