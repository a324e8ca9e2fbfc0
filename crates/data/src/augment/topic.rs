//! Judges by keyword overlap whether a tool could answer a request. In doubt, it assumes that the tool could.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use tooltune_chat::{Conversation, Tool};

use crate::util::seeded;

/// Words that say nothing of what a tool is for.
const STOP_WORDS: &str = "about all an and any api are as at based be between by calculate calculation can check compute could \
    create current data detail determine do does fetch find for from function generate get give given has have help how if in \
    info information is it its let like list look make me my need new of on or please provide provided query retrieve return \
    search set show some specific specified tell thank that the their there this to tool two up use user using value want \
    what when where which who will with would you your";

/// A tool with one of these in its name can answer nearly anything.
const GENERAL_PURPOSE: &str = "bash browse browser calculator cmd code command eval evaluate exec execute expression google http \
    internet interpreter math python run script shell sql terminal url web wiki wikipedia wolfram";

/// Groups of synonyms, one group a line.
const SYNONYMS: &str = "weather forecast temperature climate rain humidity
    movie film cinema showtime
    music song track playlist album lyric
    email mail message sms send
    currency exchange forex dollar euro
    stock share ticker quote market
    event calendar meeting appointment schedule reminder
    todo task note
    loan mortgage emi interest
    recipe dish cook meal ingredient
    restaurant dining food
    news headline article
    distance route direction map navigate
    translate translation language
    image photo picture
    flight airline plane
    hotel accommodation room
    buy purchase order shop product
    file document folder directory
    bmi mass weight
    age birth birthday
    discount sale coupon
    tip gratuity bill
    time clock timezone date";

type Words = BTreeSet<u64>;

/// The keywords of a tool's name and of its description.
pub(super) struct Purpose {
    name: Words,
    description: Words,
}

impl Purpose {
    /// The purpose of `tool`. `None` for a general-purpose tool, or one whose name has no keyword.
    pub fn of(tool: &Tool) -> Option<Self> {
        let is_general =
            split(tool.name()).any(|word| GENERAL_PURPOSE.split(' ').any(|general| general == word));
        let name = keywords(tool.name());
        (!is_general && !name.is_empty()).then(|| Self { name, description: keywords(tool.description()) })
    }

    /// The purposes of a tool list. `None` if it is empty, or might answer any request.
    pub fn of_all(tools: &[Tool]) -> Option<Vec<Self>> {
        tools.iter().map(Self::of).collect::<Option<_>>().filter(|_| !tools.is_empty())
    }
}

/// The keywords of a conversation.
pub(super) struct Topic {
    /// The keywords of the requests, and of the names and descriptions of the tools that are called.
    words: Words,
    called_names: Words,
}

impl Topic {
    pub fn of(conversation: &Conversation) -> Self {
        let called = || {
            conversation.tools.iter().filter(|tool| conversation.calls().any(|call| call.name == tool.name()))
        };
        let texts =
            conversation.requests().chain(called().flat_map(|tool| [tool.name(), tool.description()]));
        Self {
            words: texts.flat_map(keywords).collect(),
            called_names: called().flat_map(|tool| keywords(tool.name())).collect(),
        }
    }

    pub fn of_request(text: &str) -> Self {
        Self { words: keywords(text), called_names: Words::new() }
    }

    pub fn overlaps(&self, Purpose { name, description }: &Purpose) -> bool {
        !name.is_disjoint(&self.words)
            || !description.is_disjoint(&self.called_names)
            || description.intersection(&self.words).count() >= 2
    }

    /// Whether no tool with one of these purposes could answer.
    pub fn is_outside(&self, purposes: &[Purpose]) -> bool {
        purposes.iter().all(|purpose| !self.overlaps(purpose))
    }
}

/// Splits text into lower-case words, inside `snake_case` and `camelCase` names too.
pub(super) fn split(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphabetic()).flat_map(|run| {
        let letters: Vec<_> = run.chars().collect();
        let words = letters.chunk_by(|a, b| !(a.is_lowercase() && b.is_uppercase()));
        Vec::from_iter(words.map(|word| String::from_iter(word).to_lowercase()))
    })
}

/// Hashes a word's stem. Plurals and most other endings fall away with everything past the fifth letter.
fn stem(word: &str) -> u64 {
    let word = word.strip_suffix("ing").filter(|rest| rest.len() > 3).unwrap_or(word);
    let stem: String = word.trim_end_matches(['s', 'e']).chars().take(5).collect();
    seeded::hash(stem.bytes())
}

fn keywords(text: &str) -> Words {
    static CANONICAL: LazyLock<HashMap<u64, u64>> = LazyLock::new(|| {
        let line = |line: &str| {
            let stems: Vec<_> = line.split_whitespace().map(stem).collect();
            Vec::from_iter(stems.iter().map(|&word| (word, stems[0])))
        };
        SYNONYMS.lines().flat_map(line).collect()
    });
    static STOP_WORD_SET: LazyLock<BTreeSet<&str>> = LazyLock::new(|| STOP_WORDS.split(' ').collect());

    let is_keyword = |word: &String| {
        word.len() > 1
            && !STOP_WORD_SET.contains(word.as_str())
            && !STOP_WORD_SET.contains(word.trim_end_matches('s'))
    };
    split(text)
        .filter(is_keyword)
        .map(|word| stem(&word))
        .map(|stem| CANONICAL.get(&stem).copied().unwrap_or(stem))
        .collect()
}
