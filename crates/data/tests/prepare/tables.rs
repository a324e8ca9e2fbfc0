//! Tables whose columns are a tool's parameters.

use serde_json::json;

use crate::{Bench, Loaded, gists};

fn read(table: &str) -> Loaded {
    let bench = Bench::new();
    let typed = |kind: &str| json!({"type": kind});
    let tool = |name: &str, properties| json!({"name": name, "parameters": {"type": "object", "properties": properties}});
    let tools = [
        tool(
            "ls",
            json!({"path": typed("string"), "all": typed("boolean"), "max_depth": typed("integer"), "only": typed("array")}),
        ),
        tool(
            "find",
            json!({"query": typed("string"), "category": typed("string"), "contents": typed("string")}),
        ),
    ];
    bench.write("tools.json", json!(tools).to_string());
    bench.source(&bench.write("table.csv", table)).unwrap()
}

#[test]
fn columns_that_are_named_as_parameters_are_arguments_of_their_type() {
    let loaded = read(
        "request,tool,Path,all,Max depth,only,query,category,notes\n\
         a,ls,007,TRUE,2.0,\"[\"\"x\"\"]\",,files,checked\nb,Find,,,,,cats,pets,\nc,ls,,,,,,,\n",
    );
    let expected = [
        r#"a | learn: ls{"path":"007","all":true,"max_depth":2,"only":["x"]}"#,
        r#"b | learn: find{"query":"cats","category":"pets"}"#,
        "c | learn: ls{}",
    ];
    assert_eq!(gists(&loaded), expected.map(|gist| format!("[ls, find] user: {gist}")));
    let loaded = read("request,tool,contents\nFind it,find,text\n");
    assert_eq!(gists(&loaded), [r#"[ls, find] user: Find it | learn: find{"contents":"text"}"#]);
    let loaded = read("request,tool,tool_input\nList docs,ls,\"{\"\"path\"\":\"\"docs\"\"}\"\n");
    assert_eq!(gists(&loaded), [r#"[ls, find] user: List docs | learn: ls{"path":"docs"}"#]);
}

#[test]
fn a_cell_that_would_be_lost_drops_its_row() {
    for (column, row, cause) in [
        ("query", "a,ls,cats", "`ls` has no parameter `query`"),
        ("path", "a,,docs", "the argument `path` but no `tool`"),
        ("max_depth", "a,ls,deep", "want integer"),
        ("pth", "a,ls,docs", "if it means `path`"),
        ("payload", "a,ls,\"{\"\"path\"\": 1}\"", "`payload` on the row"),
        ("Correct?", "a,ls,no", "its `Correct?` is"),
    ] {
        let dropped = read(&format!("request,tool,{column}\nb,ls,\n{row}\n")).dropped;
        assert!(dropped.len() == 1 && dropped[0].detail.contains(cause), "{column}: {dropped:?}");
    }
}

#[test]
fn quotes_are_read_behind_a_space_and_as_a_word_processor_sets_them() {
    let loaded =
        read("request, tool, arguments, answer\nHi, , , \"Hello,  friend\"\nList, ls, {“path”: “docs”},\n");
    assert_eq!(
        gists(&loaded),
        [
            "[ls, find] user: Hi | learn: Hello,  friend",
            r#"[ls, find] user: List | learn: ls{"path":"docs"}"#
        ]
    );
    let dropped = read("request,tool,arguments\nb,ls,\nList,ls,\"{“path”: \"\"docs\"\"}\"\n").dropped;
    assert!(dropped[0].detail.contains("smart quotes"), "{dropped:?}");
}

#[test]
fn a_table_in_a_code_block_ends_with_the_block() {
    let table = "request,tool,path\nList a,ls,a\n";
    let fenced = read(&format!("Here it is:\n\n```csv\n{table}```\nWell, do you need more?\n"));
    assert_eq!((gists(&fenced), fenced.dropped), (gists(&read(table)), vec![]));
}
