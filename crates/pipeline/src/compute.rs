//! Runs heavy computing off the threads that serve connections.

use std::sync::LazyLock;

use pepsi_store::Message;
use tokio::sync::Semaphore;

/// Hashing and signing this much takes about as long as a TLS handshake, which is done in place.
const SMALL_MESSAGE: u64 = 64 << 10;

static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

/// Runs `work` on a pool with one thread for each core. Its panic becomes the caller's.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let permit = CORES.acquire().await;
    let done = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work()
    });
    match done.await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and takes the caller with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// For `work` that grows with `message`. A small one is not worth two changes of thread.
pub async fn compute_if_large<T: Send + 'static>(
    message: &Message,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if message.size() <= SMALL_MESSAGE { work() } else { compute(work).await }
}
