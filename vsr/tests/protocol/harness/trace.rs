//! What happened, printed if the test fails. `VSR_TRACE` says how many of the last lines to print.

use std::{env, thread};

use stamplog_vsr::{Body, Entry, Input, Message, NodeId, Output};

const DEFAULT_LINES: usize = 200;

pub(super) enum Line {
    Input(Input),
    Output(Output),
    Fault(String),
}

#[derive(Default)]
pub(super) struct Trace {
    pub(super) now: u64,
    lines: Vec<(u64, NodeId, Line)>,
}

impl Trace {
    pub(super) fn push(&mut self, node: NodeId, line: Line) {
        if !matches!(line, Line::Input(Input::Tick | Input::Flush | Input::Written(_))) {
            self.lines.push((self.now, node, line));
        }
    }

    /// The last `count` lines.
    pub(super) fn render(&self, count: usize) -> String {
        let last = &self.lines[self.lines.len().saturating_sub(count)..];
        let lines = last.iter().map(|(tick, node, line)| {
            let text = match line {
                Line::Input(Input::Message { from, message }) => {
                    format!("<- {} {}", name(*from), describe(message))
                }
                Line::Output(Output::Send { to, message }) => {
                    format!("-> {} {}", name(*to), describe(message))
                }
                Line::Input(Input::Loaded { entries, .. }) => format!("Loaded {}", list(entries)),
                Line::Output(Output::Append { entry, .. }) => format!("Append {}", brief(entry)),
                Line::Input(input) => format!("{input:?}"),
                Line::Output(output) => format!("{output:?}"),
                Line::Fault(fault) => format!("!! {fault}"),
            };
            format!("{tick:5} {} {text}\n", name(*node))
        });
        lines.collect()
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if thread::panicking() {
            let count = env::var("VSR_TRACE").ok().and_then(|count| count.parse().ok());
            println!("{}", self.render(count.unwrap_or(DEFAULT_LINES)));
        }
    }
}

pub(super) fn name(node: NodeId) -> char {
    char::from(b'A' + node.0 as u8)
}

fn brief(entry: &Entry) -> String {
    let Entry { op, view, kind, base_offset, end_offset, .. } = entry;
    format!("{op}@v{view} {kind:?} {base_offset}..{end_offset}")
}

fn list(entries: &[Entry]) -> String {
    format!("[{}]", entries.iter().map(brief).collect::<Vec<_>>().join(", "))
}

fn describe(Message { epoch, view, body, .. }: &Message) -> String {
    let view = format!("{view} e{epoch}");
    match body {
        Body::Prepare(prepare) => {
            let (after, commit, round) = (prepare.after, prepare.commit, prepare.round);
            let entries = list(&prepare.entries);
            format!("v{view} Prepare after {after} commit {commit} round {round} {entries}")
        }
        _ => format!("v{view} {body:?}"),
    }
}
