//! Times and sizes.

use std::time::{Duration, Instant};

/// `now + wait`, where a wait such as `Duration::MAX` means never.
pub fn after(now: Instant, wait: Duration) -> Instant {
    now + wait.min(Duration::from_secs(1 << 32))
}

pub fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_micros() as f64 / 1000.0
}

/// A duration as messages give it: `15s`, `0.25s`.
pub fn seconds(duration: Duration) -> String {
    format!("{}s", duration.as_millis() as f64 / 1000.0)
}

/// A size as messages give it: `512.0 MiB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}
