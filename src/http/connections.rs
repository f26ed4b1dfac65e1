//! Accepts connections, and gives a slow or idle client a deadline.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutWriter;

/// Also the longest head of a request.
const BUFFER_BYTES: usize = 64 << 10;
/// How long the last replies of a drain, or the rest of a refused body, may take.
const LINGER: Duration = Duration::from_secs(3);
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Connections {
    pub limit: u32,
    pub client_timeout: Duration,
}

impl Connections {
    /// Serves until `stop`, and then lets the open replies be written.
    pub async fn serve(self, listener: TcpListener, router: Router, stop: impl Future<Output = ()>) {
        let (slots, closing) = (Arc::new(Semaphore::new(self.limit as usize)), watch::Sender::new(()));
        let accept = async {
            while let Ok(slot) = slots.clone().acquire_owned().await {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        let talk = self.talk(stream, router.clone(), closing.subscribe());
                        tokio::spawn(async move { (talk.await, slot) });
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        };
        tokio::select! { () = accept => {}, () = stop => {} }
        drop(listener);
        closing.send_replace(());
        let _ = timeout(LINGER, closing.closed()).await;
    }

    async fn talk(self, mut stream: TcpStream, router: Router, mut closing: watch::Receiver<()>) {
        let _ = stream.set_nodelay(true);
        let mut guarded = TimeoutWriter::new(&mut stream);
        guarded.set_timeout(Some(self.client_timeout));
        let mut http = http1::Builder::new();
        // The wait for a head starts when the last reply ends, so it covers an idle client too.
        http.timer(TokioTimer::new()).header_read_timeout(self.client_timeout);
        http.max_buf_size(BUFFER_BYTES).max_header_size(BUFFER_BYTES);
        let connection = http.serve_connection(TokioIo::new(Box::pin(guarded)), TowerToHyperService::new(router));
        let outcome = {
            let mut connection = pin!(connection);
            tokio::select! {
                outcome = connection.as_mut() => outcome,
                _ = closing.changed() => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            }
        };
        match outcome {
            Err(error) if !error.is_parse() => tracing::debug!("a connection ended: {error}"),
            // Closing on a request that is still arriving would reset the connection, and lose the reply that refused it.
            _ => drop(timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await),
        }
    }
}
