//! Text with slots: `{folder}` is one of the values of `folder`, `{folder.2}` another, and `{{folder}}` is itself.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;
use serde_json::Value;

use crate::synth::given;

#[derive(Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub(super) enum Choice {
    /// A value that a request words differently: "five" for 5.
    Worded {
        say: String,
        value: Value,
    },
    Composed(Composed),
    Plain(Value),
}

/// A text made from other lists, anew for each slot. Short lists so give more names than a model can learn by heart.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Composed {
    compose: String,
}

#[derive(Clone, PartialEq)]
struct Chosen {
    said: String,
    value: Value,
}

const MOST_NESTED_LISTS: usize = 8;
/// The most slots that one value takes to compose.
const MOST_PARTS: usize = 1000;
/// How often a value is composed anew when another slot of its list has it.
const REDRAWS: usize = 20;

pub(super) type Lists = BTreeMap<String, Vec<Choice>>;

/// The slot values of one example. A slot keeps the first value that it is given.
pub(super) struct Filling<'a> {
    lists: &'a Lists,
    pub random: &'a mut ChaCha8Rng,
    chosen: BTreeMap<String, Chosen>,
    used: Vec<String>,
    /// The composed values that this is filling, and the slots that they have taken.
    depth: usize,
    parts: usize,
}

impl<'a> Filling<'a> {
    pub fn new(lists: &'a Lists, random: &'a mut ChaCha8Rng) -> Self {
        Self { lists, random, chosen: BTreeMap::new(), used: Vec::new(), depth: 0, parts: 0 }
    }

    /// Fills the slots with their `say` wording, for a request.
    pub fn said(&mut self, text: &str) -> Result<String, String> {
        self.fill(text, true)
    }

    pub fn meant(&mut self, text: &str) -> Result<String, String> {
        self.fill(text, false)
    }

    /// The slots that have been filled since the last time.
    pub fn take_used(&mut self) -> Vec<String> {
        std::mem::take(&mut self.used)
    }

    /// Empty for a slot that has no value yet.
    pub fn value_of(&self, slot: &str, as_said: bool) -> String {
        self.chosen.get(slot).map(|chosen| chosen.spelled(as_said)).unwrap_or_default()
    }

    /// Fills a JSON template. A string that is only a slot becomes the slot's value, of whatever type.
    pub fn value(&mut self, template: &Value) -> Result<Value, String> {
        match template {
            Value::String(text) => match slot_at(text).filter(|slot| slot.len() + 2 == text.len()) {
                Some(slot) => self.choose(slot).map(|chosen| chosen.value.clone()),
                None => self.meant(text).map(Value::from),
            },
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(entries) => {
                entries.iter().map(|(key, item)| Ok((key, self.value(item)?))).collect()
            }
            other => Ok(other.clone()),
        }
    }

    fn fill(&mut self, mut text: &str, as_said: bool) -> Result<String, String> {
        let mut filled = String::new();
        while let Some((before, _)) = text.split_once('{') {
            filled += before;
            text = &text[before.len()..];
            let escaped = slot_at(&text[1..]).filter(|slot| text[slot.len() + 3..].starts_with('}'));
            let (piece, len) = match (escaped, slot_at(text)) {
                (Some(slot), _) => (format!("{{{slot}}}"), slot.len() + 4),
                (_, Some(slot)) => (self.choose(slot)?.spelled(as_said), slot.len() + 2),
                _ => ("{".to_owned(), 1),
            };
            filled += &piece;
            text = &text[len..];
        }
        Ok(filled + text)
    }

    fn choose(&mut self, slot: &str) -> Result<&Chosen, String> {
        self.used.push(slot.to_owned());
        if !self.chosen.contains_key(slot) {
            let chosen = self.draw(slot)?;
            self.chosen.insert(slot.to_owned(), chosen);
        }
        Ok(&self.chosen[slot])
    }

    /// A value that no other slot of the list has.
    fn draw(&mut self, slot: &str) -> Result<Chosen, String> {
        let name = list_of(slot);
        let list = self.lists.get(name).ok_or_else(|| {
            format!("[values] has no list `{name}`; for the text itself write {{{{{slot}}}}}")
        })?;
        let others = self.chosen.iter().filter(|(other, _)| list_of(other) == name);
        let taken = Vec::from_iter(others.map(|(_, chosen)| chosen.clone()));
        // One more than are taken has a free one, unless the list has repeats.
        let sampled = list.sample(self.random, taken.len() + 1).chain(list);
        let composed = list.iter().filter(|choice| matches!(choice, Choice::Composed(_)));
        for choice in sampled.chain(std::iter::repeat_n(composed, REDRAWS).flatten()) {
            let chosen = match choice {
                Choice::Worded { say, value } => Chosen { said: say.clone(), value: value.clone() },
                Choice::Composed(Composed { compose }) => self.compose(name, compose)?,
                Choice::Plain(value) => Chosen { said: given::spelled(value), value: value.clone() },
            };
            if !taken.contains(&chosen) {
                return Ok(chosen);
            }
        }
        Err(format!("`{name}` has too few values for {{{slot}}}"))
    }

