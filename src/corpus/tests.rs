use anyhow::Result;
use proptest::prelude::*;

use super::*;

fn read(name: &str, bytes: &[u8], columns: Columns) -> Result<Vec<(String, String)>> {
    let folder = tempfile::tempdir()?;
    let corpus = Corpus { files: vec![folder.path().join(name)], columns, skip_bad_rows: false };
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
        ("a.xlsx", b"", ".csv, .tsv or .jsonl"),
    ] {
        let message = read(name, bytes, Columns::Known).unwrap_err().to_string();
        assert!(message.contains(fault), "{message}");
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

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
