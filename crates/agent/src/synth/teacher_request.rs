//! What a teacher is asked for one example, and how its answer is read.

use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use serde_json::{Deserializer, Value};
use tooltune_chat::{Call, Conversation, Message, Tool};
use tooltune_data::{Phrasing, conversation_problem};

use super::SynthOptions;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Explicit,
    Natural,
    NoTool,
    CloseChoice,
    Parallel,
    MultiTurn,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Explicit, Self::Natural, Self::NoTool, Self::CloseChoice, Self::Parallel, Self::MultiTurn];

    pub fn name(self) -> &'static str {
        ["explicit", "natural", "no-tool", "close-choice", "parallel", "multi-turn"][self as usize]
    }
}

/// Styles to ask for: without one, a model writes the same few requests again and again.
const VOICES: [&str; 8] = [
    "terse, in a few words and without punctuation",
    "polite and complete",
    "casual, with a typing mistake",
    "a question",
    "an order",
    "from an expert in a hurry",
    "from a beginner who first says why",
    "two sentences long",
];

pub(super) struct TeacherRequest {
    pub kind: Kind,
    target: String,
    rival: String,
    voice: &'static str,
    tools: Vec<Tool>,
}

#[derive(Deserialize)]
struct Written {
    turns: Vec<Turn>,
}

#[derive(Deserialize)]
struct Turn {
    request: String,
    #[serde(default)]
    calls: Vec<Call>,
    #[serde(default)]
    results: Vec<Value>,
    #[serde(default)]
    answer: Option<String>,
}

impl TeacherRequest {
    /// The request with this number, whatever the count, so a longer run extends a shorter. Each tool gets each kind.
    pub fn numbered(number: usize, kinds: &[Kind], options: &SynthOptions) -> Self {
        let (kind, target) =
            (kinds[number % kinds.len()], &options.tools[number / kinds.len() % options.tools.len()]);
        let about = |tool: &Tool| Phrasing::of(&format!("{} {}", tool.name(), tool.description()));
        let (own, others) = (about(target), options.tools.iter().filter(|tool| tool.name() != target.name()));
        let nearest =
            others.map(|tool| (own.likeness(&about(tool)), tool)).max_by(|a, b| a.0.total_cmp(&b.0));
        let (rival, mut random) = (nearest.map_or(target, |(_, tool)| tool), options.random(number));
        Self {
            kind: if kind == Kind::CloseChoice && nearest.is_none() { Kind::Natural } else { kind },
            tools: options.offer(&[target.name(), rival.name()], &mut random),
            target: target.name().to_owned(),
            rival: rival.name().to_owned(),
            voice: VOICES.choose(&mut random).expect("there are voices"),
        }
    }

    pub fn prompt(&self) -> Conversation {
        let Self { kind, target, rival, voice, tools } = self;
        let task = match kind {
            Kind::Explicit => {
                format!("Write one turn whose request names the action of `{target}`, with that one call.")
            }
            Kind::Natural => format!(
                "Write one turn that needs one call of `{target}`. The request says what the user wants, and names neither the tool nor its action."
            ),
            Kind::NoTool => format!(
                "Write one turn near the subject of `{target}` that none of the tools is needed for, such as a question of knowledge. It has no calls, and a short answer."
            ),
            Kind::CloseChoice => format!(
                "Write one turn that `{rival}` might seem to fit, but for which one call of `{target}` is the only right choice."
            ),
            Kind::Parallel => format!(
                "Write one turn that needs two or three calls, none of which depends on another. One is of `{target}`."
            ),
            Kind::MultiTurn => format!(
                "Write two turns. One calls `{target}`. The second request refers to the first turn's results, and needs a call too. Give each call a short, likely result, and each turn an answer."
            ),
        };
        let tools = Vec::from_iter(tools.iter().map(|tool| tool.definition().to_string())).join("\n");
        let system = format!(
            "You write examples that teach a small model to use these tools:\n{tools}\n\n\
             Reply with one JSON object and nothing else:\n\
             {{\"turns\": [{{\"request\": \"what the user says\", \"calls\": [{{\"name\": \"a tool\", \"arguments\": {{}}}}], \"results\": [], \"answer\": \"\"}}]}}\n\
             Arguments must fit the tool's schema, and each must follow from what has been said. Invent specific, varied values."
        );
        Conversation {
            tools: Vec::new(),
            messages: vec![Message::System(system), Message::User(format!("{task} The request is {voice}."))],
        }
    }

