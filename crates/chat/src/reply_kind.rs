//! The decision that a reply makes: to call, to ask, to refuse or to answer.
//!
//! Text is told apart by its wording. Question marks work in any language, and the phrases are English.

use serde::{Deserialize, Serialize};

use crate::{Answer, Reply};

const QUESTION_MARKS: [char; 3] = ['?', '？', '؟'];
/// Phrases that ask for something without a question mark.
const REQUESTS: &str = "please provide|please tell|please give|please specify|please name|please confirm|\
    please let me know wh|need to know";
/// A last sentence that opens so, and is not punctuated as a statement, is a question without its mark.
const QUESTION_WORDS: &str = "what |which |where |when |how many ";
/// Phrases of a courtesy such as "Anything else?", which asks for nothing that the request lacks.
const COURTESIES: &str = "anything else|something else|any other question|how can i help|how may i|how can i assist|\
    what can i do for|what can i help|how are you|about you";
const REFUSALS: &str = "i can't|i cannot|i can not|unable to|not able to|i don't have|i do not have|i have no|i lack|\
    no tool|none of my|none of the|different tool|my tools|my capabilities|my current capabilit|not something i can|\
    isn't something i can|i can only|i won't be able";
/// A refusal says so at once. Further in, the same phrases are part of an answer.
const REFUSAL_SENTENCES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReplyKind {
    Call,
    /// A question back, for what the request lacks.
    Question,
    Refusal,
    /// Any other text.
    Answer,
}

impl ReplyKind {
    pub const ALL: [Self; 4] = [Self::Call, Self::Question, Self::Refusal, Self::Answer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Question => "question",
            Self::Refusal => "refusal",
            Self::Answer => "answer",
        }
    }

    pub fn of_text(text: &str) -> Self {
        let text = text.trim().to_lowercase().replace('’', "'");
        let sentences =
            || text.split_inclusive(|c| ['.', '!', '\n'].contains(&c) || QUESTION_MARKS.contains(&c));
        let has = |sentence: &str, phrases: &str| phrases.split('|').any(|phrase| sentence.contains(phrase));
        let asks = |sentence: &str| {
            (sentence.ends_with(QUESTION_MARKS) || sentence.ends_with("please.") || has(sentence, REQUESTS))
                && !has(sentence, COURTESIES)
        };
        let is_unmarked = |last: &str| {
            last.ends_with(char::is_alphabetic)
                && QUESTION_WORDS.split('|').any(|word| last.trim_start().starts_with(word))
        };
        if text.starts_with("please")
            || sentences().next_back().is_some_and(is_unmarked)
            || sentences().any(asks)
        {
            Self::Question
        } else if sentences().take(REFUSAL_SENTENCES).any(|sentence| has(sentence, REFUSALS)) {
            Self::Refusal
        } else {
            Self::Answer
        }
    }
}

impl Reply {
    pub fn kind(&self) -> ReplyKind {
        if self.calls.is_empty() { ReplyKind::of_text(&self.text) } else { ReplyKind::Call }
    }
}

impl Answer {
    /// `None` for a malformed answer.
    pub fn kind(&self) -> Option<ReplyKind> {
        let kind = if self.calls.is_empty() { ReplyKind::of_text(&self.text) } else { ReplyKind::Call };
        self.flaw.is_none().then_some(kind)
    }
}

#[cfg(test)]
mod tests {
    use super::ReplyKind::{self, Answer, Question, Refusal};

    #[test]
    fn text_is_told_apart_by_its_wording() {
        for (text, kind) in [
            ("Which city?", Question),
            ("Please name the city I should search.", Question),
            ("Sure. what kind of movies do you like", Question),
            ("When it rains, take a coat.", Answer),
            ("Your destination please.", Question),
            ("I can't book that without a date. When do you leave?", Question),
            ("Sure. I need to know the date.", Question),
            ("どの都市ですか？", Question),
            ("I’m sorry, but I can’t order pizza. Is there anything else I can do?", Refusal),
            ("I have no tool for that.", Refusal),
            ("Hello! How can I help you today?", Answer),
            ("It is 14:05. Anything else?", Answer),
            ("Use git reset. It moves the branch. Note that you are unable to undo --hard.", Answer),
        ] {
            assert_eq!(ReplyKind::of_text(text), kind, "{text}");
        }
    }
}
