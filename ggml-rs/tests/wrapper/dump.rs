//! `GGML_RS_DUMP`, which is read once in a process.

use std::process::Command;

use crate::support::{evaluate, session};

#[test]
fn a_graph_to_print() {
    let result = evaluate(&mut session(), |g| {
        g.constant([2, 3], &[0.0; 6]).snake(g.constant([1], &[1.0]), g.constant([1], &[1.0]))
    });
    assert_eq!(result.unwrap().data, [0.0; 6]);
}

#[test]
fn each_pass_is_printed_with_shapes_and_lines_only_on_request() {
    let printed = |value: &str| {
        let mut test = Command::new(std::env::current_exe().unwrap());
        String::from_utf8(test.arg("dump::a_graph_to_print").env("GGML_RS_DUMP", value).output().unwrap().stderr)
            .unwrap()
    };
    assert!(!printed("0").contains("nodes"));
    let text = printed("1");
    let stage = |title: &str| {
        text.split("== ").find(|stage| stage.lines().next().is_some_and(|line| line.ends_with(title))).expect(&text)
    };
    let snake = stage("as recorded").lines().find(|line| line.contains("F32[2, 3] = Snake")).expect(&text);
    let source = include_str!("dump.rs").lines().position(|line| line.contains(".snake(")).unwrap() + 1;
    assert!(snake.contains(&format!("dump.rs:{source}:")), "{snake}");
    assert!(stage("after fuse").contains("Snake") && !stage("after expand").contains("Snake"), "{text}");
    assert!(
        stage("after prevent fusion").lines().any(|line| line.contains("Sin") && line.contains("# snake at")),
        "{text}"
    );
}
