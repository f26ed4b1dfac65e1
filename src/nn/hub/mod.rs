//! Finds a model's files in a folder or the Hugging Face cache, downloading what is missing.
//!
//! The cache has `huggingface_hub`'s layout, so that other tools share it. The `hf-hub` crate
//! is not used because it restarts an interrupted download.

mod files;

use std::{
    env,
    fs::{self, File, OpenOptions},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{
    Method, StatusCode, Url,
    blocking::{Client, RequestBuilder},
    header, redirect,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::files::{GeneratorFiles, ModelFiles};

const ATTEMPTS: u32 = 4;
const REPORT_BYTES: u64 = 1 << 22;

/// A pretrained model: a name on the hub, or a folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelId {
    pub model: String,
    /// A commit, branch or tag. A folder ignores it.
    #[serde(default = "main_branch")]
    pub revision: String,
}

fn main_branch() -> String {
    "main".into()
}

impl ModelId {
    pub fn new(model: &str) -> Self {
        Self { model: model.into(), revision: main_branch() }
    }
}

/// Is told how far the slow work has come, in words.
pub type Report = Arc<dyn Fn(String) + Send + Sync>;

/// The folder or the hub's model has no such file.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Absent(String);

struct Hub {
    cache: PathBuf,
    endpoint: String,
    token: Option<String>,
    offline: bool,
    /// The longest wait for the next bytes.
    timeout: Duration,
    report: Option<Report>,
}

/// What the hub says of one file.
struct Remote {
    commit: String,
    /// The SHA-256 of a large file, the git hash of a small one.
    etag: String,
}

impl Hub {
    fn from_env() -> Self {
        let var = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let home = var("HF_HOME").map(PathBuf::from).unwrap_or_else(|| {
            let caches = var("XDG_CACHE_HOME").map(PathBuf::from);
            caches.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache")).join("huggingface")
        });
        let saved_token = || fs::read_to_string(home.join("token")).ok().map(|token| token.trim().to_owned());
        Self {
            cache: var("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from),
            endpoint: var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()).trim_end_matches('/').into(),
            token: var("HF_TOKEN").or_else(saved_token),
            offline: var("HF_HUB_OFFLINE").is_some_and(|v| ["1", "true", "yes", "on"].contains(&&*v.to_lowercase())),
            timeout: Duration::from_secs(var("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|v| v.parse().ok()).unwrap_or(60)),
            report: None,
        }
    }

    /// A file that the model may lack. Offline, one that is not cached counts as lacking.
    fn optional(&self, id: &ModelId, name: &str) -> Result<Option<PathBuf>> {
        match self.file(id, name) {
            Err(error) if error.is::<Absent>() => Ok(None),
            path => path.map(Some),
        }
    }

    fn file(&self, id: &ModelId, name: &str) -> Result<PathBuf> {
        let ModelId { model, revision } = id;
        if Path::new(model).is_dir() {
            let path = Path::new(model).join(name);
            ensure!(path.is_file(), Absent(format!("the folder {model} has no {name}")));
            return Ok(path);
        }
        ensure!(
            model.split('/').count() <= 2 && model.split('/').all(is_plain_name) && is_plain_name(revision),
            "{model} is neither a folder nor the name of a model on the hub"
        );
        let repo = self.cache.join(format!("models--{}", model.replace('/', "--")));
        let reference = repo.join("refs").join(revision);
        let commit = fs::read_to_string(&reference).unwrap_or_else(|_| revision.clone());
        let cached = repo.join("snapshots").join(commit.trim()).join(name);
        if cached.is_file() {
            return Ok(cached);
        }
        ensure!(
            !self.offline,
            Absent(format!(
                "{name} of {model} is not cached and HF_HUB_OFFLINE is set; run `paraphrased download` with a network first"
            ))
        );
        // The mark of a file known to be absent, which spares later starts the network.
        let mark = repo.join(".no_exist").join(commit.trim()).join(name);
        let absent = || Absent(format!("the hub answered 404 Not Found; check that {model} exists and has a {name}"));
        ensure!(!mark.is_file(), absent());

        let url = format!("{}/{model}/resolve/{revision}/{name}", self.endpoint);
        let download = || -> Result<PathBuf> {
            let Some(remote) = self.describe(&url)? else {
                if cached.parent().is_some_and(Path::is_dir) {
                    let _ = mark.parent().map(fs::create_dir_all).map(|_| File::create(&mark));
                }
                bail!(absent());
            };
            let snapshot = repo.join("snapshots").join(&remote.commit);
            for folder in [&snapshot, &repo.join("blobs"), &repo.join("refs")] {
                fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
            }
            // Two processes that start together must not append to one partial file.
            let lock = File::create(repo.join(".download.lock"))?;
            lock.lock()?;
            let (blob, link) = (repo.join("blobs").join(&remote.etag), snapshot.join(name));
            if !blob.is_file() {
                tracing::info!("downloading {name} of {model}");
                self.download(&url, &remote.etag, &blob, name)?;
            }
            if !link.is_file() {
                let _ = fs::remove_file(&link);
                std::os::unix::fs::symlink(Path::new("../../blobs").join(&remote.etag), &link)?;
            }
            if remote.commit != *revision {
                fs::write(&reference, &remote.commit)?;
            }
            Ok(link)
        };
        download().map_err(|error| match error.downcast_ref::<reqwest::Error>() {
            Some(_) => anyhow!(
                "cannot download {name} of {model} from {} ({}); check the network, or copy a filled cache to HF_HOME",
                self.endpoint,
                error.root_cause()
            ),
            None => error.context(format!("cannot download {name} of {model}")),
        })
    }

    fn request(&self, method: Method, url: &str, redirects: redirect::Policy) -> Result<RequestBuilder> {
        install_tls();
        let client = Client::builder()
            .user_agent(concat!("paraphrased/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            .timeout(self.timeout)
            .redirect(redirects);
        let request = client.build()?.request(method, url);
        Ok(match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        })
    }

    /// `None` if the hub has no such file.
    fn describe(&self, url: &str) -> Result<Option<Remote>> {
        // The hub's own answer holds the headers; the storage host that it redirects to does not.
        let origin = Url::parse(url).context("HF_ENDPOINT is not a URL")?.origin();
        let within_hub = redirect::Policy::custom(move |next| {
            if next.url().origin() == origin && next.previous().len() < 5 { next.follow() } else { next.stop() }
        });
        let response = self.request(Method::HEAD, url, within_hub)?.send()?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        ensure!(
            status.is_success() || status.is_redirection(),
            "the hub answered {status}; check the model's name, and HF_TOKEN if it is gated"
        );
        let field = |name: &str| {
            let value = response.headers().get(name)?.to_str().ok()?.trim_start_matches("W/").trim_matches('"');
            is_plain_name(value).then(|| value.to_owned())
        };
        match (field("x-repo-commit"), field("x-linked-etag").or_else(|| field("etag"))) {
            (Some(commit), Some(etag)) => Ok(Some(Remote { commit, etag })),
            _ => bail!("{} does not answer as a Hugging Face hub", self.endpoint),
        }
    }

    fn download(&self, url: &str, etag: &str, blob: &Path, label: &str) -> Result<()> {
        let partial = blob.with_added_extension("incomplete");
        let mut attempt = 1;
        while let Err(error) = self.continue_download(url, &partial, label) {
            if attempt == ATTEMPTS {
                return Err(error);
            }
            tracing::warn!("the download of {label} broke off ({}); resuming", error.root_cause());
            std::thread::sleep(Duration::from_millis(200 << attempt));
            attempt += 1;
        }
        if etag.len() == 64 && sha256(File::open(&partial)?)? != etag {
            fs::remove_file(&partial)?;
            bail!("the file arrived damaged and was removed; try again");
        }
        Ok(fs::rename(partial, blob)?)
    }

    /// Appends to `partial` whatever it still lacks.
    fn continue_download(&self, url: &str, partial: &Path, label: &str) -> Result<()> {
        let mut file = OpenOptions::new().create(true).append(true).open(partial)?;
        let mut have = file.metadata()?.len();
        let mut request = self.request(Method::GET, url, redirect::Policy::default())?;
        if have > 0 {
            request = request.header(header::RANGE, format!("bytes={have}-"));
        }
        let response = request.send()?;
        if matches!(response.status(), StatusCode::OK | StatusCode::RANGE_NOT_SATISFIABLE) {
            file.set_len(0)?;
            have = 0;
        }
        let response = response.error_for_status()?;
        let bar = response.content_length().map_or_else(ProgressBar::no_length, |rest| ProgressBar::new(have + rest));
        bar.set_style(ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")?);
        let bar = bar.with_message(label.to_owned()).with_position(have);
        bar.reset_eta();
        let mut body = bar.wrap_read(response);
        while io::copy(&mut body.by_ref().take(REPORT_BYTES), &mut file)? > 0 {
            let [done, all] = [Some(bar.position()), bar.length()]
                .map(|bytes| bytes.map_or("?".into(), |bytes| (bytes / 1_000_000).to_string()));
            self.report.iter().for_each(|report| report(format!("downloading {label}, {done} of {all} MB")));
        }
        bar.finish_and_clear();
        Ok(file.sync_all()?)
    }
}

/// Must be called before an HTTP client is built.
pub fn install_tls() {
    #[allow(deprecated, reason = "the other provider adds minutes to a first build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Whether a name is safe as one part of a path or URL.
fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// The SHA-256 of a stream, in hexadecimal.
pub fn sha256(mut reader: impl Read) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            count => hasher.update(&buffer[..count]),
        }
    }
}

#[cfg(test)]
mod tests;
