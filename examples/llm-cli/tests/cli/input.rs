//! Prompts from pipes and files, and conversations that outgrow the context.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::*;

const RUN: &str = "run -m model --max-tokens 1";

#[test]
fn piped_text_a_file_and_the_argument_join_in_that_order() {
    let desk = Desk::new();
    desk.write("file.txt", "Filed\n");
    let long = "word ".repeat(300);
    let cases = [
        ("-p Ask", "One\n/exit\n\x1b[1mTwo\n", "One\n/exit\n\x1b[1mTwo\n\nAsk"),
        ("-p Ask", &long, &format!("{long}\n\nAsk")),
        ("-p Ask", "\n", "Ask"),
        ("--prompt-file file.txt", "", "Filed"),
        ("--prompt-file file.txt -p Ask", "Piped", "Piped\n\nFiled\n\nAsk"),
        ("--prompt-file -", "One\nTwo\n", "One\nTwo"),
    ];
    for (flags, stdin, joined) in cases {
        assert_eq!(desk.json(&format!("{RUN} {flags} -t 0"), &[], stdin), desk.json(RUN, &["-t0", "-p", joined], ""));
    }
}

#[test]
fn files_as_people_save_them_give_the_clean_prompt() {
    let desk = Desk::new();
    let clean = desk.json(RUN, &["-t0", "-p", "It’s a café.\nWhy?"], "");
    let marked = "\u{feff}It’s a café.\r\nWhy?\r\n";
    let utf_16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect::<Vec<_>>();
    let windows_1252 = b"It\x92s a caf\xe9.\r\nWhy?".to_vec();
    for bytes in [marked.into(), utf_16(u16::to_le_bytes), utf_16(u16::to_be_bytes), windows_1252] {
        desk.write("file.txt", &bytes);
        assert_eq!(desk.json(RUN, &["-t0", "-f", "file.txt"], ""), clean);
        assert_eq!(desk.json(RUN, &["-t0", "-f", "-"], &bytes), clean);
    }
}

#[test]
fn bad_prompt_files_are_refused_before_a_model_is_looked_for() {
    let desk = Desk::new();
    desk.write("empty.txt", "\n");
    desk.write("large.txt", "a".repeat((8 << 20) + 1));
    desk.refuses("run -m absent.gguf -f absent.txt", &["cannot read absent.txt"]);
    desk.refuses("run -m absent.gguf -f empty.txt", &["the prompt is empty"]);
    desk.refuses("run -m absent.gguf -f large.txt", &["large.txt", "8 MiB"]);
    desk.refuses("run -m absent.gguf -f model/model.safetensors", &["not a text file"]);
}

#[test]
fn a_text_far_beyond_the_context_is_refused_by_its_size() {
    let desk = Desk::new();
    desk.write("book.txt", "a".repeat(4 << 20));
    desk.refuses("run -m model -f book.txt", &["4096 KiB", "2048 tokens"]);
}

#[test]
fn a_slow_pipe_is_waited_for_with_a_hint() {
    let desk = Desk::new();
    let mut command = desk.command(RUN, &["-p", "Ask", "--json"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let hint = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(hint.contains("< /dev/null"), "{hint}");
    child.stdin.take().unwrap().write_all(b"Late").unwrap();
    let reply = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert!(prompt_text(&desk, &reply).contains("Late\n\nAsk"));
}

#[test]
fn a_full_context_drops_the_oldest_turns_and_keeps_the_system_message() {
    let desk = Desk::new();
    let turn = |number: usize| format!("Turn {number:02}.");
    let lines: String = (0..30).map(|number| turn(number) + "\n").collect();
    let ran = desk.run("run -m model -t 0 --max-tokens 4 --context 300 --system Rules --json", &[], lines);
    assert_eq!((ran.code, ran.stdout.lines().count()), (Some(0), 30), "{}", ran.stderr);

    let mut oldest = Vec::new();
    for (number, line) in ran.stdout.lines().enumerate() {
        let reply = serde_json::from_str(line).unwrap();
        let text = prompt_text(&desk, &reply);
        let kept: Vec<_> = (0..30).filter(|&number| text.contains(&turn(number))).collect();
        assert_eq!(kept, Vec::from_iter(kept[0]..=number));
        assert!(text.contains("Rules") && kept.len() > number.min(1) && ids(&reply, "prompt_ids").len() <= 296);
        oldest.push(kept[0]);
    }
    oldest.dedup();
    let notice = |pair: &[usize]| format!("the context is nearly full: dropped the {} oldest turns", pair[1] - pair[0]);
    assert!(oldest.len() > 2);
    assert_eq!(Vec::from_iter(ran.stderr.lines()), Vec::from_iter(oldest.windows(2).map(notice)));
}
