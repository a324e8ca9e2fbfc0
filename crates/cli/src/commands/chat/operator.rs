//! The user of `tune chat`: asked before a tool runs, and shown what it did.

use std::io::{self, IsTerminal, Write};

use serde_json::Value;
use tooltune_agent::{CallStatus, Event, Filter, Operator, Step};
use tooltune_chat::Call;

use crate::view::terminal;

pub struct Terminal {
    /// Patterns of the tools that run unasked.
    pub allowed: Vec<String>,
}

/// `None` at the end of the input. The question is shown only on a terminal.
pub fn read_line(question: &str) -> io::Result<Option<String>> {
    if io::stdin().is_terminal() {
        write!(io::stderr(), "{}", terminal::printable(question))?;
    }
    io::stdin().lines().next().transpose()
}

fn shown(Call { name, arguments }: &Call) -> String {
    terminal::unambiguous(&format!("{name} {}", Value::from(arguments.clone())))
}

impl Operator for Terminal {
    fn approves(&mut self, call: &Call) -> bool {
        if Filter::matches(&self.allowed, &call.name) {
            return true;
        }
        if !io::stdin().is_terminal() {
            terminal::note(format_args!(
                "There is no terminal to ask; --allow {} would let it run",
                call.name
            ));
            return false;
        }
        let answer = read_line(&format!("Run {}? [y]es, [N]o, [a]lways this tool: ", shown(call)));
        match answer.ok().flatten().unwrap_or_default().trim().to_lowercase().as_str() {
            "a" | "always" => self.allowed.push(call.name.clone()),
            "y" | "yes" => {}
            _ => return false,
        }
        true
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Tier(tier, why) => terminal::note(format_args!("[{tier}] takes over: {why}")),
            Event::Step(Step { call, tier, outcome, result, .. }) => {
                let again = if *outcome == CallStatus::Reused { " (not run again)" } else { "" };
                terminal::note(format_args!(
                    "[{tier}] {}{again}\n  {}",
                    shown(call),
                    result.trim_end().replace('\n', "\n  ")
                ));
            }
        }
    }
}
