//! File formats, compression and encodings, as people save them.

use std::io::{Cursor, Write};
use std::sync::{Arc, Mutex};

use arrow_json::ReaderBuilder;
use arrow_json::reader::infer_json_schema;
use flate2::write::GzEncoder;
use parquet::arrow::ArrowWriter;
use serde_json::{Value, json};
use tooltune_data::{Options, Progress, Reason};
use tooltune_testkit::python;

use crate::{Bench, Loaded, after_request, calls, chat, jsonl, say};

/// Rows whose schemas and arguments differ, so that Arrow must fill gaps with nulls.
fn rows() -> Vec<Value> {
    let mut first = after_request(&[calls(&[json!({"name": "Zoë"})])]);
    first["tools"][0]["function"]["parameters"]["properties"] = json!({"name": {"type": "string"}});
    let mut second = after_request(&[calls(&[json!({"at": 3})])]);
    second["tools"][0]["function"]["parameters"]["properties"] = json!({"at": {"description": "Where"}});
    vec![first, second, chat("Hi.", "Hello.")]
}

pub fn parquet(rows: &[Value]) -> Vec<u8> {
    let text = jsonl(rows);
    let schema = Arc::new(infer_json_schema(Cursor::new(&text), None).unwrap().0);
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), None).unwrap();
    for batch in ReaderBuilder::new(schema).build(Cursor::new(&text)).unwrap() {
        writer.write(&batch.unwrap()).unwrap();
    }
    writer.into_inner().unwrap()
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

fn rows_and_texts(prepared: Loaded) -> Vec<(usize, String)> {
    assert_eq!(prepared.dropped, []);
    prepared.examples.into_iter().map(|example| (example.row, example.text)).collect()
}

#[test]
fn every_container_and_way_of_saving_gives_the_same_examples() {
    let bench = Bench::new();
    let lines = jsonl(&rows());
    let array = format!("{:#}", Value::from(rows()));
    let clean = rows_and_texts(bench.rows(&rows()).unwrap());
    for (name, content) in [
        ("array.json", array.clone().into_bytes()),
        ("windows.json", format!("\u{feff}{}", array.replace('\n', "\r\n")).into_bytes()),
        ("lines.json", lines.clone().into_bytes()),
        ("windows.jsonl", format!("\u{feff}{}", lines.replace('\n', "\r\n")).into_bytes()),
        ("blank-rows.jsonl", format!("\n{}", lines.replace('\n', "\n \n")).into_bytes()),
        ("roles.JSONL", lines.replace("\"user\"", "\"User\"").trim_end().into()),
        ("old-mac.jsonl", lines.replace('\n', "\r").into_bytes()),
        ("pretty.jsonl", rows().iter().map(|row| format!("{row:#}\n")).collect::<String>().into_bytes()),
        ("joined.jsonl.gz", lines.split_inclusive('\n').flat_map(gzip).collect()),
        ("powershell.jsonl", utf16(&lines.replace('\n', "\r\n"), u16::to_le_bytes)),
        ("big-endian.json", utf16(&array, u16::to_be_bytes)),
        ("commas.jsonl", lines.trim_end().replace('\n', ",\n").into_bytes()),
        ("fenced.json", format!("```json\n{array}\n```\n").into_bytes()),
        ("fenced.jsonl", format!("Here are the rows:\n\n```\n{lines}```\nDo you need more?").into_bytes()),
        ("pandas.jsonl", lines.replace("\"content\":null", "\"content\":NaN").into_bytes()),
        ("table.parquet", parquet(&rows())),
        ("misnamed.json", parquet(&rows())),
    ] {
        assert_eq!(rows_and_texts(bench.source(&bench.write(name, content)).unwrap()), clean, "{name}");
    }
}

#[test]
#[ignore = "needs peers"]
fn what_the_datasets_library_saves_gives_the_same_examples() {
    let bench = Bench::new();
    let file = bench.write("rows.json", Value::from(rows()).to_string());
    let folder = bench.dir.path().display().to_string();
    python("save_dataset.py", [&file, &folder]);
    let clean = rows_and_texts(bench.source(&file).unwrap());
    for name in ["saved", "rows.parquet", "rows.feather"] {
        assert_eq!(rows_and_texts(bench.source(&format!("{folder}/{name}")).unwrap()), clean, "{name}");
    }
}

#[test]
fn a_table_is_read_as_spreadsheets_save_it() {
    let bench = Bench::new();
    bench.write("tools.json", json!([crate::look()]).to_string());
    let read = |text: &str| bench.source(&bench.write("table.csv", text));
    let table =
        "request|tool|arguments|answer\n\"Look,\nZoë; now.\"|look|\"{\"\"at\"\": 1}\"|\nHi.|||Hello.\n";
    let mut first = after_request(&[calls(&[json!({"at": 1})])]);
    first["messages"][0]["content"] = "Look,\nZoë; now.".into();
    let second = json!({"tools": first["tools"], "messages": chat("Hi.", "Hello.")["messages"]});
    let clean = rows_and_texts(bench.rows(&[first, second]).unwrap());
    for saved in [
        table.replace('|', ","),
        format!("\u{feff}{}", table.replace('|', ";").replace('\n', "\r\n")),
        format!("Requests, second batch\n\n{}\n|||\n", table.replace("request|tool", " Request|TOOL "))
            .replace('|', "\t"),
    ] {
        assert_eq!(rows_and_texts(read(&saved).unwrap()), clean, "{saved}");
    }

    let unicode_text = utf16(&table.replace('|', "\t").replace('\n', "\r\n"), u16::to_le_bytes);
    assert_eq!(rows_and_texts(bench.source(&bench.write("table.tsv", unicode_text)).unwrap()), clean);

    let unquoted = read(&format!("{table}\nA|B|look|{{}}|C\n")).unwrap();
    assert!(
        unquoted.dropped[0].to_string().contains("table.csv, line 6: 5 cells"),
        "{}",
        unquoted.dropped[0]
    );
    assert!(
        read(&format!("{table}\"Open|||\nHi.|||Hey.\n"))
            .unwrap_err()
            .to_string()
            .contains("line 5 is never closed")
    );
}

