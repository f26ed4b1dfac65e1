use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use super::*;

const CONTENT: &[u8] = b"the weights of a very small model";

/// A hub on loopback whose first download breaks off half-way. Returns the requests it saw.
fn flaky_hub(cache: &Path, served: &'static [u8]) -> (Hub, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let request = lines.collect::<Vec<_>>().join("\n");
            let range = request.split("range: bytes=").nth(1).map(|rest| rest.split('-').next().unwrap());
            let from: usize = range.map_or(0, |from| from.parse().unwrap());
            let (status, body) = match from {
                _ if request.starts_with("HEAD") => (200, &served[..0]),
                0 => (200, &served[..10]),
                _ => (206, &served[from..]),
            };
            seen.lock().unwrap().push(request);
            let (etag, length) = (sha256(CONTENT).unwrap(), served.len() - from);
            let headers = format!("x-repo-commit: abc123\r\netag: \"{etag}\"\r\ncontent-length: {length}");
            write!(stream, "HTTP/1.1 {status} OK\r\nconnection: close\r\n{headers}\r\n\r\n").unwrap();
            stream.write_all(body).unwrap();
        }
    });
    let timeout = Duration::from_secs(30);
    (
        Hub { cache: cache.into(), endpoint, token: Some("secret".into()), offline: false, timeout, report: None },
        requests,
    )
}

#[test]
fn a_broken_download_resumes_and_is_then_served_offline() {
    let cache = tempfile::tempdir().unwrap();
    let (hub, requests) = flaky_hub(cache.path(), CONTENT);
    let id = ModelId::new("someone/model");
    let path = hub.file(&id, "model.safetensors").unwrap();
    assert_eq!(fs::read(&path).unwrap(), CONTENT);
    assert!(path.ends_with("models--someone--model/snapshots/abc123/model.safetensors"));
    let last = requests.lock().unwrap().pop().unwrap();
    assert!(last.contains("range: bytes=10-") && last.contains("authorization: Bearer secret"), "{last}");

    let offline = Hub { offline: true, ..hub };
    assert_eq!(offline.file(&id, "model.safetensors").unwrap(), path);
    assert!(offline.file(&id, "config.json").unwrap_err().to_string().contains("HF_HUB_OFFLINE"));
}

#[test]
fn a_download_with_the_wrong_hash_is_not_kept() {
    let cache = tempfile::tempdir().unwrap();
    let (hub, _) = flaky_hub(cache.path(), b"something else entirely");
    let error = hub.file(&ModelId::new("someone/model"), "model.safetensors").unwrap_err();
    assert!(format!("{error:#}").contains("damaged"), "{error:#}");
    assert_eq!(fs::read_dir(cache.path().join("models--someone--model/blobs")).unwrap().count(), 0);
}

#[test]
fn a_name_cannot_leave_the_cache() {
    let cache = tempfile::tempdir().unwrap();
    let (hub, requests) = flaky_hub(cache.path(), CONTENT);
    assert!(hub.file(&ModelId::new("../absent/model"), "config.json").is_err());
    assert!(hub.file(&ModelId { model: "a/b".into(), revision: "../x".into() }, "config.json").is_err());
    assert!(requests.lock().unwrap().is_empty());
}
