//! How each family of models marks its reasoning and its tool calls. The chat template tells which it is.

use crate::Tool;

pub(crate) const THINK: &str = "<think>";
pub(crate) const END_THINK: &str = "</think>";
/// Gemma 4 has this on both sides of a string, and escapes nothing.
pub(crate) const GEMMA_QUOTE: &str = "<|\"|>";

/// gpt-oss's format. A reply is several messages, each with a header that names its channel.
pub(crate) mod harmony {
    pub(crate) const END_OF_HEADER: &str = "<|message|>";
    pub(crate) const END: &str = "<|end|>";
    pub(crate) const NEXT: &str = "<|start|>assistant";
    pub(crate) const ANSWER: &str = "<|channel|>final<|message|>";
    pub(crate) const PREAMBLE: &str = "<|channel|>commentary<|message|>";
}

/// The tags around each argument of [`Notation::Xml`].
pub(crate) mod xml {
    pub(crate) const BEFORE_KEY: &str = "<parameter=";
    pub(crate) const AFTER_KEY: &str = ">\n";
    pub(crate) const AFTER_VALUE: &str = "\n</parameter>";
    pub(crate) const END: &str = "</function>";
}

/// The parts of the texts below that a vocabulary may have as single tokens.
pub(crate) const MARKERS: [&str; 19] = [
    THINK,
    END_THINK,
    "<tool_call>",
    "</tool_call>",
    "[THINK]",
    "[/THINK]",
    "[TOOL_CALLS]",
    "[ARGS]",
    "<|python_tag|>",
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    GEMMA_QUOTE,
    "<|start|>",
    "<|channel|>",
    "<|constrain|>",
    harmony::END_OF_HEADER,
    harmony::END,
];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Dialect {
    pub open_reasoning: &'static str,
    pub close_reasoning: &'static str,
    pub is_harmony: bool,
    pub calls: &'static CallSyntax,
    /// What the template cannot show is written into the text of the messages.
    pub shows_tools: bool,
    pub shows_calls: bool,
}

/// A reply's calls are `open lead CALL (separator CALL)* end`, and a CALL is
/// `before_name NAME after_name ARGUMENTS close`.
#[derive(Debug)]
pub(crate) struct CallSyntax {
    /// Empty if no one tag announces a call.
    pub open: &'static str,
    pub leads: &'static [&'static str],
    pub before_name: &'static str,
    pub after_name: &'static [&'static str],
    pub notation: Notation,
    pub close: &'static str,
    /// `None` if a turn has only one call.
    pub separator: Option<&'static str>,
    pub end: &'static str,
    /// Whether the template takes only ids of nine letters and digits.
    pub has_short_ids: bool,
}

/// How arguments are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notation {
    Json,
    /// JSON with bare keys, and strings between [`GEMMA_QUOTE`]s.
    Gemma,
    /// An element for each argument, in which a string is bare and any other value is JSON.
    Xml,
}

/// Qwen2.5, Qwen3 and SmolLM3, and any model that has no format of its own.
pub(crate) const HERMES: CallSyntax = CallSyntax {
    open: "<tool_call>",
    leads: &[""],
    before_name: "\n{\"name\": \"",
    after_name: &["\", \"arguments\": "],
    notation: Notation::Json,
    close: "}\n</tool_call>",
    separator: Some("\n<tool_call>"),
    end: "",
    has_short_ids: false,
};

/// Qwen3.5 and Qwen3-Coder.
const QWEN_XML: CallSyntax = CallSyntax {
    before_name: "\n<function=",
    after_name: &[">\n"],
    notation: Notation::Xml,
    close: "</function>\n</tool_call>",
    ..HERMES
};

const GEMMA: CallSyntax = CallSyntax {
    open: "<|tool_call>",
    before_name: "call:",
    after_name: &[""],
    notation: Notation::Gemma,
    close: "<tool_call|>",
    separator: Some("<|tool_call>"),
    ..HERMES
};

/// Mistral Small 3.2 and Ministral 3.
const MISTRAL: CallSyntax = CallSyntax {
    open: "[TOOL_CALLS]",
    before_name: "",
    after_name: &["[ARGS]"],
    close: "",
    separator: Some("[TOOL_CALLS]"),
    has_short_ids: true,
    ..HERMES
};

/// Mistral Nemo, and the others before it.
const MISTRAL_LIST: CallSyntax = CallSyntax {
    leads: &["[", " ["],
    before_name: "{\"name\": \"",
    after_name: HERMES.after_name,
    close: "}",
    separator: Some(", "),
    end: "]",
    ..MISTRAL
};

const LLAMA: CallSyntax = CallSyntax {
    open: "",
    leads: &["{", "{\"type\": \"function\", ", "<|python_tag|>{", "<|python_tag|>{\"type\": \"function\", "],
    before_name: "\"name\": \"",
    after_name: &["\", \"parameters\": "],
    close: "}",
    separator: None,
    ..HERMES
};

const HARMONY: CallSyntax = CallSyntax {
    leads: &["", "<|channel|>commentary"],
    before_name: " to=functions.",
    after_name: &[
        "<|message|>",
        " json<|message|>",
        " <|constrain|>json<|message|>",
        "<|channel|>commentary json<|message|>",
        "<|channel|>commentary <|constrain|>json<|message|>",
    ],
    close: "",
    ..LLAMA
};

impl Dialect {
    pub(crate) fn of(template: &str) -> Self {
        let has = |parts: &[&str]| parts.iter().all(|part| template.contains(part));
        let is_harmony = has(&["<|channel|>", harmony::END_OF_HEADER]);
        let (open_reasoning, close_reasoning) = if is_harmony {
            ("<|channel|>analysis<|message|>", harmony::END)
        } else if has(&["<|channel>"]) {
            ("<|channel>thought", "<channel|>")
        } else if has(&["[THINK]"]) {
            ("[THINK]", "[/THINK]")
        } else {
            (THINK, END_THINK)
        };
        let signs: [(&[&str], &'static CallSyntax); 7] = [
            (&["<|channel|>", "functions."], &HARMONY),
            (&["<|tool_call>"], &GEMMA),
            (&["<tool_call>", "<function=", xml::BEFORE_KEY], &QWEN_XML),
            (&["<tool_call>", "<function-name>"], &HERMES),
            (&["[TOOL_CALLS]", "[ARGS]"], &MISTRAL),
            (&["[TOOL_CALLS]"], &MISTRAL_LIST),
            (&["<|start_header_id|>ipython", "\"parameters\": "], &LLAMA),
        ];
        let own = signs.into_iter().find(|(parts, _)| has(parts) && has(&["tools"]));
        let calls = own.map_or(if is_harmony { &HARMONY } else { &HERMES }, |(_, syntax)| syntax);
        let shows_tools = own.is_some() || is_harmony;
        let shows_calls = shows_tools && has(&["tool_calls"]);
        Self { open_reasoning, close_reasoning, is_harmony, calls, shows_tools, shows_calls }
    }

    /// What shows that an answer which starts with it is a call. Harmony has its headers for that.
    pub(crate) fn call_openings(&self, tools: &[Tool]) -> Vec<String> {
        let CallSyntax { open, leads, before_name, after_name, .. } = self.calls;
        if tools.is_empty() || self.is_harmony {
            return Vec::new();
        } else if !open.is_empty() {
            return vec![open.to_string()];
        }
        let opening = |tool: &Tool, lead: &str| [lead, before_name, &tool.name, after_name[0]].concat();
        tools.iter().flat_map(|tool| leads.iter().map(move |lead| opening(tool, lead))).collect()
    }
}
