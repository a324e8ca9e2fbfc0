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
    Plain(Value),
}

pub(super) type Lists = BTreeMap<String, Vec<Choice>>;

/// The slot values of one example. A slot keeps the first value that it is given.
pub(super) struct Filling<'a> {
    lists: &'a Lists,
    pub random: &'a mut ChaCha8Rng,
    chosen: BTreeMap<String, &'a Choice>,
    used: Vec<String>,
}

impl<'a> Filling<'a> {
    pub fn new(lists: &'a Lists, random: &'a mut ChaCha8Rng) -> Self {
        Self { lists, random, chosen: BTreeMap::new(), used: Vec::new() }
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
        self.chosen.get(slot).map(|choice| spelled(choice, as_said)).unwrap_or_default()
    }

    /// Fills a JSON template. A string that is only a slot becomes the slot's value, of whatever type.
    pub fn value(&mut self, template: &Value) -> Result<Value, String> {
        match template {
            Value::String(text) => match slot_at(text).filter(|slot| slot.len() + 2 == text.len()) {
                Some(slot) => self
                    .choose(slot)
                    .map(|(Choice::Worded { value, .. } | Choice::Plain(value))| value.clone()),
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
                (_, Some(slot)) => (spelled(self.choose(slot)?, as_said), slot.len() + 2),
                _ => ("{".to_owned(), 1),
            };
            filled += &piece;
            text = &text[len..];
        }
        Ok(filled + text)
    }

    fn choose(&mut self, slot: &str) -> Result<&'a Choice, String> {
        self.used.push(slot.to_owned());
        if let Some(choice) = self.chosen.get(slot) {
            return Ok(choice);
        }
        let name = list_of(slot);
        let list = self.lists.get(name).ok_or_else(|| {
            format!("[values] has no list `{name}`; for the text itself write {{{{{slot}}}}}")
        })?;
        let others = self.chosen.iter().filter(|(other, _)| list_of(other) == name);
        let taken = Vec::from_iter(others.map(|(_, &choice)| choice));
        // One more than are taken has a free one, unless the list has repeats.
        let choice =
            list.sample(self.random, taken.len() + 1).chain(list).find(|choice| !taken.contains(choice));
        let choice = choice.ok_or_else(|| format!("`{name}` has too few values for {{{slot}}}"))?;
        self.chosen.insert(slot.to_owned(), choice);
        Ok(choice)
    }
}

fn spelled(choice: &Choice, as_said: bool) -> String {
    match choice {
        Choice::Worded { say, .. } if as_said => say.clone(),
        Choice::Worded { value, .. } | Choice::Plain(value) => given::spelled(value),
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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn text_without_a_name_in_braces_stays_as_it_is(text in "[{}1 \"€]{0,12}") {
            prop_assert_eq!(Filling::new(&lists(), &mut ChaCha8Rng::seed_from_u64(0)).said(&text), Ok(text));
        }
    }
}
