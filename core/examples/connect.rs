//! Connects to an address under a policy file, printing each step.
//!
//!     cargo run --example connect -- policy.json 127.0.0.1:5432

use std::error::Error;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use yanagi::driver::blocking::Policy;
use yanagi::{CallOptions, Outcome, Settings};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, path, address] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: connect POLICY_FILE ADDRESS".into());
    };
    let address: SocketAddr = address.parse()?;
    let policy = Policy::new(*Settings::load(path)?.config()).listen(|notice| println!("{notice:?}"));
    let stream = policy.call(
        CallOptions::new(),
        |attempt| TcpStream::connect_timeout(&address, Duration::from_millis(attempt.timeout_ms.into())),
        // Nothing has been sent, so any error is safe to repeat.
        |_| Outcome::Transient,
    )?;
    println!("connected from {}", stream.local_addr()?);
    Ok(())
}
