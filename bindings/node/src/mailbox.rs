//! Delivers the bridge's events as calls of the methods of a `Request` of `lib/request.ts`.

use std::sync::{Arc, Mutex};

use napi::bindgen_prelude::{
    Buffer, FnArgs, Function, JsObjectValue, Object, ObjectRef, Uint8Array, Unknown,
};
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi::{Env, Error, Result};
use napi_derive::napi;
use toolcell_bridge::{self as bridge, Answer, Event, Outcome, name_of};

use crate::values::{self, exception};

/// The mutex only makes the reference `Sync`. If a worker ends first, the reference goes with it.
pub type Listener = Mutex<ObjectRef<false>>;

#[napi]
pub struct Servers(pub(crate) toolcell_mcp::Servers);

#[napi]
pub struct Mailbox(pub(crate) Arc<bridge::Mailbox<Listener>>);

#[napi]
impl Mailbox {
    /// `notify` is called when there are events to deliver. It does not keep the process alive.
    #[napi(constructor)]
    pub fn new(notify: Function<(), ()>) -> Result<Self> {
        let notify = notify.build_threadsafe_function().weak::<true>().build()?;
        Ok(Self(bridge::Mailbox::new(move || {
            _ = notify.call((), ThreadsafeFunctionCallMode::NonBlocking)
        })))
    }

    /// Returns whether more events are to come.
    #[napi]
    pub fn deliver(&self, env: &Env) -> Result<bool> {
        self.0.deliver(|listener, event| {
            let request = listener.lock().expect("nothing panics under it").get_value(env)?;
            deliver(env, request, event)?;
            let last = Arc::into_inner(listener).and_then(|last| last.into_inner().ok());
            last.map_or(Ok(()), |last| last.unref(env))
        })?;
        Ok(self.0.has_listeners())
    }

    #[napi]
    pub fn release(&self, number: u32) -> bool {
        self.0.release(number)
    }

    #[napi]
    pub fn answer(
        &self,
        number: u32,
        text: String,
        status: String,
        structured: Option<String>,
        media: Option<Vec<(String, Uint8Array)>>,
    ) -> Result<()> {
        let status = status.parse().map_err(|_| Error::from_reason("unknown status"))?;
        let media = media.into_iter().flatten().map(|(mime_type, data)| (mime_type, data.to_vec()));
        let answer = Answer::new(text, status, structured.as_deref(), media)
            .map_err(|error| Error::from_reason(format!("structuredJson is not JSON: {error}")))?;
        self.0.answer(number, answer);
        Ok(())
    }
}

fn deliver(env: &Env, request: Object, event: Event) -> Result<()> {
    macro_rules! call {
        ($method:literal $(, $argument:expr)*) => {{
            let method: Function<_, Unknown> = request.get_c_named_property_unchecked($method)?;
            method.apply(request, FnArgs::from(($($argument,)*))).map(drop)
        }};
    }
    match event {
        Event::Done(done) => match *done {
            Ok(Outcome::Nothing) => call!(c"resolve", ()),
            Ok(Outcome::Servers(servers)) => {
                let failures = Vec::from_iter(servers.failures());
                call!(c"resolve", (Servers(servers.clone()), failures))
            }
            Ok(Outcome::Exec(result, tail)) => {
                call!(c"resolve", values::result(env, result, tail)?)
            }
            Ok(Outcome::Reply(reply)) => call!(c"resolve", values::reply(env, reply)?),
            Ok(Outcome::Contents(contents)) => call!(c"resolve", Buffer::from(contents)),
            Ok(Outcome::Files(files)) => call!(c"resolve", values::files(env, files)?),
            Err(error) => call!(c"reject", env.create_error(exception(error))?),
        },
        Event::Call { number, tool, arguments } => call!(c"onCall", number, tool, arguments),
        Event::Wake { number, wake } => call!(c"onWake", number, wake),
        Event::Output { number, stream, text } => call!(c"onOutput", number, name_of(stream), text),
        Event::Cancel(number) => call!(c"onCancel", number),
        Event::Progress(event) => call!(c"onProgress", event),
        Event::Released => Ok(()),
    }
}