#[test]
fn a_row_over_the_limit_ends_the_reading() {
    let bench = Bench::new();
    let long = "a".repeat(17 << 20);
    for (name, before) in
        [("rows.jsonl", "{}\n{\"a\": \""), ("rows.json", "[\n\""), ("rows.csv", "request,tool\n")]
    {
        let message = bench.source(&bench.write(name, [before, &long].concat())).unwrap_err().to_string();
        assert!(message.contains("line 2 is over the limit of 16 MiB"), "{message}");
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
        ("table.csv", b"request,answer\nHi,Hello\n", "a CSV whose header names `request` and `tool`"),
        ("book.xlsx", b"PK\x03\x04\x14\x00", "save the sheet as CSV"),
        (
            "lfs.jsonl",
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n",
            "`git lfs pull`",
        ),
        ("cp1252.csv", b"request,tool,answer\r\nM\xe9t\xe9o,,b\r\n", "line 2 is not UTF-8"),
        ("bracket.csv", b"request,tool,arguments [json]\nx,ls,{}\n", "`arguments [json]` would not be read"),
        ("cut.jsonl.gz", &gzip(&jsonl(&rows()))[..60], "incomplete"),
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
    assert!(bench.source(&source).unwrap_err().to_string().contains("no JSON, JSONL, CSV"));

    let second = bench.write("data/more/b.json", format!("{:#}", chat("B?", "B.")));
    let first = bench.write("data/a.jsonl", jsonl(&[chat("A?", "A.")]));
    let prepared = bench.source(&source).unwrap();
    assert_eq!(
        prepared.examples.iter().map(|example| &example.source).collect::<Vec<_>>(),
        [&first, &second]
    );
    assert!(bench.source(&source).unwrap().store.reused);
}

#[test]
fn progress_ends_each_file_once() {
    let bench = Bench::new();
    let text = jsonl(&vec![chat("Hi.", "Hello."); 3000]);
    let reports = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&reports);
    let on_progress = move |progress| {
        if let Progress::Reading { done, total, .. } = progress {
            seen.lock().unwrap().extend((done >= total).then_some(done as usize));
        }
    };
    let sources = ["a.jsonl", "b.jsonl"].map(|name| bench.write(name, &text).as_str().into()).into();
    tooltune_data::prepare(&Options { sources, ..bench.options.clone() }, Arc::new(on_progress)).unwrap();
    assert_eq!(*reports.lock().unwrap(), [text.len(); 2]);
}

#[test]
fn a_tables_faults_are_placed_alike_under_any_line_ends() {
    let bench = Bench::new();
    bench.write("tools.json", json!([crate::look()]).to_string());
    let lines = [
        "Title",
        "request,tool",
        "a,absent",
        "",
        "\"b",
        "c\",look",
        "\"d,look",
        "e,look",
        "\"f\",look",
        "g,absent",
    ];
    for ends in [["\n", "\n"], ["\r\n", "\r\n"], ["\r", "\r"], ["\r\n", "\n"]] {
        let table = lines[..3].join(ends[0]) + ends[1] + &lines[3..].join(ends[1]);
        let loaded = bench.source(&bench.write("table.csv", &table)).unwrap();
        assert_eq!(Vec::from_iter(loaded.dropped.iter().flat_map(|row| row.line)), [3, 7, 10], "{ends:?}");
        assert!(loaded.dropped[1].detail.contains("left open, which makes one row of 3 lines"));
        assert!(loaded.examples[0].text.contains("b\nc<"));

        let latin = [table.as_bytes(), ends[1].as_bytes(), b"Mar\xe9e,look"].concat();
        let error = bench.source(&bench.write("table.csv", latin)).unwrap_err().to_string();
        assert!(error.contains("line 11 is not UTF-8"), "{ends:?}: {error}");
    }
}

#[test]
fn a_column_that_is_nearly_ours_is_never_passed_over() {
    let bench = Bench::new();
    bench.write("tools.json", json!([crate::look()]).to_string());
    let read = |columns: &str| {
        bench.source(&bench.write("table.csv", format!("request,tool,{columns}\nLook.,look,{{'at': 1}}\n")))
    };
    for columns in ["arguments,notes,user id", "Expected arguments", "params,number of arguments"] {
        assert!(read(columns).unwrap().examples[0].text.contains(r#"{"at": 1}"#), "{columns}");
    }
    for (columns, meant) in
        [("argumnets", "arguments"), ("Arguments (JSON)", "arguments"), ("args,sytem", "system")]
    {
        assert!(read(columns).unwrap_err().to_string().contains(&format!("name it `{meant}`")), "{columns}");
    }
}
