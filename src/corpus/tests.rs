use anyhow::Result;
use proptest::prelude::*;

use super::*;

fn read(name: &str, bytes: &[u8], columns: Columns<2>) -> Result<Vec<(String, String)>> {
    let folder = tempfile::tempdir()?;
    let corpus = Corpus { files: vec![folder.path().join(name)], columns, reading: Reading::default() };
    std::fs::write(&corpus.files[0], bytes)?;
    let (count, mut pairs) = (corpus.check()?, Vec::new());
    corpus.for_each(|pair| {
        pairs.push((pair.source, pair.target));
        Ok(())
    })?;
    assert_eq!(count, pairs.len() as u64);
    Ok(pairs)
}

#[test]
fn files_as_people_save_them_give_the_same_pairs() {
    let expected = [("Say \"café\", please.".to_owned(), "Go on; say it.".to_owned())];
    let tsv = "src\ttgt\nSay \"café\", please.\tGo on; say it.\n";
    let utf16: Vec<u8> = format!("\u{feff}{tsv}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes) in [
        ("plain.tsv", tsv.as_bytes()),
        ("unicode.txt", &utf16),
        ("mac.tsv", tsv.replace('\n', "\r").as_bytes()),
        ("quoted.tsv", "\"src\"\t\"tgt\"\n\"Say \"\"café\"\", please.\"\t\"Go on; say it.\"\n".as_bytes()),
        ("sheet.tsv", "src\ttgt\r\n\t\r\n\"Say \"\"café\"\", please.\"\tGo on; say it.".as_bytes()),
        ("swapped.CSV", "\u{feff}id,Target,Source\r\n1,Go on; say it.,\"Say \"\"café\"\",\nplease.\"\r\n".as_bytes()),
        ("titled.csv", "My pairs\n\nsource;target\n\"Say \"\"café\"\", please.\";\"Go on; say it.\"\n;\n".as_bytes()),
        (
            "lines.jsonl",
            "{\"text\": \"Say \\\"café\\\", please.\", \"paraphrase\": \"Go on; say it.\", \"n\": 1}\n\n".as_bytes(),
        ),
    ] {
        assert_eq!(read(name, bytes, Columns::Known).unwrap(), expected, "{name}");
    }
    assert_eq!(read("bare.csv", b"a,b\n", "2,1".parse().unwrap()).unwrap(), [("b".into(), "a".into())]);
    assert_eq!(read("own.csv", b"x,y\na,b\n", "y,x".parse().unwrap()).unwrap(), [("b".into(), "a".into())]);
}

#[test]
fn a_fault_is_reported_with_its_line() {
    for (name, bytes, fault) in [
        ("a.tsv", &b"src\ttgt\na\tb\n\nlonely\n"[..], "a.tsv line 4: it has 1 column(s) where 2"),
        ("a.tsv", b"src\ttgt\ncaf\xe9\tb\n", "line 2: it is not valid UTF-8"),
        ("a.csv", b"src,tgt\r\n\"two\r\nlines\",b\r\n\r\nc,d,e\r\n", "line 5: it has 3 column(s)"),
        ("a.csv", b"src,tgt\na, \n", "line 2: its target is blank"),
        ("a.jsonl", b"{\"src\": \"a\", \"tgt\": 5}\n", "line 1: tgt is not a string"),
        ("a.jsonl", b"\n{\"src\": \"a\"", "line 2: it is not a JSON object"),
        ("a.csv", b"a,b\nc,d\n", "--columns 1,2"),
        ("a.csv", b"src,tgt\n", "no pairs"),
        ("a.tsv", b"s\0r\0c\0", "--encoding utf-16le"),
        ("a.xlsx", b"", ".csv, .tsv or .jsonl"),
    ] {
        let message = read(name, bytes, Columns::Known).unwrap_err().to_string();
        assert!(message.contains(fault), "{message}");
    }
}

/// The file, with one paraphrase of each text.
fn augmented(name: &str, bytes: &[u8], reading: Reading, paraphrase: impl Fn(&str) -> String) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join(name);
    std::fs::write(&path, bytes)?;
    let (examples, mut texts, mut out) =
        (Examples { source: Source { path: &path, reading }, column: Columns::Known }, Vec::new(), Vec::new());
    examples.check(|text| texts.push(paraphrase(text)))?;
    examples.write(&mut out, true, || Ok(vec![texts.remove(0)]))?;
    Ok(String::from_utf8(out)?)
}

