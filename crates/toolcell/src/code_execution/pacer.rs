//! Spaces and counts one script's wakes.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::text;
use crate::units::after;
use crate::{Settings, Spelling};

pub struct Pacer {
    limit: usize,
    interval: Duration,
    spelling: Spelling,
    /// The wakes so far, and when the next may be. The lock is fair, so wakes keep their order.
    next: Mutex<(usize, Instant)>,
}

impl Pacer {
    pub fn new(settings: &Settings) -> Self {
        let next = Mutex::new((0, Instant::now()));
        Self {
            limit: settings.wake_limit,
            interval: settings.wake_interval,
            spelling: settings.spelling,
            next,
        }
    }

    /// Delivers when it is this wake's turn. One that is refused, or given up, has used that turn.
    pub async fn wake(
        &self,
        deliver: impl Future<Output = Result<(), String>>,
    ) -> Result<(), String> {
        let mut next = self.next.lock().await;
        let (count, due) = *next;
        if count >= self.limit {
            return Err(text::too_many_wakes(self.limit, self.spelling));
        }
        if count > 0 {
            sleep_until(due).await;
        }
        *next = (count + 1, after(Instant::now().into_std(), self.interval).into());
        deliver.await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn concurrent_wakes_are_delayed_in_order_and_capped() {
        let (pacer, began) = (Pacer::new(&Settings::default()), Instant::now());
        let times = parking_lot::Mutex::new(Vec::new());
        let wakes = (0..102).map(|number| {
            let times = &times;
            pacer.wake(async move {
                times.lock().push((number, began.elapsed().as_secs()));
                Ok(())
            })
        });
        let answers = join_all(wakes).await;
        assert_eq!(
            times.into_inner(),
            Vec::from_iter((0..100).map(|number| (number, number * 60)))
        );
        assert_eq!(began.elapsed().as_secs(), 99 * 60);
        let refusals: Vec<_> = answers.into_iter().filter_map(Result::err).collect();
        assert_eq!(refusals, vec![text::too_many_wakes(100, Spelling::Rust); 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_wake_goes_at_once_and_a_refused_one_is_spaced_too() {
        let (pacer, began) = (Pacer::new(&Settings::default()), Instant::now());
        pacer.wake(async { Ok(()) }).await.unwrap();
        tokio::time::sleep(Duration::from_secs(100)).await;
        assert_eq!(pacer.wake(async { Err("busy".into()) }).await, Err("busy".into()));
        assert_eq!(began.elapsed().as_secs(), 100);
        pacer.wake(async { Ok(()) }).await.unwrap();
        assert_eq!(began.elapsed().as_secs(), 160);
    }
}
