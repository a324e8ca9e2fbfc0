//! Prompts made of marked turns, with calls in `<tool_call>` and results in `<tool_response>`.
//!
//! The renderer and the Go template below it follow each other step by step: change them together.

use crate::json::{self, Style};
use crate::{Conversation, Message, Rendered, Reply};

/// Short, because every example pays for it.
const TOOLS_PREAMBLE: &str =
    r#"To call a tool, write <tool_call>{"name": ..., "arguments": {...}}</tool_call>. Tools:"#;

/// The markers and role names that tell one format from another.
pub(crate) struct Turns {
    pub start: &'static str,
    pub end: &'static str,
    pub system: &'static str,
    pub model: &'static str,
}

impl Turns {
    pub fn render(&self, conversation: &Conversation) -> Rendered {
        let mut prompt = Prompt { turns: self, out: Rendered::default(), role: None, learned_from: None };
        let mut messages = conversation.messages.as_slice();

        while let [Message::System(text), rest @ ..] = messages {
            if !text.is_empty() {
                prompt.continue_as(self.system, "\n\n").push_str(text);
            }
            messages = rest;
        }
        if !conversation.tools.is_empty() {
            let text = prompt.continue_as(self.system, "\n\n");
            text.push_str(TOOLS_PREAMBLE);
            for tool in &conversation.tools {
                text.push('\n');
                text.push_str(tool.ollama_json());
            }
        }

        let mut after_result = false;
        for message in messages {
            match message {
                Message::System(text) => prompt.continue_as(self.system, "\n\n").push_str(text),
                Message::User(text) => prompt.continue_as("user", "\n\n").push_str(text),
                Message::ToolResult { content, .. } => {
                    let text = prompt.continue_as("user", if after_result { "\n" } else { "\n\n" });
                    text.extend(["<tool_response>\n", content, "\n</tool_response>"]);
                }
                Message::Assistant(reply) => {
                    let start = prompt.continue_as(self.model, "\n\n").len();
                    if reply.learned {
                        prompt.learned_from.get_or_insert(start);
                    }
                    write_reply(&mut prompt.out.text, reply);
                }
            }
            after_result = matches!(message, Message::ToolResult { .. });
        }

        if prompt.role == Some(self.model) {
            prompt.close_turn();
        } else {
            prompt.continue_as(self.model, "");
        }
        prompt.out
    }

    pub fn go_template(&self) -> String {
        [GO_SPACED_JSON, GO_TURNS]
            .concat()
            .replace("@START@", self.start)
            .replace("@END@", self.end)
            .replace("@SYSTEM@", self.system)
            .replace("@MODEL@", self.model)
            .replace("@PREAMBLE@", TOOLS_PREAMBLE)
    }
}

/// A prompt being written, with its last turn still open.
struct Prompt<'a> {
    turns: &'a Turns,
    out: Rendered,
    role: Option<&'static str>,
    learned_from: Option<usize>,
}

impl Prompt<'_> {
    /// Goes on in the open turn, after `separator`, if that turn is `role`'s; otherwise opens one.
    fn continue_as(&mut self, role: &'static str, separator: &str) -> &mut String {
        if self.role == Some(role) {
            self.out.text.push_str(separator);
        } else {
            if self.role.is_some() {
                self.close_turn();
                self.out.text.push('\n');
            }
            self.out.text.extend([self.turns.start, role, "\n"]);
            self.role = Some(role);
        }
        &mut self.out.text
    }

    fn close_turn(&mut self) {
        self.out.text.push_str(self.turns.end);
        if let Some(start) = self.learned_from.take() {
            self.out.learned.push(start..self.out.text.len());
        }
    }
}

fn write_reply(out: &mut String, reply: &Reply) {
    // Leading blanks would fuse with the newline of the turn's header into a token that no prompt ends in.
    let text = reply.text.trim_start_matches([' ', '\t', '\r', '\n']);
    out.push_str(text);
    for call in &reply.calls {
        if !out.ends_with('\n') {
            out.push('\n');
        }
        out.push_str("<tool_call>\n{\"name\": ");
        json::write_string(out, &call.name, Style::Call);
        out.push_str(", \"arguments\": ");
        json::write_object(out, &call.arguments, Style::Call);
        out.push_str("}\n</tool_call>");
    }
}