#[test]
fn a_paraphrase_gets_a_copy_of_its_row_in_the_files_own_dialect() {
    for (name, file, expected) in [
        ("a.txt", "hi\r\n\r\ncafé", "hi\r\nHI\r\n\r\ncafé\r\nCAFÉ\r\n"),
        (
            "a.csv",
            "\u{feff}Mine\n\nid;Text\n007;\"a;b\"\n8;\n",
            "\u{feff}Mine\nid;Text\n007;\"a;b\"\n007;\"A;B\"\n8;\n",
        ),
        ("a.csv", "text\na\nb; c\nd\n", "text\na\nA\nb; c\nB; C\nd\nD\n"),
        ("a.csv", "text,n\n=a1,-1\n\" @b\",2\n", "text,n\n=a1,-1\n'=A1,-1\n @b,2\n' @B,2\n"),
        (
            "a.tsv",
            "label\tquery\nx\tsay \"a\"\ny\t\"+b\"\n",
            "label\tquery\nx\tsay \"a\"\nx\tSAY \"A\"\ny\t\"+b\"\ny\t'\"+B\"\n",
        ),
        ("a.tsv", "text\tn\n\"a \"\"b\"\"\"\t1\n", "text\tn\n\"a \"\"b\"\"\"\t1\n\"A \"\"B\"\"\"\t1\n"),
        (
            "a.jsonl",
            "{\"z\": 1.50, \"text\": \"=\\u00e9\", \"a\": {\"text\": 1}}",
            "{\"z\": 1.50, \"text\": \"=\\u00e9\", \"a\": {\"text\": 1}}\n{\"z\": 1.50, \"text\": \"=É\", \"a\": {\"text\": 1}}\n",
        ),
    ] {
        assert_eq!(augmented(name, file.as_bytes(), Reading::default(), str::to_uppercase).unwrap(), expected);
    }
    let western = Reading { encoding: Some(encoding_rs::WINDOWS_1252), ..Reading::default() };
    assert_eq!(augmented("a.csv", b"text\ncaf\xe9", western, str::to_uppercase).unwrap(), "\u{feff}text\ncafé\nCAFÉ\n");
}

#[test]
fn only_the_intents_of_a_rasa_file_gain_examples() {
    // The lines that start with a plus are the new ones.
    let expected = r#"version: "3.1"  # mine
nlu:
- intent: greet
  examples: |  # plain

    - hi: there # you
+    - HI: THERE # YOU

    -   café
+    -   CAFÉ
- synonym: oslo
  examples: |
    - christiania
- examples:
  - text: |
      fly home
    metadata:
      mood: calm
+  - text: |
+      FLY HOME
+    metadata:
+      mood: calm

  - text: 'é''s'  # quoted
+  - text: "É'S"  # quoted
  - text: a b  # bare
+  - text: "A B"  # bare
  intent: fly
- intent: empty
  examples:
responses:
  utter_greet:
  - text: hello
"#;
    let file: String = expected.split_inclusive('\n').filter(|line| !line.starts_with('+')).collect();
    for line_end in ["\n", "\r\n"] {
        let written =
            augmented("nlu.yml", file.replace('\n', line_end).as_bytes(), Reading::default(), str::to_uppercase);
        assert_eq!(written.unwrap(), expected.replace("\n+", "\n").replace('\n', line_end));
    }
}

#[test]
fn a_file_that_could_be_misread_is_refused_by_its_cause() {
    for (name, file, fault) in [
        ("a.txt", "hello\tgreet\n", "line 1: it holds a tab"),
        ("a.txt", " \n", "no sentences"),
        ("a.csv", "message,intent\nWhy?,question\nHi,greet\n", "--column NAME"),
        ("a.csv", "text\nHi\nWell, yes\n", "line 3: it has 2 column(s)"),
        ("a.yml", "nlu:\n- intent: a\n examples: [\n", "line 3: it is not valid YAML"),
        ("a.yml", "stories: []\n", "no nlu section"),
        ("a.yml", "nlu:\n- intent: a\n  examples:\n    - hi\n", "line 4: an example in a list must start"),
        ("a.yml", "nlu:\n- intent: a\n  examples: |\n    hi\n", "line 4: an example must start with a dash"),
    ] {
        let message = augmented(name, file.as_bytes(), Reading::default(), str::to_uppercase).unwrap_err().to_string();
        assert!(message.contains(fault), "{message}");
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_rasa_file_is_refused_or_keeps_every_line(
        lines in prop::collection::vec(r"( {0,3}|    |      )(- |-)?(intent: a|examples:|text:|é|# c|)( \|| >| é| 'é| \[é\]| \{text: é\}| &a| \*a|)", 0..8),
    ) {
        let file = format!("nlu:\n- intent: a\n  examples:{}\n", lines.join("\n"));
        if let Ok(written) = augmented("a.yml", file.as_bytes(), Reading::default(), |_| "new".into()) {
            let mut written = written.lines();
            prop_assert!(file.lines().all(|line| written.any(|other| other == line)));
        }
    }

    #[test]
    fn what_a_csv_writer_wrote_is_read_back(
        pairs in prop::collection::vec(("[a-c,;\"é]{1,8}", "[a-c,;\"é]{1,8}"), 1..6),
        delimiter in prop::sample::select(vec![b',', b';', b'\t']),
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["source", "target"]).unwrap();
        pairs.iter().for_each(|(source, target)| writer.write_record([source, target]).unwrap());
        prop_assert_eq!(read("a.csv", &writer.into_inner().unwrap(), Columns::Known).unwrap(), pairs);
    }
}
