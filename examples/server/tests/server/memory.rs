//! What bodies cost the program.

use std::fs;
use std::process::Child;

use crate::program::{command, log_of, start, terminate};
use crate::{CHAT, SPEECH, TEXT, wait_until};

const BODY_BYTES: usize = 2 << 20;

/// A figure of the process's status, such as `VmRSS`.
pub fn kib(process: &Child, name: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    status.split_once(&format!("{name}:")).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// Each route, a body whose `…` is filled with a unit, that unit, and the status.
const SHAPES: [(&str, &str, &str, u16); 19] = [
    (CHAT, r#"{"messages":[…{}]}"#, r#"{"a":0},"#, 400),
    (CHAT, r#"{"messages":[…{}]}"#, r#"{"role":"assistant"},"#, 400),
    (CHAT, r#"{"messages":[{"role":"user","content":"…"}]}"#, r"abcdefg\n", 400),
    (CHAT, r#"{"messages":[{"role":"user","content":"Hi","more":[…0]}],"max_tokens":1}"#, r#"{"a":0},"#, 200),
    (CHAT, r#"{"stop":[…""]}"#, r#""a","#, 400),
    (CHAT, r#"{"n":"…"}"#, "\u{7f}", 400),
    (CHAT, r#"{"…":1}"#, r"abcdefg\n", 400),
    (CHAT, r#"{"tools":…"#, "[", 400),
    (CHAT, r#"{"messages":[{"role":"user","content":"Hi"}],"tools":[…0]}"#, "0,", 400),
    (CHAT, r#"{"messages":[{"role":"assistant","tool_calls":[…0]}]}"#, r#"{"id":"","function":{"name":""}},"#, 400),
    ("/v1/responses", r#"{"input":[…0]}"#, r#"{"type":"reasoning"},"#, 400),
    (TEXT, r#"{"prompt":[…1]}"#, "1,", 400),
    (TEXT, r#"{"prompt":[…[1]]}"#, "[1],", 400),
    (TEXT, r#"{"prompt":"a","max_tokens":1,"metadata":[…0]}"#, "[[[[0]]]],", 200),
    (TEXT, r#"{"prompt":"a","logit_bias":{…"0":0}}"#, r#""0":[],"#, 400),
    (SPEECH, r#"{"input":"…"}"#, r"abcdefg\n", 400),
    (SPEECH, r#"{"input":"Hi.","voice":[…0]}"#, r#"{"a":0},"#, 400),
    (SPEECH, r#"{"input":"Hi.","model":"…"}"#, "a", 400),
    (SPEECH, "[…0]", r#"{"a":0},"#, 400),
];

#[test]
fn a_body_of_any_shape_costs_at_most_four_times_its_size_and_gives_it_back() {
    let (mut command, _folder) = command("--llm Tiny-0.1B.gguf --tts tiny.onnx");
    let (process, client) = start(&mut command, "http");
    let post = |path, body: &str| client.send("POST", path, &[], body).unwrap().status;
    // Small bodies first, so that the code and the threads are in memory.
    SHAPES.iter().for_each(|&(path, frame, unit, _)| _ = post(path, &frame.replace('…', unit)));

    let many_fields = (0..BODY_BYTES / 11).map(|number| format!(r#""{number:06}":0,"#)).collect::<String>();
    let others = [
        (CHAT, format!(r#"{{{many_fields}"n":1}}"#), 400),
        // Each prompt is within the limit on bytes, and far too long for the context.
        (TEXT, serde_json::json!({"prompt": vec!["a ".repeat(BODY_BYTES / 16); 8]}).to_string(), 400),
    ];
    let filled = SHAPES
        .map(|(path, frame, unit, status)| (path, frame.replace('…', &unit.repeat(BODY_BYTES / unit.len())), status));
    let (resting, mut costs) = (kib(&process, "VmRSS"), Vec::new());
    for (path, body, status) in filled.into_iter().chain(others) {
        // This sets the peak back to the present.
        fs::write(format!("/proc/{}/clear_refs", process.id()), "5").unwrap();
        let before = kib(&process, "VmRSS");
        assert_eq!(post(path, &body), status, "{body:.60}");
        costs.push((
            (kib(&process, "VmHWM").saturating_sub(before) << 10) as f64 / body.len() as f64,
            format!("{body:.60}"),
        ));
    }
    wait_until(|| kib(&process, "VmRSS") < resting + 2 * (BODY_BYTES >> 10));
    terminate(&process);
    log_of(process);
    assert!(costs.iter().all(|&(times, _)| times <= 4.0), "{costs:#?}");
}
