//! A real object store: a directory, or S3.

mod directory;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use rustls::crypto::CryptoProvider;
use stamplog_client::transport::{root_cause, tls};
use tokio::runtime::{self, Runtime};
use tokio_util::task::AbortOnDropHandle;

use crate::{Bucket, Listing, Store, StoreSettings};

/// For one request, which may be the largest object on a slow link.
const REQUEST_TIMEOUT: &str = "5m";
/// The callers try again themselves, and meanwhile say what is wrong.
const RETRIES: usize = 2;

pub(super) struct Remote {
    objects: Arc<dyn ObjectStore>,
    directory: Option<PathBuf>,
    /// Signing an upload hashes all of it, which would hold up the node's heartbeats.
    runtime: Option<Runtime>,
}

impl Remote {
    pub(super) fn open(settings: &StoreSettings) -> io::Result<Self> {
        let objects: Arc<dyn ObjectStore> = match settings {
            StoreSettings::Directory(path) => {
                fs::create_dir_all(path)?;
                Arc::new(
                    LocalFileSystem::new_with_prefix(path)?
                        .with_fsync(true)
                        .with_automatic_cleanup(true),
                )
            }
            StoreSettings::S3(bucket) => {
                // The HTTP client takes the process's provider. An error means that there is one.
                let _ = CryptoProvider::clone(&tls::provider()).install_default();
                Arc::new(PrefixStore::new(
                    builder(bucket).build().map_err(shorten)?,
                    &*bucket.prefix,
                ))
            }
        };
        let mut runtime = runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).thread_name("store").enable_all().build()?;
        let directory =
            if let StoreSettings::Directory(path) = settings { Some(path.clone()) } else { None };
        Ok(Self { objects, directory, runtime: Some(runtime) })
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("only the drop takes it")
    }

    fn run<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        name: &str,
        call: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> BoxFuture<'static, io::Result<T>> {
        let task = self.runtime().spawn(call(self.objects.clone(), name.into()));
        let task = AbortOnDropHandle::new(task);
        Box::pin(async { task.await?.map_err(shorten) })
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn builder(bucket: &Bucket) -> AmazonS3Builder {
    let mut builder = match &bucket.keys {
        Some((id, secret)) => {
            AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret.expose())
        }
        None => AmazonS3Builder::from_env(),
    };
    if let Some(endpoint) = &bucket.endpoint {
        let is_plain = endpoint.starts_with("http:");
        // `with_endpoint` would lose to the variable AWS_ENDPOINT_URL_S3.
        builder =
            builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint).with_allow_http(is_plain);
        // The client does not start on a host without CA certificates, though it would use none. Without
        // keys it may need them, to ask for its credentials.
        if is_plain && bucket.keys.is_some() {
            let key = AmazonS3ConfigKey::Client(ClientConfigKey::NoSystemCertificates);
            builder = builder.with_config(key, "true");
        }
    }
    if let Some(region) = &bucket.region {
        builder = builder.with_region(region);
    }
    let retry_timeout = Duration::from_secs(10);
    builder
        .with_bucket_name(&bucket.name)
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT)
        .with_retry(RetryConfig { max_retries: RETRIES, retry_timeout, ..RetryConfig::default() })
}

/// The library's own message has the URL and the time taken, and so never is the same twice.
fn shorten(error: object_store::Error) -> io::Error {
    let cause = root_cause(&error);
    let cause = without_request_id(&cause);
    match error {
        object_store::Error::NotFound { .. } => {
            io::Error::new(io::ErrorKind::NotFound, format!("not found ({cause:.300})"))
        }
        _ => io::Error::other(format!("{cause:.300}")),
    }
}

/// S3's refusals end with ids that are new each time, and a changed problem is logged again.
fn without_request_id(cause: &str) -> &str {
    let end = cause.find("</Message>").or_else(|| cause.find("<RequestId>"));
    &cause[..end.unwrap_or(cause.len())]
}

impl Store for Remote {
    fn put(&self, name: &str, pieces: Vec<Bytes>) -> BoxFuture<'static, io::Result<()>> {
        self.run(name, async |all, path| {
            all.put(&path, pieces.into_iter().collect()).await.map(drop)
        })
    }

    fn get(&self, name: &str, range: Range<u64>) -> BoxFuture<'static, io::Result<Bytes>> {
        self.run(name, async move |all, path| {
            let (start, result) = (range.start, all.get_range(&path, range).await);
            match &result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => result,
                // The library refuses a range that begins past the end, with no error of its own.
                Err(_) => match all.head(&path).await {
                    Ok(found) if found.size <= start => Ok(Bytes::new()),
                    _ => result,
                },
            }
        })
    }

    fn list(&self, folder: &str) -> BoxFuture<'static, io::Result<Listing>> {
        if let Some(directory) = self.directory.as_ref().map(|root| root.join(folder)) {
            let listing = self.runtime().spawn_blocking(move || directory::list(&directory));
            return Box::pin(async { listing.await? });
        }
        self.run(folder, async |all, path| {
            let found = all.list_with_delimiter(Some(&path)).await?;
            let last = |path: &Path| path.filename().unwrap_or_default().to_owned();
            Ok(Listing {
                folders: found.common_prefixes.iter().map(last).collect(),
                objects: found.objects.iter().map(|it| (last(&it.location), it.size)).collect(),
            })
        })
    }

    fn copy(&self, from: &str, to: &str) -> BoxFuture<'static, io::Result<()>> {
        let (to, is_directory) = (Path::from(to), self.directory.is_some());
        self.run(from, async move |all, from| match all.copy(&from, &to).await {
            // The library makes a hard link, which not every mount allows.
            Err(_) if is_directory => {
                all.put(&to, all.get(&from).await?.bytes().await?.into()).await.map(drop)
            }
            result => result,
        })
    }

    fn delete(&self, name: &str) -> BoxFuture<'static, io::Result<()>> {
        self.run(name, async |all, path| match all.delete(&path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            result => result,
        })
    }
}
