//! The chat, in a pseudo-terminal.

use rexpect::process::WaitStatus;
use rexpect::session::{PtySession, spawn_command};

use super::*;

/// The editor turns bracketed paste on when it starts to read.
const READING: &str = "\x1b[?2004h";
const UP: &str = "\x1b[A";
const LEFT: &str = "\x1b[D";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";

const SHORT: &str = "-t 0 --max-tokens 3 --json";

struct Terminal<'d> {
    desk: &'d Desk,
    session: PtySession,
}

impl<'d> Terminal<'d> {
    fn open(desk: &'d Desk, flags: &str) -> Self {
        let mut command = desk.command(&format!("run -m model --isq F32 {flags}"), &[]);
        command.env("TERM", "xterm");
        let mut session = spawn_command(command, Some(120_000)).unwrap();
        session.exp_string(READING).unwrap();
        Self { desk, session }
    }

    fn press(&mut self, keys: &str) {
        self.session.send(keys).unwrap();
        self.session.flush().unwrap();
    }

    /// What is printed up to the next prompt.
    fn enter(&mut self, keys: &str) -> String {
        self.press(keys);
        self.session.exp_string(READING).unwrap()
    }

    /// The prompt that the model gets for `keys`. It takes `--json`.
    fn prompt_for(&mut self, keys: &str) -> String {
        let shown = self.enter(keys);
        let json = shown.lines().find_map(|line| serde_json::from_str(&line[line.find("{\"")?..]).ok());
        prompt_text(self.desk, &json.unwrap_or_else(|| panic!("no reply in {shown:?}")))
    }

    fn leave(mut self, keys: &str) {
        self.press(keys);
        self.session.exp_eof().unwrap();
        assert!(matches!(self.session.process().wait().unwrap(), WaitStatus::Exited(_, 0)));
    }
}

fn pasted(text: &str) -> String {
    format!("\x1b[200~{}\x1b[201~\r", text.replace('\n', "\r"))
}

#[test]
fn a_line_can_be_edited_broken_and_discarded() {
    let desk = Desk::new();
    let mut terminal = Terminal::open(&desk, SHORT);
    assert!(terminal.enter(&format!("Never{CTRL_C}")).contains("Ctrl-D leaves"));
    let prompt = terminal.prompt_for(&format!("Hllo{LEFT}{LEFT}{LEFT}e\x05\x1b\rthere\r"));
    assert!(prompt.contains("Hello\nthere") && !prompt.contains("Never"), "{prompt}");
    terminal.leave(CTRL_D);
}

#[test]
fn a_paste_is_one_turn_whatever_its_length() {
    let desk = Desk::new();
    let text = format!("First\n\n/exit\n\t{}\nLast", "long line ".repeat(500));
    let mut terminal = Terminal::open(&desk, &format!("{SHORT} --context 6000"));
    assert!(terminal.prompt_for(&pasted(&text)).contains(&text));
    terminal.leave("/exit\r");
}

#[test]
fn history_outlives_the_program_unless_it_is_off() {
    let desk = Desk::new();
    let mut first = Terminal::open(&desk, SHORT);
    first.enter(&pasted("Two\nlines"));
    assert_eq!(first.prompt_for(&format!("{UP}\r")).matches("Two\nlines").count(), 2);
    first.leave(CTRL_D);

    let mut private = Terminal::open(&desk, &format!("{SHORT} --no-history"));
    assert!(!private.prompt_for(&format!("{UP}Secret\r")).contains("lines"));
    private.leave(CTRL_D);

    assert!(Terminal::open(&desk, SHORT).prompt_for(&format!("{UP}\r")).contains("Two\nlines"));
}

#[test]
fn commands_are_not_sent_to_the_model() {
    let desk = Desk::new();
    let mut terminal = Terminal::open(&desk, &format!("{SHORT} --system Rules"));
    terminal.enter("Earlier\r");
    let help = terminal.enter("/help\r");
    assert!(["/clear", "/exit", "Ctrl-C", "Alt-Enter"].iter().all(|key| help.contains(key)), "{help}");
    terminal.enter("/clear\r");
    assert!(terminal.enter("/claer\r").contains("there is no command /claer"));
    let prompt = terminal.prompt_for("/etc/hosts\r");
    let has = ["Rules", "/etc/hosts", "Earlier", "/help", "/cl"].map(|text| prompt.contains(text));
    assert_eq!(has, [true, true, false, false, false], "{prompt}");
}

/// The tokens in a reply and in the context, from the line that follows it.
fn counts(shown: &str) -> (usize, usize) {
    let number_before = |mark| {
        let before = &shown[..shown.rfind(mark).unwrap()];
        before.rsplit([' ', '[']).next().unwrap().parse().unwrap()
    };
    (number_before(if shown.contains(" tokens, ") { " tokens, " } else { " token, " }), number_before(" of "))
}

#[test]
fn each_reply_is_followed_by_its_length_and_speed() {
    let desk = Desk::new();
    let shown = Terminal::open(&desk, "-t 0 --max-tokens 5").enter(&format!("{QUESTION}\r"));
    assert_eq!(counts(&shown), (5, llm::expected("llama").chat.prompt_ids.len() + 5));
    let speed: f64 = shown.rsplit_once(" tokens/s").unwrap().0.rsplit(' ').next().unwrap().parse().unwrap();
    assert!(speed > 0.0 && shown.contains("of 2048]"), "{shown}");
}

#[test]
fn ctrl_c_stops_each_reply_and_keeps_the_conversation() {
    let desk = Desk::new();
    // The penalty makes the model repeat its first token until the context ends. A sliding window keeps that token
    // from varying with the length of the last reply, and so from being whitespace, which a reply's start holds back.
    llm::write_folder(llm::QWEN2_WINDOW, &desk.0.path().join("model"));
    let mut terminal = Terminal::open(&desk, "-t 0 --context 100000 --frequency-penalty -100");
    let mut used = 0;
    for _ in 0..2 {
        terminal.press(&format!("{QUESTION}\r"));
        terminal.session.exp_regex(r"(?s)\x1b\[\?2004l.{20}").unwrap();
        let shown = terminal.enter(CTRL_C);
        let (tokens, context) = counts(&shown);
        assert!(shown.contains("[stopped after") && context - tokens > used, "{shown}");
        used = context;
    }
    terminal.leave(CTRL_D);
}

#[test]
fn ctrl_c_during_a_long_prompt_takes_the_turn_back() {
    let desk = Desk::new();
    let mut terminal = Terminal::open(&desk, &format!("{SHORT} --context 40000 --system Rules"));
    terminal.enter(&pasted(&"y".repeat(200)));
    // The notice shows that the turn has been read.
    terminal.press(&pasted(&"x".repeat(39_900)));
    terminal.session.exp_string("dropped the oldest turn").unwrap();
    assert!(terminal.enter(CTRL_C).contains("stopped before the reply began"));
    let prompt = terminal.prompt_for("Later\r");
    assert!(prompt.contains("Rules") && prompt.contains("Later") && !prompt.contains("xx"), "{prompt}");
}

#[test]
fn a_turn_that_cannot_fit_is_refused_and_drops_nothing() {
    let desk = Desk::new();
    let mut terminal = Terminal::open(&desk, &format!("{SHORT} --context 200"));
    terminal.enter("Earlier\r");
    assert!(terminal.enter(&pasted(&"x".repeat(300))).contains("the context holds 200"));
    assert!(terminal.prompt_for("Later\r").contains("Earlier"));
    assert!(terminal.enter(&pasted(&"x".repeat(170))).contains("dropped the 2 oldest turns"));
}