/// Ollama learns the tag of a call from the first text inside the first `if` that names `.ToolCalls`.
/// So the separator before the calls tests a variable, and the one between calls comes after each.
///
/// `slice $text (len (slice $text 1))` is the last byte: templates have no arithmetic.
/// A final assistant message stays open, which is how a client has the model continue it.
const GO_TURNS: &str = r#"
{{- $turn := "" }}
{{- $messages := .Messages }}
{{- range .Messages }}
  {{- if not (eq .Role "system" "developer") }}{{ break }}{{ end }}
  {{- if .Content }}
    {{- if $turn }}{{ "\n\n" }}{{ else }}@START@@SYSTEM@{{ "\n" }}{{ end }}
    {{- .Content }}
    {{- $turn = "@SYSTEM@" }}
  {{- end }}
  {{- $messages = slice $messages 1 }}
{{- end }}
{{- if .Tools }}
  {{- if $turn }}{{ "\n\n" }}{{ else }}@START@@SYSTEM@{{ "\n" }}{{ end -}}
  @PREAMBLE@
  {{- range .Tools }}{{ "\n" }}{{ json .Function }}{{ end }}
  {{- $turn = "@SYSTEM@" }}
{{- end }}

{{- $afterResult := false }}
{{- range $messages }}
  {{- $role := "user" }}
  {{- if eq .Role "assistant" }}{{ $role = "@MODEL@" }}{{ end }}
  {{- if eq .Role "system" "developer" }}{{ $role = "@SYSTEM@" }}{{ end }}
  {{- if ne $role $turn }}
    {{- if $turn }}@END@{{ "\n" }}{{ end }}@START@{{ $role }}{{ "\n" }}
  {{- else if and $afterResult (eq .Role "tool") }}{{ "\n" }}
  {{- else }}{{ "\n\n" }}
  {{- end }}
  {{- $turn = $role }}
  {{- $afterResult = eq .Role "tool" }}

  {{- if eq .Role "tool" -}}
    <tool_response>{{ "\n" }}{{ .Content }}{{ "\n" }}</tool_response>
  {{- else if eq .Role "assistant" }}
    {{- $text := .Content }}
    {{- range len $text }}
      {{- if eq (slice $text 0 1) " " "\t" "\r" "\n" }}{{ $text = slice $text 1 }}{{ else }}{{ break }}{{ end }}
    {{- end }}
    {{- $text }}
    {{- $calls := .ToolCalls }}
    {{- if and $calls $text (ne (slice $text (len (slice $text 1))) "\n") }}{{ "\n" }}{{ end }}
    {{- if .ToolCalls }}
      {{- range .ToolCalls -}}
        <tool_call>{{ "\n" }}{"name": {{ template "spaced" (json .Function.Name) -}}
        , "arguments": {{ template "spaced" (print .Function.Arguments) }}}{{ "\n" }}</tool_call>
        {{- $calls = slice $calls 1 }}
        {{- if $calls }}{{ "\n" }}{{ end }}
      {{- end }}
    {{- end }}
  {{- else }}{{ .Content }}
  {{- end }}
{{- end }}

{{- if ne $turn "@MODEL@" }}
  {{- if $turn }}@END@{{ "\n" }}{{ end }}@START@@MODEL@{{ "\n" }}
{{- end }}"#;

/// Rewrites Go's JSON as [`Style::Call`], a byte at a time, since templates cannot replace text.
const GO_SPACED_JSON: &str = r#"{{- define "spaced" }}
  {{- $rest := . }}
  {{- $quoted := false }}
  {{- range len . }}
    {{- if not $rest }}{{ break }}{{ end }}
    {{- $next := slice $rest 0 1 }}
    {{- if eq $next `\` }}
      {{- $next = slice $rest 0 2 }}
      {{- if eq $next `\u` }}{{ $next = slice $rest 0 6 }}{{ end }}
      {{- if eq $next `\u003c` }}<
      {{- else if eq $next `\u003e` }}>
      {{- else if eq $next `\u0026` }}&
      {{- else if eq $next `\u2028` }}{{ "\u2028" }}
      {{- else if eq $next `\u2029` }}{{ "\u2029" }}
      {{- else }}{{ $next }}
      {{- end }}
    {{- else }}
      {{- $next }}
      {{- if eq $next `"` }}{{ $quoted = not $quoted }}
      {{- else if and (not $quoted) (eq $next "," ":") }}{{ " " }}
      {{- end }}
    {{- end }}
    {{- $rest = slice $rest (len $next) }}
  {{- end }}
{{- end }}"#;
