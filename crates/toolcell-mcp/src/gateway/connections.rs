//! Accepts HTTP connections in such a way that clients without the bearer token cannot crowd out
//! clients with it. A connection is admitted once one of its requests has carried the token.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;

/// A connection is closed if none of its requests has carried the token within this time.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(30);
/// The most connections that may be open without having sent the token. They are also limited to a
/// quarter of the process's file descriptors.
const MOST_UNADMITTED: u64 = 2000;

/// Records whether any request on a connection has carried the token. The connection's requests all
/// get a clone as an extension.
#[derive(Clone, Default)]
pub struct Admission(Arc<AtomicBool>);

impl Admission {
    pub fn grant(&self) {
        self.0.store(true, Relaxed);
    }

    fn is_granted(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Serves connections until the future is dropped. When too many are not yet admitted, the oldest
/// of those is closed. A real client sends its request at once, so it is admitted long before its
/// connection is the oldest.
pub async fn serve(listener: TcpListener, routes: Router) -> io::Result<()> {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let most = MOST_UNADMITTED.min(descriptors / 4) as usize;
    let mut unadmitted = VecDeque::<(Admission, AbortHandle)>::new();
    loop {
        let accepted = listener.accept().await;
        unadmitted.retain(|(admission, task)| !admission.is_granted() && !task.is_finished());
        if unadmitted.len() >= most || accepted.is_err() {
            unadmitted.pop_front().into_iter().for_each(|(_, oldest)| oldest.abort());
        }
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(Duration::from_millis(10)).await; // Descriptors have run out.
            continue;
        };
        let admission = Admission::default();
        let task = tokio::spawn(serve_connection(stream, routes.clone(), admission.clone()));
        unadmitted.push_back((admission, task.abort_handle()));
        // Without this yield, a whole backlog would be accepted before any of its requests was
        // read, and connections with the token could be closed as unadmitted.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(stream: TcpStream, routes: Router, admission: Admission) {
    stream.set_nodelay(true).ok();
    let service = TowerToHyperService::new(routes.layer(Extension(admission.clone())));
    let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if tokio::time::timeout(ADMISSION_TIMEOUT, &mut connection).await.is_err()
        && admission.is_granted()
    {
        connection.await.ok();
    }
}
