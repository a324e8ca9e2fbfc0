//! Containers, and files as people save them.

use std::io::Cursor;
use std::sync::{Arc, Mutex};

use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema;
use parquet::arrow::ArrowWriter;
use serde_json::{Value, json};
use tooltune_data::{Options, Prepared, Progress, Reason};

use crate::{Bench, after_request, calls, chat, jsonl, say};

/// Their schemas and arguments differ, so that Arrow must fill gaps with nulls.
fn rows() -> Vec<Value> {
    let mut first = after_request(&[calls(&[json!({"name": "Zoë"})])]);
    first["tools"][0]["function"]["parameters"]["properties"] = json!({"name": {"type": "string"}});
    let mut second = after_request(&[calls(&[json!({"at": 3})])]);
    second["tools"][0]["function"]["parameters"]["properties"] = json!({"at": {"description": "Where"}});
    vec![first, second, chat("Hi.", "Hello.")]
}

fn parquet(rows: &[Value]) -> Vec<u8> {
    let text = jsonl(rows);
    let schema = Arc::new(infer_json_schema(Cursor::new(&text), None).unwrap().0);
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), None).unwrap();
    for batch in ReaderBuilder::new(schema).build(Cursor::new(&text)).unwrap() {
        writer.write(&batch.unwrap()).unwrap();
    }
    writer.into_inner().unwrap()
}

fn rows_and_texts(prepared: Prepared) -> Vec<(usize, String)> {
    assert_eq!(prepared.dropped, []);
    prepared.examples.into_iter().map(|example| (example.row, example.text)).collect()
}

#[test]
fn every_container_and_way_of_saving_gives_the_same_examples() {
    let bench = Bench::new();
    let (lines, array) = (jsonl(&rows()), format!("{:#}", Value::from(rows())));
    let clean = rows_and_texts(bench.rows(&rows()).unwrap());
    for (name, content) in [
        ("array.json", array.clone().into_bytes()),
        ("windows.json", format!("\u{feff}{}", array.replace('\n', "\r\n")).into_bytes()),
        ("lines.json", lines.clone().into_bytes()),
        ("windows.jsonl", format!("\u{feff}{}", lines.replace('\n', "\r\n")).into_bytes()),
        ("blank-rows.jsonl", format!("\n{}", lines.replace('\n', "\n \n")).into_bytes()),
        ("roles.JSONL", lines.replace("\"user\"", "\"User\"").trim_end().into()),
        ("table.parquet", parquet(&rows())),
    ] {
        assert_eq!(rows_and_texts(bench.source(&bench.write(name, content)).unwrap()), clean, "{name}");
    }
}

#[test]
fn text_parts_and_the_developer_role_are_read() {
    let bench = Bench::new();
    let parts = json!({"role": "user", "content": [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]});
    let typed = json!({"messages": [say("developer", "Be brief."), parts, say("assistant", "Yes.")]});
    let plain = json!({"messages": [say("system", "Be brief."), say("user", "One.\n\nTwo."), say("assistant", "Yes.")]});
    assert_eq!(bench.example(typed), bench.example(plain));
}

#[test]
fn tools_and_messages_may_be_held_in_strings() {
    let bench = Bench::new();
    let row = rows().remove(0);
    for tools in [json!(row["tools"].to_string()), json!([row["tools"][0].to_string()])] {
        let in_strings = json!({"tools": tools, "messages": row["messages"].to_string()});
        assert_eq!(bench.example(in_strings), bench.example(row.clone()));
    }
}

#[test]
fn a_broken_line_is_dropped_by_its_number() {
    let bench = Bench::new();
    let content =
        format!("{}\n\n{{\"messages\": [\n{{\"a\":{}\n", chat("Hi.", "Hello."), "[".repeat(1_000_000));
    let prepared = bench.source(&bench.write("rows.jsonl", content)).unwrap();
    assert_eq!(prepared.summary.dropped, [(Reason::Unreadable, 2)].into());
    assert!(prepared.dropped[0].to_string().contains("rows.jsonl, line 3: not valid JSON"));
    assert!(prepared.dropped[1].detail.contains("recursion limit"));
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    let bench = Bench::new();
    let table = parquet(&rows());
    for (name, content, cause) in [
        ("cut.json", &b"[\n{\"messages\": []},\n{\"mess"[..], "line 3"),
        ("latin1.jsonl", b"{}\n\"caf\xe9\"\n", "line 2 is not UTF-8"),
        ("cut.parquet", &table[..table.len() - 9], "Parquet"),
        ("table.csv", b"request,answer\nHi,Hello\n", "not valid JSON"),
    ] {
        let message = bench.source(&bench.write(name, content)).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(cause), "{message}");
    }
    assert!(bench.source(&bench.write("empty.jsonl", "")).unwrap_err().to_string().contains("no rows"));
    assert!(bench.source("data/missing.jsonl").unwrap_err().to_string().contains("no file or folder"));
}

#[test]
fn a_folder_is_its_data_files_in_order_and_not_its_own_store() {
    let mut bench = Bench::new();
    let folder = bench.dir.path().join("data");
    bench.options.root = folder.join("prepared");
    bench.write("data/README.md", "# Not rows");
    let source = folder.display().to_string();
    assert!(bench.source(&source).unwrap_err().to_string().contains("no .json, .jsonl or .parquet"));

    let second = bench.write("data/more/b.json", format!("{:#}", chat("B?", "B.")));
    let first = bench.write("data/a.jsonl", jsonl(&[chat("A?", "A.")]));
    let prepared = bench.source(&source).unwrap();
    assert_eq!(
        prepared.examples.iter().map(|example| &example.source).collect::<Vec<_>>(),
        [&first, &second]
    );
    assert!(bench.source(&source).unwrap().reused);
}

#[test]
fn progress_counts_up_to_each_files_rows() {
    let bench = Bench::new();
    let file = bench.write("rows.jsonl", jsonl(&vec![chat("Hi.", "Hello."); 300]));
    let reports = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&reports);
    let on_progress = move |progress| {
        if let Progress::Rows { done, total, .. } = progress {
            seen.lock().unwrap().push((done, total));
        }
    };
    let options = Options { sources: vec![file, "builtin:smoke".into()], ..bench.options.clone() };
    tooltune_data::prepare(&options, Arc::new(on_progress)).unwrap();
    assert_eq!(*reports.lock().unwrap(), [(256, 300), (300, 300), (32, 32)]);
}
