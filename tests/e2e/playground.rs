//! Runs the playground's browser tests.

use crate::{
    harness::{Server, printed, tool},
    llm::MODEL,
};

#[test]
fn the_playground_works_in_chromium() {
    const KEY: &str = "a-key-for-the-page";
    let server = Server::start(&["--api-key", KEY, "--llm-model", MODEL]);
    let mut pytest = tool("python");
    pytest.args(["-m", "pytest", "--quiet", "-p", "no:cacheprovider", "-p", "no:schemathesis", "tests/browser"]);
    pytest.env("PLAYGROUND_URL", format!("http://{}/", server.address)).env("PARAPHRASED_API_KEY", KEY);
    assert!(printed(pytest.env("no_proxy", "127.0.0.1")).contains(" passed"));
}