    /// Parses the teacher's answer into an example and its phrasing, or a rejection's reason and detail.
    pub fn read(self, text: &str) -> Result<(Conversation, String), (String, String)> {
        let text = text.rsplit("</think>").next().unwrap_or(text);
        let written =
            Deserializer::from_str(&text[text.find('{').unwrap_or(0)..]).into_iter::<Written>().next();
        let written =
            written.map_or(Err("it is empty".into()), |written| written.map_err(|error| error.to_string()));
        let Written { turns } = written.map_err(|problem| ("unreadable".to_owned(), problem))?;
        if !self.is_met_by(&turns) {
            return Err((
                "not_as_asked".to_owned(),
                format!("it is no {} example for `{}`", self.kind.name(), self.target),
            ));
        }

        let (phrasing, mut messages) = (without_values(&turns[0]), Vec::new());
        for Turn { request, calls, results, answer } in turns {
            let as_result = |(call, result): (&Call, Value)| Message::ToolResult {
                name: Some(call.name.clone()),
                content: result.as_str().map_or_else(|| result.to_string(), str::to_owned),
            };
            let (results, is_answered) = (
                Vec::from_iter(calls.iter().zip(results).map(as_result)),
                calls.is_empty() || self.kind == Kind::MultiTurn,
            );
            messages.push(Message::User(request));
            messages.extend((!calls.is_empty()).then(|| Message::assistant("", calls)));
            if is_answered {
                messages.extend(
                    results.into_iter().chain([Message::assistant(answer.unwrap_or_default(), Vec::new())]),
                );
            }
        }
        let conversation = Conversation { tools: self.tools, messages };
        conversation_problem(&conversation)
            .map_or(Ok((conversation, phrasing)), |(reason, problem)| Err((reason.to_string(), problem)))
    }

    fn is_met_by(&self, turns: &[Turn]) -> bool {
        let calls_target = turns.iter().flat_map(|turn| &turn.calls).any(|call| call.name == self.target);
        let is_answered = |turn: &Turn| {
            turn.results.len() == turn.calls.len()
                && turn.answer.as_ref().is_some_and(|text| !text.trim().is_empty())
        };
        turns.iter().all(|turn| !turn.request.trim().is_empty())
            && match (self.kind, turns) {
                (Kind::Explicit | Kind::Natural | Kind::CloseChoice, [turn]) => {
                    calls_target && turn.calls.len() == 1
                }
                (Kind::NoTool, [turn]) => turn.calls.is_empty() && is_answered(turn),
                (Kind::Parallel, [turn]) => {
                    calls_target && turn.calls.iter().any(|call| *call != turn.calls[0])
                }
                (Kind::MultiTurn, [_, _, ..]) => calls_target && turns.iter().all(is_answered),
                _ => false,
            }
    }
}

/// A request's phrasing: its words without the argument values.
fn without_values(turn: &Turn) -> String {
    fn words(value: &Value) -> String {
        match value {
            Value::Array(items) => items.iter().map(words).collect(),
            Value::Object(entries) => entries.values().map(words).collect(),
            other => format!("{} ", other.as_str().map_or_else(|| other.to_string(), str::to_lowercase)),
        }
    }
    let values = String::from_iter(turn.calls.iter().flat_map(|call| call.arguments.values()).map(words));
    let split = |text: &str| {
        Vec::from_iter(
            text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase),
        )
    };
    let (values, mut request) = (split(&values), split(&turn.request));
    request.retain(|word| !values.contains(word));
    request.join(" ")
}
