//! Messages for the host, and its answers.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use strum::{EnumString, IntoStaticStr};
use tokio::sync::oneshot;
use toolcell::{Call, Media, Reply, ToolError, WakeHandler};

/// What a [`Message`] says. The host knows each kind by its name in snake case, and answers each
/// message that has a `number`, unless that is cancelled.
#[derive(Clone, Copy, Default, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    /// The request's result, in `text` and `blobs`.
    #[default]
    Done,
    /// The request failed, for the cause in `text`.
    Failed,
    /// The last message with this ticket. The host can forget the request.
    Released,
    /// A call of the tool `name`. The host must [`Mailbox::release`] it before its handler runs.
    Call,
    /// Nobody waits for the answer to this `number` any more.
    Cancel,
    /// A wake. A failure refuses it.
    Wake,
    /// An event of a `CodeExecution`.
    Event,
    /// Output on the stream `name`, in `blobs`. No more comes until it is answered.
    Output,
}

/// How a handler of the host ended. The host gives its name in snake case.
#[derive(Clone, Copy, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// It returned a result.
    Ok,
    /// It raised, or returned an error.
    Failed,
    /// It may have taken effect, but has no result that can be passed on.
    Unanswered,
}

/// One message for the host. Each [`Kind`] says which fields it uses.
#[derive(Default)]
#[expect(missing_docs)]
pub struct Message {
    pub kind: Kind,
    pub ticket: u32,
    pub number: u32,
    pub name: String,
    pub text: String,
    pub blobs: Vec<Vec<u8>>,
}

/// Events need no answer, so nothing else would bound them while the host's loop is blocked.
const MOST_UNREAD: usize = 100_000;

type Answer = Result<Reply, ToolError>;

/// The messages for one event loop of the host.
pub struct Mailbox {
    state: Mutex<State>,
    notify: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct State {
    unread: Vec<Message>,
    awaited: HashMap<u32, (Option<Arc<Call>>, oneshot::Sender<Answer>)>,
    last_number: u32,
}

impl Mailbox {
    /// `notify` is called from any thread, when a message comes to an empty mailbox.
    pub fn new(notify: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), notify: Box::new(notify) })
    }

    /// Binds the host's number for a request to this mailbox.
    pub fn ticket(self: &Arc<Self>, number: u32) -> Arc<Ticket> {
        Arc::new(Ticket { mailbox: self.clone(), number })
    }

    /// Takes all messages.
    pub fn read(&self) -> Vec<Message> {
        std::mem::take(&mut self.state.lock().unread)
    }

    /// Whether this call may go to its handler, which it may not once its script has been stopped.
    /// The call counts as sent from then on.
    pub fn release(&self, number: u32) -> bool {
        let call = self.state.lock().awaited.get(&number).and_then(|(call, _)| call.clone());
        call.is_some_and(|call| call.release())
    }

    /// Answers the message with this number. An answer that nobody waits for is dropped. It fails if
    /// `structured` is not JSON.
    pub fn answer(
        &self,
        number: u32,
        text: String,
        status: Status,
        structured: Option<&str>,
        media: impl IntoIterator<Item = (String, Vec<u8>)>,
    ) -> serde_json::Result<()> {
        let structured = structured.map(serde_json::from_str).transpose()?;
        let media = media.into_iter().map(|(mime_type, data)| Media { mime_type, data }).collect();
        let reply = Reply { text, structured, media };
        let awaited = self.state.lock().awaited.remove(&number);
        if let Some((_, sender)) = awaited {
            let answer = match status {
                Status::Ok => Ok(reply),
                Status::Failed => Err(ToolError::Failed(reply.into())),
                Status::Unanswered => Err(ToolError::Unanswered(format!(
                    "the tool ran, but its result could not be passed on: {}",
                    reply.text
                ))),
            };
            sender.send(answer).ok();
        }
        Ok(())
    }

    fn post(&self, message: Message) {
        let mut state = self.state.lock();
        if message.kind == Kind::Event && state.unread.len() > MOST_UNREAD {
            return;
        }
        state.unread.push(message);
        let was_empty = state.unread.len() == 1;
        drop(state);
        if was_empty {
            (self.notify)();
        }
    }
}

/// Addresses messages to one request of the host. Dropping the last clone posts [`Kind::Released`].
pub struct Ticket {
    mailbox: Arc<Mailbox>,
    number: u32,
}

impl Ticket {
    pub(crate) fn post(&self, kind: Kind, text: String, blobs: Vec<Vec<u8>>) {
        self.mailbox.post(Message { kind, ticket: self.number, text, blobs, ..Message::default() });
    }

    pub(crate) async fn ask(self: Arc<Self>, message: Message, call: Option<Call>) -> Answer {
        let (sender, answer) = oneshot::channel();
        let number = {
            let mut state = self.mailbox.state.lock();
            let number = state.last_number % u32::MAX + 1;
            state.last_number = number;
            state.awaited.insert(number, (call.map(Arc::new), sender));
            number
        };
        let _awaited = AwaitedAnswer(&self, number);
        self.mailbox.post(Message { ticket: self.number, number, ..message });
        answer.await.unwrap_or_else(|_| Err(ToolError::Unanswered("the host is gone".into())))
    }

    pub(crate) fn waker<T: serde::Serialize>(
        ticket: impl Fn() -> Option<Arc<Self>> + Send + Sync + 'static,
    ) -> WakeHandler<T> {
        Arc::new(move |wake| {
            let message =
                Message { kind: Kind::Wake, text: crate::runner::json(wake), ..Message::default() };
            let asked = ticket().map(|ticket| ticket.ask(message, None));
            Box::pin(async {
                asked.ok_or("the host is gone")?.await.map(drop).map_err(|error| error.to_string())
            })
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.post(Kind::Released, String::new(), Vec::new());
    }
}

/// Withdraws a message whose answer is no longer awaited, so that the mailbox of a blocked host
/// does not grow. If the host has read the message already, this posts [`Kind::Cancel`].
struct AwaitedAnswer<'a>(&'a Ticket, u32);

impl Drop for AwaitedAnswer<'_> {
    fn drop(&mut self) {
        let &mut Self(Ticket { mailbox, number: ticket }, number) = self;
        let mut state = mailbox.state.lock();
        let Some(awaited) = state.awaited.remove(&number) else { return };
        let place = state.unread.iter().rposition(|message| message.number == number);
        let unread = place.map(|place| state.unread.remove(place));
        drop((state, awaited));
        if unread.is_none() {
            mailbox.post(Message {
                kind: Kind::Cancel,
                ticket: *ticket,
                number,
                ..Message::default()
            });
        }
    }
}
