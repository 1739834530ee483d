//! Holds events until the host's event loop takes them, and passes its answers back.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use toolcell::{Call, Reply, ToolError, WakeHandler};

use crate::event::{Answer, Event, json};

/// Progress events need no answer, so nothing else would bound them while the host's loop is blocked.
const MOST_UNREAD: usize = 100_000;

/// An object of the host's language. Only the thread that empties the mailbox uses or drops it.
pub trait Listener: Send + Sync + 'static {}

impl<L: Send + Sync + 'static> Listener for L {}

/// The events for one event loop of the host.
pub struct Mailbox<L> {
    state: Mutex<State<L>>,
    notify: Box<dyn Fn() + Send + Sync>,
}

struct State<L> {
    unread: VecDeque<(Arc<L>, Event)>,
    awaited: HashMap<u32, (Option<Arc<Call>>, oneshot::Sender<Answer>)>,
    last_number: u32,
    /// The listeners that have not yet got [`Event::Released`].
    listeners: usize,
}

impl<L> Mailbox<L> {
    /// `notify` is called from any thread, when the host has events to take.
    pub fn new(notify: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        let (unread, awaited) = Default::default();
        let state = Mutex::new(State { unread, awaited, last_number: 0, listeners: 0 });
        Arc::new(Self { state, notify: Box::new(notify) })
    }

    pub(crate) fn ticket(self: &Arc<Self>, listener: L) -> Arc<Ticket<L>> {
        self.state.lock().listeners += 1;
        Arc::new(Ticket { mailbox: self.clone(), listener: Some(Arc::new(listener)) })
    }

    /// Hands over the events that have come, until `deliver` fails. Any others are left for another
    /// notification, so that a flood cannot starve the host's loop.
    pub fn deliver<E>(
        &self,
        mut deliver: impl FnMut(Arc<L>, Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let next = |_| {
            let mut state = self.state.lock();
            let next = state.unread.pop_front()?;
            state.listeners -= usize::from(matches!(next.1, Event::Released));
            Some(next)
        };
        let count = self.state.lock().unread.len();
        let delivered =
            (0..count).map_while(next).try_for_each(|(listener, event)| deliver(listener, event));
        if !self.state.lock().unread.is_empty() {
            (self.notify)();
        }
        delivered
    }

    /// Whether any listener has events still to come.
    pub fn has_listeners(&self) -> bool {
        self.state.lock().listeners > 0
    }

    /// Whether this call may go to its handler, which it may not once its script has been stopped.
    /// The call counts as sent from then on.
    pub fn release(&self, number: u32) -> bool {
        let call = self.state.lock().awaited.get(&number).and_then(|(call, _)| call.clone());
        call.is_some_and(|call| call.release())
    }

    /// Answers the event with this number. An answer that nobody waits for is dropped.
    pub fn answer(&self, number: u32, answer: Answer) {
        let awaited = self.state.lock().awaited.remove(&number);
        awaited.map(|(_, sender)| sender.send(answer));
    }

    /// Returns whether the host must be notified.
    fn push(&self, listener: Option<Arc<L>>, event: Event) -> bool {
        let unread = &mut self.state.lock().unread;
        if unread.len() < MOST_UNREAD || !matches!(event, Event::Progress(_)) {
            unread.extend(listener.map(|listener| (listener, event)));
        }
        unread.len() == 1
    }
}

/// Posts events for one listener. Dropping it posts [`Event::Released`].
pub struct Ticket<L> {
    mailbox: Arc<Mailbox<L>>,
    /// The last event takes it, so that the library's thread never drops the last reference.
    listener: Option<Arc<L>>,
}

impl<L: Listener> Ticket<L> {
    pub fn post(&self, event: Event) {
        if self.mailbox.push(self.listener.clone(), event) {
            (self.mailbox.notify)();
        }
    }

    /// Posts an event and lets go of the ticket. One wake of the host then serves for both events.
    pub fn post_last(self: Arc<Self>, event: Event) {
        let (mailbox, was_empty) =
            (self.mailbox.clone(), self.mailbox.push(self.listener.clone(), event));
        drop(self);
        if was_empty {
            (mailbox.notify)();
        }
    }

    /// Posts the event that `event` makes of a new number, and waits for the listener's answer.
    pub async fn ask(
        self: Arc<Self>,
        call: Option<Call>,
        event: impl FnOnce(u32) -> Event,
    ) -> Result<Reply, ToolError> {
        let (sender, answer) = oneshot::channel();
        let number = {
            let mut state = self.mailbox.state.lock();
            let number = state.last_number.wrapping_add(1);
            state.last_number = number;
            state.awaited.insert(number, (call.map(Arc::new), sender));
            number
        };
        let _awaited = AwaitedAnswer(&self, number);
        self.post(event(number));
        answer.await.map_or_else(|_| Err(ToolError::Unanswered(GONE.into())), |answer| answer.0)
    }

    /// Passes each wake to the ticket that `ticket` then returns.
    pub fn wake_handler<T: serde::Serialize>(
        ticket: impl Fn() -> Option<Arc<Self>> + Send + Sync + 'static,
    ) -> WakeHandler<T> {
        Arc::new(move |wake| {
            let wake = json(wake);
            let asked = ticket().map(|to| to.ask(None, |number| Event::Wake { number, wake }));
            Box::pin(async {
                asked.ok_or(GONE)?.await.map(drop).map_err(|error| error.to_string())
            })
        })
    }
}

const GONE: &str = "the host is gone";

impl<L> Drop for Ticket<L> {
    fn drop(&mut self) {
        if self.mailbox.push(self.listener.take(), Event::Released) {
            (self.mailbox.notify)();
        }
    }
}

/// Withdraws an event whose answer is no longer awaited, so that the mailbox of a blocked host does
/// not grow. If the host has taken the event already, this posts [`Event::Cancel`].
struct AwaitedAnswer<'a, L: Listener>(&'a Ticket<L>, u32);

impl<L: Listener> Drop for AwaitedAnswer<'_, L> {
    fn drop(&mut self) {
        let &mut Self(ticket, number) = self;
        let mut state = ticket.mailbox.state.lock();
        let Some(awaited) = state.awaited.remove(&number) else { return };
        let place = state.unread.iter().rposition(|(_, event)| event.number() == Some(number));
        let unread = place.and_then(|place| state.unread.remove(place));
        drop((state, awaited));
        if unread.is_none() {
            ticket.post(Event::Cancel(number));
        }
    }
}
