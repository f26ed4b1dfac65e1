//! Two replicas behind a real nginx, watched by a real Prometheus, both set up from our files.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use serde_json::{Value, json};

use crate::harness::{Peer, Server, client, free_port, succeed, tool, wait_until};

const CLIENTS: usize = 4;
const ANSWERED: &str = r#"requests_total{route="/paraphrase",status="200"}"#;

fn replica(port: u16) -> Server {
    Server::start(&["--port", &port.to_string(), "--threads", "1", "--no-llm"])
}

fn nginx(folder: &Path, ports: [u16; 2]) -> Peer {
    let command = |port: u16| {
        let mut site = fs::read_to_string("deploy/nginx.conf").unwrap();
        for (usual, port) in [(8080, port), (8081, ports[0]), (8082, ports[1])] {
            site = site.replace(&format!(":{usual}"), &format!(":{port}"));
        }
        let paths =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;")).concat();
        let config = format!(
            "user root; daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths}\n{site} }}"
        );
        fs::write(folder.join("nginx.conf"), config).unwrap();
        let mut command = tool("nginx");
        command.arg("-p").arg(folder).args(["-e", "stderr", "-c", "nginx.conf"]);
        command
    };
    Peer::start(command, "/ready")
}

fn prometheus(folder: &Path, ports: [u16; 2]) -> Peer {
    let rules = fs::read_to_string("deploy/monitoring/alerts.yaml").unwrap();
    fs::write(folder.join("rules.yaml"), rules.split_once("\nspec:\n").unwrap().1).unwrap();
    let targets = ports.map(|port| format!("\"127.0.0.1:{port}\"")).join(", ");
    let config = fs::read_to_string("docker/prometheus.yaml").unwrap().replace("\"paraphrased:8080\"", &targets);
    let config = config.replace("15s", "1s\n  evaluation_interval: 1s") + "rule_files: [rules.yaml]\n";
    fs::write(folder.join("prometheus.yml"), config).unwrap();
    let command = |port: u16| {
        let mut command = tool("prometheus");
        command.current_dir(folder).arg(format!("--web.listen-address=127.0.0.1:{port}"));
        command
    };
    Peer::start(command, "/-/ready")
}

fn has_series(prometheus: &Peer, query: &str) -> bool {
    let url = reqwest::Url::parse_with_params(&format!("{}/api/v1/query", prometheus.url), [("query", query)]).unwrap();
    succeed(client().get(url))["data"]["result"] != json!([])
}

/// Each of the dashboard's queries, and each alert's without its threshold.
fn queries(prometheus: &Peer) -> Vec<String> {
    let items = |value: &Value| value.as_array().unwrap().clone();
    let dashboard: Value = serde_json::from_slice(&fs::read("deploy/monitoring/dashboard.json").unwrap()).unwrap();
    let targets = items(&dashboard["panels"]).into_iter().flat_map(|panel| items(&panel["targets"]));
    let filled =
        |target: Value| target["expr"].as_str().unwrap().replace("$namespace", ".*").replace("$__rate_interval", "5m");
    let rules = items(&succeed(client().get(format!("{}/api/v1/rules", prometheus.url)))["data"]["groups"][0]["rules"]);
    let measures =
        rules.iter().filter_map(|rule| Some(rule["query"].as_str().unwrap().rsplit_once(" > ")?.0.to_owned()));
    targets.map(filled).chain(measures).collect()
}

#[test]
fn a_rolling_restart_under_load_fails_no_request_and_every_query_has_data() {
    let (folder, ports) = (tempfile::tempdir().unwrap(), [free_port(), free_port()]);
    let mut replicas = ports.map(replica);
    let (nginx, prometheus) = (nginx(folder.path(), ports), prometheus(folder.path(), ports));
    let body = json!({"text": "Where is my parcel?", "n": 1, "raw": true, "seed": 1});
    let expected = replicas[0].paraphrase(&body);

    /// Ends the load even when an assertion fails.
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_over, answered) = (AtomicBool::new(false), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for _ in 0..CLIENTS {
            scope.spawn(|| {
                let (client, _finish) = (client(), Finish(&is_over));
                while !is_over.load(Relaxed) {
                    assert_eq!(succeed(client.post(format!("{}/paraphrase", nginx.url)).json(&body)), expected);
                    answered.fetch_add(1, Relaxed);
                }
            });
        }
        let _finish = Finish(&is_over);
        let serves =
            |replica: &Server| wait_until("it has traffic", || replica.metric(ANSWERED) > 3.0 || is_over.load(Relaxed));
        for (old, port) in replicas.iter_mut().zip(ports) {
            serves(old);
            old.stop();
            *old = replica(port);
            serves(old);
        }
    });
    assert!(answered.into_inner() > 12);

    for query in queries(&prometheus) {
        wait_until(&query, || has_series(&prometheus, &query));
    }
    let is_raised = |alert: &str| has_series(&prometheus, &format!("ALERTS{{alertname=~\"{alert}\"}}"));
    wait_until("no alert is raised", || !is_raised(".+"));
    replicas[0].stop();
    wait_until("one replica is missed", || is_raised("ParaphrasedReplicaNotReady") && !is_raised("ParaphrasedDown"));
    replicas[1].stop();
    wait_until("both are", || is_raised("ParaphrasedDown"));
}
