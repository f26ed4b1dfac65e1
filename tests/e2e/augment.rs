//! `paraphrased augment`.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use crate::{
    harness::{Server, paraphrased, wait_until},
    run, server,
};

fn augment(folder: &Path, server: Option<&Server>, args: &[&str]) -> Command {
    let mut command = paraphrased();
    command.current_dir(folder).env("NO_PROXY", "127.0.0.1").arg("augment").args(args);
    command.args(server.map(|server| format!("--url=http://{}", server.address)));
    command
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap()
}

#[test]
fn a_spreadsheets_file_keeps_its_labels_in_process_and_through_a_server() {
    let folder = tempfile::tempdir().unwrap();
    let rows = ["How can I learn to cook?;007;food", "How long does shipping take?;008;delivery"];
    let file = format!("\u{feff}My intents\r\n\r\ntext;id;intent\r\n{}\r\n;;\r\n", rows.join("\r\n"));
    fs::write(folder.path().join("a.csv"), file.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    run(&mut augment(folder.path(), None, &["a.csv"]), 0);
    run(&mut augment(folder.path(), Some(&server()), &["a.csv", "--out", "b.csv", "--batch-size", "1"]), 0);

    let written = read(folder.path(), "a.augmented.csv");
    assert_eq!(written, read(folder.path(), "b.csv"));
    for row in rows {
        let labelled: Vec<&str> =
            written.lines().filter(|line| line.ends_with(&row[row.find(';').unwrap()..])).collect();
        assert!(labelled.len() > 1 && labelled[0] == row, "{written}");
    }
    assert!(run(&mut augment(folder.path(), None, &["a.csv"]), 1).1.contains("--overwrite"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3, "no working file is left");
}

#[test]
fn rasa_annotations_stay_on_their_words() {
    let folder = tempfile::tempdir().unwrap();
    let example = "    - I would like to book a flight from [Oslo](origin) to [New York](destination)\n";
    fs::write(folder.path().join("nlu.yml"), format!("nlu:\n- intent: book\n  examples: |\n{example}")).unwrap();
    run(&mut augment(folder.path(), Some(&server()), &["nlu.yml", "--only-new"]), 0);
    let written = read(folder.path(), "nlu.augmented.yml");
    let added: Vec<&str> = written.lines().skip(3).collect();
    assert!(!added.is_empty() && !written.contains(example), "{written}");
    assert!(
        added.iter().all(|line| line.contains("[Oslo](origin)") && line.contains("to [New York](destination)")),
        "{written}"
    );
}

#[test]
fn a_killed_run_leaves_no_output_and_goes_on_to_the_same_file() {
    let (folder, server) = (tempfile::tempdir().unwrap(), Server::start(&["--api-key", "k"]));
    let sentences: Vec<&str> = include_str!("../../benches/sentences.txt").lines().take(6).collect();
    fs::write(folder.path().join("a.txt"), sentences.join("\n")).unwrap();
    let job = |args: &[&str]| {
        let mut command = augment(folder.path(), Some(&server), &["a.txt", "-n1", "--batch-size=1", "--concurrency=1"]);
        command.env("PARAPHRASED_API_KEY", "k").args(args);
        command
    };
    assert!(run(&mut job(&["--api-key", "wrong"]), 1).1.contains("--api-key"));
    assert!(run(&mut job(&["--options", r#"{"beams": 99}"#]), 1).1.contains("beams must be"));

    let mut first = job(&[]).stderr(Stdio::null()).spawn().unwrap();
    let journal = folder.path().join("a.augmented.txt.progress");
    wait_until("two texts are done", || fs::read_to_string(&journal).is_ok_and(|text| text.matches('\n').count() > 2));
    first.kill().and_then(|()| first.wait()).unwrap();
    assert!(!folder.path().join("a.augmented.txt").exists());

    assert!(run(&mut job(&["--seed", "1"]), 1).1.contains("other settings"));
    assert!(run(&mut job(&[]), 0).1.contains("resuming after"));
    let answered = server.metric(r#"requests_total{route="/paraphrase",status="200"}"#);
    assert!(answered <= 7.0, "at most the interrupted text is sent twice, but {answered} were");
    run(&mut job(&["--out", "whole.txt"]), 0);
    assert_eq!(read(folder.path(), "a.augmented.txt"), read(folder.path(), "whole.txt"));
}

#[test]
fn a_row_that_the_server_refuses_is_kept_and_named() {
    let folder = tempfile::tempdir().unwrap();
    let long = format!("{{\"text\": \"{}\"}}\n", "a".repeat(20_001));
    fs::write(folder.path().join("a.jsonl"), format!("{long}{{\"text\": \"How can I learn to cook?\"}}\n")).unwrap();
    let (_, log) = run(&mut augment(folder.path(), Some(&server()), &["a.jsonl"]), 0);
    assert!(log.contains("line 1 is left as it is"), "{log}");
    let written = read(folder.path(), "a.augmented.jsonl");
    assert!(written.starts_with(&long) && written.lines().count() > 2);
}
