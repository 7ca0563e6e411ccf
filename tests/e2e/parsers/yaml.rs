//! The YAML that we read and write, beside kubectl's reading of it.

use serde_json::{Map, Value, json};
use wasmfleet_clusters::yaml::{self, Keys};

use crate::support::host::{file, tool, wasmfleet};
use crate::support::{guest, scratch, tools};

const HEAD: &str = "apiVersion: parser.test/v1\nkind: Widget\nmetadata: {name: a}\n";
const SCALARS: &str = "0400 -0400 +0400 0o17 0O17 089 00 -0 0.5 00.5 0_7 0x1F 0X1F -0x1f 0x_1F 0x+1 0b101 -0b101 0b2 0x \
    1_000 1__0 _1 1_ 1_0.5 1e3 1E3 1e+3 1_e3 1e 0e1 1e400 12e03 1.0 1. 1.10 .5 -.5 +.5 ._5 +1 ++1 1.2.3 0x1p3 inf -inf NaN \
    Infinity 1:30 9223372036854775807 -9223372036854775808 y Y n N yes Yes YES yEs on On OFF oN True TRUE tRue ~ null Null \
    nULL 2001-01-01 2001-01-01T10:00:00Z = << 500m 1Gi é";
const NODES: [&str; 22] = [
    "",
    "'0400'",
    "!!str 0400",
    "!!int '0400'",
    "!!float 1",
    "!!bool yes",
    "!!binary aGk=",
    "!!timestamp 2001-01-01",
    "!custom 1",
    "! 1",
    "|\n      0400",
    ">-\n      a\n      b\n\n      c",
    "{1: a, 0x10: b, 1.50: c, yes: d, 010: e, 1e3: f, 2001-01-01: g, 'no': h}",
    "{a: 1, a: 2}",
    "{a: 1, <<: {a: 2, b: 3}}",
    "{<<: {a: 2}, a: 1}",
    "{<<: [{a: 1}, {a: 2, b: 3}]}",
    "{<<: {a: 1}, <<: {b: 1}}",
    "{'<<': {a: 1}}",
    "[&x {a: 010}, *x, {<<: *x, b: 1}]",
    "[&k key, {*k : 1}]",
    "!!set {a, b}",
];

async fn kubectl_reads(name: &str, text: &str) -> Result<Value, String> {
    let arguments = ["label", "--kubeconfig=/dev/null", "--local", "a=b", "-o=json", "-f", &file(name, text)];
    Ok(serde_json::from_str(&tool(tools().await.kubectl.to_str().unwrap(), &arguments).await?).unwrap())
}

#[tokio::test]
async fn yaml_is_read_as_kubectl_reads_it() {
    let spellings: Vec<_> = SCALARS.split_whitespace().chain(NODES).collect();
    let items: String = spellings.iter().map(|spelling| format!("  - v: {spelling}\n")).collect();
    let text = format!("{HEAD}spec:\n{items}last: |\n  no line break");
    let theirs = kubectl_reads("read.yaml", &text).await.unwrap();
    let ours = yaml::parse(&text, Keys::AsKubectl).unwrap().remove(0).value;
    for (index, spelling) in spellings.iter().enumerate() {
        assert_eq!(ours["spec"][index], theirs["spec"][index], "{spelling}");
    }
    assert_eq!(ours["last"], theirs["last"]);
    for spelling in [".inf", ".nan", "{~: a}", "{[a]: b}", "{<<: 1}", "!!int a", "*unknown", "&a [*a]"] {
        let text = format!("{HEAD}spec: {spelling}\n");
        assert!(kubectl_reads("refused.yaml", &text).await.is_err(), "kubectl takes {spelling}");
        assert!(yaml::parse(&text, Keys::AsKubectl).is_err(), "{spelling}");
    }
}

#[tokio::test]
async fn a_config_reaches_the_printed_module_as_kubectl_reads_both() {
    let long = "word ".repeat(40);
    let texts = [
        " a",
        "a ",
        "a\n",
        "a\n\n",
        "\n a",
        "a\r\nb",
        "a: b",
        "a #b",
        "- a",
        "\t",
        "\u{85}",
        "a\u{2028}b",
        "😀",
        &long,
    ];
    let texts =
        SCALARS.split_whitespace().chain(NODES).chain(texts).chain([".inf", ".nan", "---", "\u{feff}", "\u{7f}"]);
    let texts: Map<_, _> = texts.map(|text| (text.to_owned(), json!([text, format!("{long}\n{text}")]))).collect();
    let mut escaped = String::new();
    for character in Value::from(texts.clone()).to_string().chars() {
        match character {
            '\u{7f}'..='\u{ffff}' => escaped += &format!("\\u{:04x}", character as u32),
            _ => escaped.push(character),
        }
    }
    let config = file(
        "written.yaml",
        format!("namespace: a\npolicy:\n  set: [/a, {{defaultMode: 0400, half: 0.5, texts: {escaped}}}]\n"),
    );
    // Alone in its folder, so that no module.yaml is beside it.
    let component = scratch("written").join("module.wasm");
    std::fs::copy(guest("puppet"), &component).unwrap();
    let deploy = ["deploy", component.to_str().unwrap(), "--name=a", "--dry-run", "--config", &config];
    let printed = kubectl_reads("printed.yaml", &wasmfleet(&deploy).await.unwrap()).await.unwrap();
    let set = &printed["spec"]["config"]["policy"]["set"][1];
    assert_eq!((&set["defaultMode"], &set["half"]), (&json!(256), &json!(0.5)));
    for (text, expected) in &texts {
        assert_eq!(&set["texts"][text], expected, "{text:?}");
    }
}
