//! Requests that schemathesis makes from the spec, valid and not. `SCHEMATHESIS_EXAMPLES` lengthens the run.

use crate::{
    harness::{Server, printed, tool},
    llm::mock::{Mock, says},
};

const KEY: &str = "a-key-for-schemathesis";

#[test]
fn no_request_gets_a_5xx_or_a_reply_outside_the_spec() {
    let (folder, llm) = (tempfile::tempdir().unwrap(), Mock::start(|_| says("2) \"A sentence.\"")));
    // The small cap on work keeps the run short.
    let server = Server::start(&["--api-key", KEY, "--max-work", "4", "--llm-url", &llm.url, "--llm-model", "m"]);
    let mut schemathesis = tool("schemathesis");
    schemathesis.current_dir(&folder).env("no_proxy", "127.0.0.1");
    let files = std::fs::canonicalize("tests/schemathesis").unwrap();
    schemathesis.env("SCHEMATHESIS_HOOKS", files.join("hooks.py")).arg("--config-file").arg(files.join("config.toml"));
    schemathesis.args(["run", &format!("http://{}/openapi.json", server.address), "--seed", "1", "--no-color"]);
    schemathesis.args(["--header", &format!("Authorization: Bearer {KEY}")]);
    let report =
        printed(schemathesis.args(["--max-examples", &std::env::var("SCHEMATHESIS_EXAMPLES").unwrap_or("10".into())]));
    println!("{report}");
    for route in ["/paraphrase", "/llm-paraphrase", "/score"] {
        assert!(
            server.metric(&format!(r#"requests_total{{route="{route}",status="200"}}"#)) > 0.0,
            "{route}: {report}"
        );
    }
}