    fn compose(&mut self, name: &str, text: &str) -> Result<Chosen, String> {
        if self.depth == MOST_NESTED_LISTS || self.parts > MOST_PARTS {
            return Err(format!(
                "`{name}` is composed through over {MOST_NESTED_LISTS} lists, or of over {MOST_PARTS} values"
            ));
        }
        let (depth, parts) = (self.depth + 1, self.parts);
        let mut inner = Filling { depth, parts, ..Filling::new(self.lists, self.random) };
        let chosen = Chosen { said: inner.said(text)?, value: inner.meant(text)?.into() };
        if self.depth > 0 {
            self.parts = inner.parts + inner.used.len() / 2;
        }
        Ok(chosen)
    }
}

impl Chosen {
    fn spelled(&self, as_said: bool) -> String {
        if as_said { self.said.clone() } else { given::spelled(&self.value) }
    }
}

pub(super) fn list_of(slot: &str) -> &str {
    slot.split('.').next().unwrap_or(slot)
}

/// The name in the slot that `text` starts with. Other braces, such as JSON's, are text.
fn slot_at(text: &str) -> Option<&str> {
    let rest = text.strip_prefix('{')?;
    let (slot, after) = rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c))?);
    (slot.starts_with(char::is_alphabetic) && after.starts_with('}')).then_some(slot)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rand::SeedableRng;
    use serde_json::json;

    use super::*;

    fn lists() -> Lists {
        serde_json::from_value(json!({"n": [{"say": "five", "value": 5}], "é": ["{n}", "b"]})).unwrap()
    }

    #[test]
    fn a_slot_keeps_its_value_and_a_value_is_never_read_for_slots() {
        let (lists, mut random) = (lists(), ChaCha8Rng::seed_from_u64(0));
        let mut filling = Filling::new(&lists, &mut random);
        assert_eq!(filling.said(r#"{n} {{n}} {"a":{n}} {} {"#).unwrap(), r#"five {n} {"a":five} {} {"#);
        assert_eq!(filling.value(&json!({"a": ["{n}", "{n}!"]})).unwrap(), json!({"a": [5, "5!"]}));
        assert!(["{n}b{n}", "b{n}b"].contains(&&*filling.said("{é}{é.2}{é}").unwrap()));
        assert!(
            filling.said("{é.3}").unwrap_err().contains("too few")
                && filling.said("{m}").unwrap_err().contains("{{m}}")
        );
    }

    #[test]
    fn a_composed_value_is_drawn_anew_for_each_slot_and_cannot_hold_itself() {
        let wide =
            |of: &str| json!([{"compose": String::from_iter((0..4).map(|n| format!("{{{of}.{n}}}")))}]);
        let lists: Lists = serde_json::from_value(json!({
            "n": [{"say": "five", "value": 5}, 6, 7, 8, 9],
            "file": [{"compose": "{n}.txt"}],
            "pair": [{"compose": "{n}", "with": 1}],
            "loop": [{"compose": "{loop}"}],
            "a": wide("n"), "b": wide("a"), "c": wide("b"), "d": wide("c"), "e": wide("d"), "f": wide("e"),
        }))
        .unwrap();
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut filling = Filling::new(&lists, &mut random);
        let said = filling.said("{file} {file.2} {file.3} {file.4} {file.5}").unwrap();
        let sorted = std::collections::BTreeSet::from_iter(said.split(' '));
        assert!(sorted.into_iter().eq(["6.txt", "7.txt", "8.txt", "9.txt", "five.txt"]), "{said}");
        let meant = filling.meant("{file} {file.2} {file.3} {file.4} {file.5}").unwrap();
        assert_eq!(meant, said.replace("five", "5"));
        assert_eq!(filling.value(&json!("{pair}")).unwrap(), json!({"compose": "{n}", "with": 1}));
        for text in ["{loop}", "{f}"] {
            assert!(filling.said(text).unwrap_err().contains("is composed through"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn text_without_a_name_in_braces_stays_as_it_is(text in "[{}1 \"€]{0,12}") {
            prop_assert_eq!(Filling::new(&lists(), &mut ChaCha8Rng::seed_from_u64(0)).said(&text), Ok(text));
        }
    }
}
