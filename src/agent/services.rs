//! The parts of the agent that outlast a collection: the store and the sender.

use std::sync::Arc;
use std::time::{Duration, Instant};

use safeprof_protocol::{Code, Diagnostic};

use super::figures::Meter;
use super::log::Log;
use super::sender::{Order, Sender};
use super::settings::Settings;
use crate::host::clock;
use crate::store::{News, Writer};

const SENDER_RESTART_PAUSE: Duration = Duration::from_secs(10);
const TIME_BETWEEN_FIGURES: Duration = Duration::from_secs(2);
/// The helpers work in bursts, which are booked over about this long. The budget holds over 5 s,
/// but a burst that was booked at once would make the controller leave a gap.
const BOOKING_TIME: Duration = Duration::from_millis(2500);

/// The store and the sender, as the settings ask for them.
pub struct Services {
    pub settings: Settings,
    pub store: Arc<Writer>,
    pub meter: Meter,
    sender: Option<Sender>,
    sender_due: Instant,
    figures_due: Instant,
    helpers: Booking,
}

/// The CPU time of the helpers at the start of the collection, and how much has been booked since.
struct Booking {
    base: Duration,
    booked: Duration,
    at: Instant,
}

impl Services {
    pub fn start(settings: Settings) -> Result<Self, Diagnostic> {
        let store = Arc::new(Writer::open(&settings.sampling.store, settings.limits)?);
        let (sender, now) = (Sender::start(&settings, &store)?, Instant::now());
        let helpers = Booking { base: Duration::ZERO, booked: Duration::ZERO, at: now };
        Ok(Self {
            settings,
            store,
            meter: Meter::default(),
            sender,
            sender_due: now,
            figures_due: now,
            helpers,
        })
    }

    /// Applies new settings, or else keeps the old ones. The sender is always started anew, so that
    /// it reads its credentials again.
    pub fn change_to(&mut self, new: Settings) -> Result<(), Diagnostic> {
        let store = match self.store.folder.is_at(&new.sampling.store) {
            true => Arc::clone(&self.store),
            false => Arc::new(Writer::open(&new.sampling.store, new.limits)?),
        };
        Sender::check(&new, self.sender.as_ref().and(self.settings.metrics))?;
        // The old sender must give up its port first. If the new one fails, `tend` restores the old.
        (self.sender, self.sender_due) = (None, Instant::now());
        self.sender = Sender::start(&new, &store)?;
        store.set_limits(new.limits);
        (self.settings, self.store) = (new, store);
        Ok(())
    }

    /// Makes a new store if someone has deleted or moved ours.
    pub fn renew_lost_store(&mut self) -> Result<(), Diagnostic> {
        if self.has_lost_store() { self.change_to(self.settings.clone()) } else { Ok(()) }
    }

    pub fn has_lost_store(&self) -> bool {
        !self.store.folder.is_at(&self.settings.sampling.store)
    }

    /// Passes the store's news on, and keeps the sender running.
    pub fn tend(&mut self, log: &mut Log) {
        for news in self.store.take_news() {
            match news {
                News::Sealed(name) => self.tell(&Order::Sealed(name.to_string()), log),
                News::Trouble(diagnostic) => log.diagnose(&diagnostic),
                News::Holds { segments, bytes, oldest } => {
                    (self.meter.figures.store_segments, self.meter.figures.store_bytes) =
                        (segments, bytes);
                    if self
                        .sender
                        .as_mut()
                        .is_some_and(|it| std::mem::replace(&mut it.oldest, oldest) != oldest)
                    {
                        self.tell(&Order::Oldest(oldest), log);
                    }
                }
            }
        }
        let now = Instant::now();
        if now >= self.figures_due {
            self.figures_due = now + TIME_BETWEEN_FIGURES;
            self.tell(&Order::Figures(self.meter.figures), log);
        }
        if self.sender.is_none() && now >= self.sender_due {
            self.sender_due = now + SENDER_RESTART_PAUSE;
            let started = Sender::start(&self.settings, &self.store);
            self.sender = started.inspect_err(|failure| log.diagnose(failure)).unwrap_or_default();
        }
    }

    /// Seals the last segments, and gives the sender a moment to push them.
    pub fn finish(mut self, log: &mut Log) {
        self.store.settle();
        self.tend(log);
        self.sender.into_iter().for_each(Sender::finish);
    }

    pub fn begin_accounting(&mut self) {
        self.helpers =
            Booking { base: self.time_of_helpers(), booked: Duration::ZERO, at: Instant::now() };
    }

    /// The CPU time of the sender and of the workers that seal, as far as it has been booked.
    pub fn helpers_time(&mut self) -> Duration {
        let owed = self.time_of_helpers().saturating_sub(self.helpers.base + self.helpers.booked);
        let elapsed = std::mem::replace(&mut self.helpers.at, Instant::now()).elapsed();
        self.helpers.booked += owed.mul_f64(elapsed.div_duration_f64(BOOKING_TIME).min(1.0));
        self.helpers.booked
    }

    fn time_of_helpers(&self) -> Duration {
        clock::cpu_time_of_ended_children()
            + self.sender.as_ref().map_or(Duration::ZERO, Sender::cpu_time)
    }

    fn tell(&mut self, order: &Order, log: &mut Log) {
        if self.sender.take_if(|sender| !sender.tell(order)).is_some() {
            log.diagnose(&Diagnostic::new(
                Code::SenderLost,
                "the sender has ended or hangs, and is started again",
            ));
        }
    }
}
